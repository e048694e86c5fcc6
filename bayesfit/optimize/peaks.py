"""One target's peaks, at one combination of the discrete parameters, and the climbs to them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesfit.density.axes import Axes
from bayesfit.density.log_density import LogDensity
from bayesfit.density.marginal import make_objective
from bayesfit.density.objective import Objective
from bayesfit.optimize import starts
from bayesfit.optimize.basins import rises_to
from bayesfit.optimize.classify_optimum import classify_optimum
from bayesfit.optimize.find_map import ascend
from bayesfit.optimize.first_order import break_symmetry, first_order, is_large
from bayesfit.optimize.kinks import Unkinked, climb_with_kinks, find_kinks, misplaced
from bayesfit.optimize.least_squares import least_squares
from bayesfit.optimize.mode import Mode
from bayesfit.optimize.newton import History, newton
from bayesfit.optimize.spikes import without_spikes
from bayesfit.optimize.tolerances import FLAT_LOG_MOVE, NEGLIGIBLE_FALL, TIE

_SUBSAMPLED_ROWS = 1_500  # enough to find the right neighbourhood
_PATIENCE = 6  # climbs in a row that find nothing new
# Newton's tolerance and steps where only the neighbourhood matters: for a first guess, and a scout.
_GUESS, _SCOUT = (1e-2, 8), (1e-4, 40)
_NEAR_LOG = 2  # a spread that a fit without effects moves further has taken up their variance
_SIDES = (2.0, -2.0)  # unconstrained values that are well to each side, and yet short of an edge
_ACTIVE_SETS = 6  # tries at which coordinates sit in their kinks; more would only go in circles
_MOST_COMPARED = 12  # known peaks, to each of which a line takes nine values
# A tie allows for the rounding of a large sum; and by more for a regular peak, to prefer those.
_RELATIVE_TIE, _REGULAR_TIES = 1e-10, 100


@dataclass(frozen=True, eq=False)
class Start:
    """`given` says that the user chose some of `x`."""

    x: np.ndarray
    given: bool = False


class ModeFinder:
    def __init__(self, objective: Objective, start: Start) -> None:
        self.objective, self.start, self.origin = objective, start, start.x
        self.density = objective.density
        self.modes: list[Mode] = []  # in the order of `_ranked`, without spikes
        self._every: list[Mode] = []
        self.iterations: dict[Mode, int | None] = {}  # of `pm.find_MAP`; None if it could not start
        self._approaches: dict[Mode, tuple[np.ndarray, History]] = {}  # for the scouted ones
        # Effects at zero, on few rows: a cheap likeness that finds the right neighbourhood.
        self.plain = Objective(self.density, objective.target, objective.choice)
        self.subsampled = self.plain
        if not self.plain.cheap:
            self.subsampled = Objective(self._subset, objective.target, objective.choice)

    @cached_property
    def _subset(self) -> LogDensity:
        return self.density.thinned(_SUBSAMPLED_ROWS)

    def prepared(self, x: np.ndarray, fit_locations: bool = True) -> np.ndarray | None:
        """A start at which the data is possible, and locations and scales are about right."""
        found = starts.possible(self.subsampled, x)
        if found is not None and fit_locations:
            exact = self.density.traits.normal_mean is not None
            fitted = least_squares(self.plain if exact else self.subsampled, found)
            found = starts.possible(self.subsampled, fitted)
        if found is None:
            return None
        found = starts.scan_logs(self.subsampled, found)
        return found if self.subsampled is self.plain else starts.possible(self.plain, found)

    @cached_property
    def _has_kinks(self) -> bool:
        has_kink = any(parameter.has_kink for parameter in self.density.prior.continuous)
        return has_kink and self.objective.target == "map"

    @cached_property
    def first_guess(self) -> np.ndarray | None:
        """From the start, by least squares; with effects, the fit that has none."""
        x = self.prepared(self.origin, not self._has_kinks)
        if x is None or not self.density.effects:
            return x
        likelihood = Objective(self.density, "mle", self.objective.choice)
        moved = newton(likelihood, x, np.zeros((len(x), 0)), [], *_GUESS).x
        moved = np.where(self.plain.bounded, np.clip(moved, x - _NEAR_LOG, x + _NEAR_LOG), moved)
        return moved if self.objective.value(moved) > self.objective.value(x) else x

    def _nowhere(self) -> Mode:
        basis = np.zeros((len(self.origin), 0))
        return Mode(self.origin, -np.inf, self.objective.choice, basis, "not_converged")

    def quick(self, earlier: Mode | None) -> Mode:
        """One ascent, by Newton's method alone."""
        if not self.density.size:
            return classify_optimum(self.objective, self.origin, self.origin, [])
        x = earlier.inside if earlier and earlier.is_regular else self.prepared(self.origin)
        return self._nowhere() if x is None else self._finish(x, [])

    def _finish(self, x: np.ndarray, history: History) -> Mode:
        objective = self.objective
        if is_large(self.density):
            return self._counted(*first_order(objective, x))
        if (kinks := find_kinks(objective, x)) is None:
            return classify_optimum(objective, x, self.origin, history)
        if objective.target == "posterior":
            return classify_optimum(Unkinked(objective, kinks), x, self.origin, history)
        total = 0
        for _ in range(_ACTIVE_SETS):
            axes = Axes.diagonal(objective.curvature(x).scales)
            x, iterations = climb_with_kinks(objective, x, kinks, axes)
            total += iterations
            sides, zeros = kinks.sides(x), kinks.zeros(x)
            mode = classify_optimum(Unkinked(objective, kinks, sides), x, self.origin, [], zeros)
            kinks = find_kinks(objective, mode.x) or kinks
            if mode.status != "found" or not misplaced(objective, mode.x, kinks, sides).any():
                return self._counted(mode, total)
            x = mode.x
        return self._counted(replace(mode, status="not_converged"), total)

    def _counted(self, mode: Mode, iterations: int | None) -> Mode:
        self.iterations[mode] = iterations
        return mode

    def begin(self, earlier: Mode | None, guess: np.ndarray | None = None) -> None:
        """The main ascent: from another target's peak if that is usable, or else from a guess."""
        objective = self.objective
        if earlier is not None and not (
            earlier.status == "found"
            and earlier.runaway is None
            and np.isfinite(objective.gradient(earlier.inside)[0])
        ):
            earlier = None
        if not self.density.size:
            self._keep(self.quick(None))
        elif is_large(self.density):
            x = earlier.x if earlier else break_symmetry(objective, self.origin)
            self._keep(self._finish(x, []))
        else:
            if earlier:
                whitens = earlier.is_regular and not earlier.zeros and not objective.cheap
                self._keep(self._climb(earlier.inside, [], earlier.basis if whitens else None))
            if not earlier or self.modes[0].status == "not_converged":
                self._keep(self._climb(self.first_guess if guess is None else guess, []))
            self.climb_from(self._past_edges(self.modes[0]), scout=False)

    def _climb(
        self, x: np.ndarray | None, history: History, basis: np.ndarray | None = None
    ) -> Mode:
        if x is None:
            return self._nowhere()
        if self.objective.target == "posterior" or self._has_kinks:
            return self._finish(x, history)
        x, iterations = ascend(self.objective, x, history, basis)
        return self._counted(self._finish(x, history), iterations)

    def through_find_map(self, mode: Mode) -> Mode:
        """A mode that scouting found, climbed to again by `pm.find_MAP`. A call takes tens of
        milliseconds, so only the reported mode gets one. It stands if that climb ends lower.
        """
        is_estimate = self.objective.target != "posterior" and mode.value > -np.inf
        if mode in self.iterations or not (is_estimate and self.density.size):
            return mode
        x, history = self._approaches.get(mode, (mode.inside, []))
        # Among kinks and steps, a second climb from afar would seldom end in the same place.
        again = self._climb(mode.x if self.density.traits.nonsmooth else x, list(history))
        is_as_good = again.status == mode.status and again.value > mode.value - TIE
        return again if is_as_good else mode

    def _past_edges(self, mode: Mode) -> list[np.ndarray]:
        """On an edge, another parameter can cease to matter, yet decide whether leaving it pays:
        as a correlation does when a standard deviation is zero.
        """
        if mode.reopened is None or mode.flat is None:
            return []
        loose = self.objective.bounded & (np.abs(mode.flat).max(axis=1) > FLAT_LOG_MOVE)
        return [np.where(loose, side, mode.reopened) for side in _SIDES] if loose.any() else []

    @cached_property
    def _scout(self) -> Objective:
        if not self.density.effects:
            return self.subsampled
        return make_objective(self._subset, self.objective.target, self.objective.choice)

    def _leads_to_a_known_peak(self, x: np.ndarray) -> bool:
        peaks = [mode.x for mode in self._every if mode.status == "found"]
        return bool(peaks) and rises_to(self.objective.values, x, np.array(peaks[:_MOST_COMPARED]))

    def climb_from(self, points: Iterable[np.ndarray | None], scout: bool = True) -> None:
        """Keeps the peaks that are new and not far below the best. To `scout` is to go by a few
        cheap steps first, and to stop where those lead nowhere new. Give the likeliest first.
        """
        fruitless = 0
        for x in points:
            if x is None or (scout and self._leads_to_a_known_peak(x)):
                continue
            history: History = []
            count = len(self._every)
            end = self._scouted(x, history) if scout and not self.density.traits.nonsmooth else x
            if end is not None and np.isfinite(self.objective.value(end)):
                self._keep(mode := self._finish(end, list(history)))
                self._approaches[mode] = end, history
            fruitless = fruitless + 1 if len(self._every) == count else 0
            if fruitless == _PATIENCE:
                break

    def _scouted(self, x: np.ndarray, history: History) -> np.ndarray | None:
        is_whole = self._scout.density is self.density
        end = newton(self._scout, x, np.zeros((len(x), 0)), history if is_whole else [], *_SCOUT)
        value = end.value if is_whole else self.objective.value(end.x)
        best = max((mode.value for mode in self.modes if mode.status == "found"), default=-np.inf)
        # A subset's peak is beside the whole data's, by about half a unit for each parameter.
        slack = 0 if is_whole else len(x) * self.density.cost / self._scout.density.cost
        if not value > best - NEGLIGIBLE_FALL * end.converged - slack:
            return None
        is_known = any(mode.same_as(replace(mode, x=end.x, value=value)) for mode in self._every)
        return None if is_known or (slack and self._leads_to_a_known_peak(end.x)) else end.x

    def _keep(self, mode: Mode) -> None:
        if not any(mode.same_as(other) and mode.status == other.status for other in self._every):
            self._every.append(mode)
            self.modes = self._ranked(without_spikes(self.density, self._every))

    def _ranked(self, modes: list[Mode]) -> list[Mode]:
        """By height; among equals, such as relabellings, the nearest to the start comes first."""
        best = max(mode.value for mode in modes)
        slack = TIE + _RELATIVE_TIE * abs(best)

        def order(mode: Mode) -> tuple[float, bool, float]:
            tied = mode.value >= best - (_REGULAR_TIES * slack if mode.is_regular else slack)
            nearness = np.abs(mode.x - self.origin)[~self.plain.bounded].sum() * self.start.given
            return (-best if tied else -mode.value, mode.status != "found", float(nearness))

        return sorted(modes, key=order)
