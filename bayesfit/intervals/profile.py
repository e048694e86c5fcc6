"""Profiles: the objective along one row, with everything else at its best.

Each end is the root of the signed likelihood-ratio statistic (Bates and Watts 1988, chapter 6).
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import permutations

import numpy as np
from scipy.linalg import null_space

from bayesfit.density.estimands import Estimands
from bayesfit.density.objective import Objective
from bayesfit.intervals.extremes import Region
from bayesfit.intervals.interior import interior_peak, is_singular
from bayesfit.intervals.row_estimates import RowEstimates, limit_of
from bayesfit.optimize.mode import Mode
from bayesfit.optimize.newton import bfgs, newton
from bayesfit.optimize.tolerances import ROUNDING, TINY

_CLOSE = 0.03  # in the root; on a smooth profile, a last Newton step leaves a hundredth of that
_BLENDS = 8  # starts between the axes, along each of which a product of zeros stays 0
# A share of the way out, within which the best of the other parameters changes little.
_NEARBY = 0.3
_OPEN_LOG_MOVE, _OPEN_ERRORS = 25.0, 1e7  # an end that lies farther out than either is at the limit
_MOST_AXES = 30  # starts for a row of many parameters, each of which takes a line search for poles
_CLOSE_AT_KINKS, _LAST_STEP = 1e-3, 0.02  # a last step helps less there; its most, as a share of t
# Inner tolerances, all far below `_CLOSE`: looser where each visit starts anew, and for a plot.
_INNER, _INNER_ANEW, _INNER_PLOTTED = 2e-5, 3e-4, 1e-4
_BY_NEWTON = (1e-7, 40)  # tolerance and steps, which are short down an exponential tail
_STRIDE = 4  # the most that one step multiplies the distance by, or adds to a logarithm
_MOST_VISITS, _JUMP = 80, 1e-8  # enough to stride out and then bisect down to that relative width
_LEAST_ROOT = 1e-9  # keeps the root's slope finite at the maximum
_OFF_A_WALL, _INTO_A_WALL = 0.01, 1e-5  # standard errors, whose ratio shows a slant of 1 in 1,000
_PAST = 1.5  # a search that ended beside a pole has it just ahead
_PLOTTED_OUTWARD, _PLOTTED_ROOTS = 5.0, 3  # how far a curve with no end is drawn, to show it flat


@dataclass
class _ProfilePath:
    """Points `centre + basis @ (t * ahead + v)`, with `v` at right angles to `ahead`."""

    objective: Objective
    maximum: float
    centre: np.ndarray
    basis: np.ndarray
    ahead: np.ndarray
    movable: np.ndarray
    own: np.ndarray  # the logarithms that the row depends on
    saturated: bool  # near an infinite estimate the curvature changes too fast for BFGS
    restarts: bool  # a variance that has reached 0 would never leave it
    nuisance: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.inverse, self.nuisance, self.reached = self._across(), np.zeros_like(self.ahead), 0.0
        self.x = self.centre

    def _across(self) -> np.ndarray:
        """The projection onto the moves that `v` may make."""
        along = self.ahead * self.movable
        projection = np.outer(along, along / -(along @ along or 1.0))
        projection[np.diag_indices(len(along))] += self.movable
        return projection

    def _by_newton(self, u: np.ndarray) -> np.ndarray:
        inverse = np.linalg.pinv(self.basis)
        pinned = np.column_stack([self.ahead @ inverse, null_space(self.basis.T)])
        end = newton(self.objective, self.centre + self.basis @ u, pinned, [], *_BY_NEWTON)
        return inverse @ (end.x - self.centre)

    def visit(self, t: float, tolerance: float = _INNER) -> tuple[float, float]:
        """The root of twice the fall from the maximum, and its slope in `t`."""
        growth = min(t / self.reached, 2.0) if self.reached else 0.0
        if self.restarts:
            tolerance = _INNER_ANEW
            if abs(growth - 1) > _NEARBY:
                growth, self.inverse = 0.0, self._across()
        gradient_of = partial(self.objective.gradient_along, self.centre, self.basis)
        for guess in (growth, 0.0):
            start = t * self.ahead + guess * self.nuisance
            if self.saturated:
                u = self._by_newton(start)
                value, gradient = gradient_of(u)
            else:
                u, value, gradient = bfgs(gradient_of, start, self.inverse, tolerance)
            if np.isfinite(value):
                self.nuisance, self.reached = u - t * self.ahead, t
                self.x = self.centre + self.basis @ u
                root = np.sqrt(max(2 * (self.maximum - value), 0.0))
                return root, -(gradient @ self.ahead) / max(root, _LEAST_ROOT)
        return np.inf, np.nan

    def nuisance_gain(self) -> float:
        """The log determinant of the other parameters' information here, which is 0 at the maximum.

        Half of it turns the profile into the likelihood conditional on their sufficient statistics,
        in an exponential family (Barndorff-Nielsen and Cox 1979; Pierce and Peters 1992).
        """
        others = self.basis @ null_space(self.ahead[None])
        return float(np.linalg.slogdet(self.objective.hessian_along(self.x)(others)[0])[1])

    def has_left(self) -> bool:
        logs = np.abs(self.basis @ (self.reached * self.ahead))[self.own]
        return bool(logs.max(initial=0) > _OPEN_LOG_MOVE or self.reached > _OPEN_ERRORS)

    def find(self, wanted: float, t: float) -> np.ndarray | None:
        """The point at which the root is `wanted`; None if it never falls that far."""
        low, high, inside = 0.0, np.inf, self.centre
        logs = np.abs(self.basis @ self.ahead)[self.objective.bounded]
        t = min(t, longest := _STRIDE / max(logs.max(initial=0), TINY))
        close = _CLOSE_AT_KINKS if self.objective.density.traits.nonsmooth else _CLOSE
        for _ in range(_MOST_VISITS):
            root, slope = self.visit(t)
            step = (wanted - root) / slope if slope > ROUNDING else np.nan
            if abs(wanted - root) < close and abs(step) < _LAST_STEP * t:
                return self.x + self.basis @ (step * self.ahead)
            low, high, inside = (t, high, self.x) if root < wanted else (low, t, inside)
            if root < wanted and self.has_left():
                return None
            if high - low < _JUMP * (1 + low):
                # A jump is real at a wall; in a saturated model it is the inner search failing.
                return inside * np.nan if self.saturated else inside
            farthest = min(high, _STRIDE * t, t + longest)
            otherwise = farthest if high == np.inf else (low + high) / 2
            t = t + step if low < t + step < farthest else otherwise
        return inside


class Profiler:
    def __init__(
        self, objective: Objective, rows: Estimands, mode: Mode, at_mode: RowEstimates
    ) -> None:
        self.singular = mode.runaway is None and is_singular(objective, mode)
        if self.singular:
            mode = replace(interior_peak(objective, mode), value=mode.value)
        self.objective, self.rows, self.mode, self.at_mode = objective, rows, mode, at_mode
        assert mode.basis is not None
        size = len(mode.x)
        edges = np.eye(size)[:, np.flatnonzero(mode.edge)] if mode.edge is not None else None
        flat = mode.flat if mode.runaway is not None or mode.edge is not None else None
        free = np.hstack([part for part in (mode.basis, edges, flat) if part is not None])
        self.basis = free if mode.rough is None else np.hstack([free, mode.rough])
        count = free.shape[1] if objective.density.traits.nonsmooth else self.basis.shape[1]
        self.movable = np.arange(self.basis.shape[1]) < count
        self.outward = np.zeros(self.basis.shape[1])
        if mode.edge is not None:
            signs = mode.edge[mode.edge != 0]
            self.outward[mode.basis.shape[1] :][: len(signs)] = signs
        same = self.basis.shape == mode.basis.shape and not self.singular
        self.slopes = at_mode.slopes if same else rows.slopes(mode.inside, self.basis, mode.choice)

    @cached_property
    def _is_on_a_slanted_wall(self) -> bool:
        """Whether backing one coordinate off its wall frees another. A profile would then have to
        slide along the wall, which the walk cannot do.
        """
        mode = self.mode
        if len(mode.walls) < 2 or mode.rough is None:
            return False
        steps = mode.rough[:, mode.rough[list(mode.walls)].any(axis=0)].T
        is_inward = np.isfinite(self.objective.values(mode.x + _OFF_A_WALL * steps))
        inward = steps * np.where(is_inward, 1, -1)[:, None]
        pairs = [_OFF_A_WALL * a - _INTO_A_WALL * b for a, b in permutations(inward, 2)]
        return bool(np.isfinite(self.objective.values(mode.x + np.array(pairs))).any())

    def _value(self, row: int, x: np.ndarray) -> np.ndarray:
        return self.rows(x, self.mode.choice)[..., row]

    def _walk(self, row: int, side: int) -> _ProfilePath | None:
        # A step outward along an edge costs nothing, and would let the walk stand still.
        slope = np.where(side * self.slopes[row] * self.outward > 0, 0.0, self.slopes[row])
        length = np.linalg.norm(slope)
        if not 0 < length < np.inf:
            return None
        mode = self.mode
        return _ProfilePath(
            self.objective,
            mode.value,
            mode.inside,
            self.basis,
            side * slope / length,
            self.movable,
            self.rows.coordinates_of(row) & self.objective.bounded,
            mode.runaway is not None,
            self.singular,
        )

    def ends(self, row: int, roots: np.ndarray, adjusted: bool = False) -> tuple[float, float]:
        """The row's least and greatest values where twice the fall is at most that end's root,
        squared. If `adjusted`, the roots also allow for the other parameters being estimated.
        """
        estimate = float(self.at_mode.estimates[row])
        walked = map(partial(self._walked, row, adjusted=adjusted), (-1, 1), roots)
        (lower, upper), points, used = zip(*walked, strict=True)
        if not self.rows.is_coordinate[row] and not self._is_on_a_slanted_wall:
            seen = [point for point in points if np.isfinite(point).all()]
            lower = np.fmin(lower, self._extreme(row, -1, used[0], seen))
            upper = np.fmax(upper, self._extreme(row, 1, used[1], seen))
        if self.at_mode.errors[row] > 0:  # it can move, so an end that has not was never found
            return (lower if lower < estimate else np.nan), (upper if upper > estimate else np.nan)
        return float(np.minimum(lower, estimate)), float(np.maximum(upper, estimate))

    def _walked(
        self, row: int, side: int, root: float, adjusted: bool
    ) -> tuple[float, np.ndarray, float]:
        """Where a walk along the row's slope leaves the region: the value, point and root."""
        estimate, inside = float(self.at_mode.estimates[row]), self.mode.inside
        if self.at_mode.heading[row] == side:
            return estimate, inside, root
        if self._is_on_a_slanted_wall:
            return np.nan, inside, root
        if (walk := self._walk(row, side)) is None:
            return estimate, inside, root
        point = walk.find(root, root)
        if adjusted and point is not None and (gain := walk.nuisance_gain()) > 0:
            root, before = np.sqrt(root**2 + gain), root
            point = walk.find(root, walk.reached * root / before)
        if point is not None:
            return float(self._value(row, point)), point, root
        last = float(self._value(row, walk.x))
        limit = float(limit_of(lambda steps: self._value(row, walk.x + steps * (walk.x - inside))))
        return (limit if side * (limit - last) > 0 else last), walk.x, root

    def _extreme(self, row: int, side: int, root: float, seen: list[np.ndarray]) -> float:
        """For a row that is no function of one linear combination, and so turns as it goes."""
        mode, basis = self.mode, self.basis

        def constraint(u: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self.objective.gradient_along(mode.inside, basis, u)
            return root**2 - 2 * (mode.value - value), 2 * gradient

        def slope(u: np.ndarray) -> np.ndarray:
            return self.rows.slopes(mode.inside + basis @ u, basis, mode.choice)[row]

        region = Region(
            constraint,
            lambda u: self._value(row, mode.inside + u @ basis.T),
            slope,
            float(np.linalg.norm(self.slopes[row])) or 1.0,
        )
        centre = np.zeros(basis.shape[1])
        moves = np.reshape(seen, (-1, len(basis))) - mode.inside
        walked = np.linalg.lstsq(basis, moves.T)[0].T
        # Where each of the row's parameters would have its own end, on a quadratic objective.
        axes = basis[self.rows.coordinates_of(row)][:_MOST_AXES]
        axes = root * axes / np.maximum(np.linalg.norm(axes, axis=1, keepdims=True), TINY)
        blends = np.random.default_rng(0).standard_normal((_BLENDS, len(axes))) @ axes
        blends *= root / np.maximum(np.linalg.norm(blends, axis=1, keepdims=True), TINY)
        tried = np.vstack([walked, axes, -axes, blends])
        found = centre
        if self.at_mode.heading[row] != side:
            best = tried[np.nan_to_num(side * region.values(tried), nan=-np.inf).argmax()]
            found = region.farthest(best, side)
        inside = np.array([centre, found] if region.holds(found) else [centre])
        if region.has_pole(centre, np.vstack([tried, _PAST * inside]), side):
            return side * np.inf
        return float(side * np.max(side * region.values(inside)))

    def curve(self, row: int, root: float, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The row's values and the objective, out to about `root` on each side."""
        found = [(float(self.at_mode.estimates[row]), self.mode.value)]
        for side in (-1, 1):
            if (walk := self._walk(row, side)) is None:
                continue
            outward = self.at_mode.heading[row] == side
            end = None if outward else walk.find(root, root)
            far = walk.reached if end is not None else min(walk.reached, _PLOTTED_ROOTS * root)
            far = _PLOTTED_OUTWARD if outward else far
            walk = self._walk(row, side)
            assert walk is not None
            for t in np.linspace(0, far, count // 2 + 1)[1:]:
                if np.isfinite(fall := walk.visit(t, _INNER_PLOTTED)[0]):
                    found.append((float(self._value(row, walk.x)), self.mode.value - fall**2 / 2))
        pairs = np.reshape(sorted(pair for pair in found if np.isfinite(pair[0])), (-1, 2))
        return pairs[:, 0], pairs[:, 1]
