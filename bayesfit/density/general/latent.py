"""Any PyMC model's latent variables, whose sparse curvature is measured by a few products."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from bayesfit.density.general.function import Function
from bayesfit.density.general.sparsity import Colouring, candidates
from bayesfit.density.latent import Conditional, Latent, Normal
from bayesfit.density.precision import Factor

_THIRD_DERIVATIVE_STEP = 1e-3  # in standard deviations; its square is the relative error
_ROUNDING = 1e-7  # in a curvature, as a share of the largest
_CANCELLING = 1e-13  # the rounding error of a slope, as a share of the largest
_MISSING = 1e-5  # of a row of the Hessian: well above the error of a differenced product
_RIDGES = 10.0 ** np.arange(-3, 7)  # multiples of the diagonal, added until a matrix is definite
_CAUTION = 0.25  # the share of a Newton step that is taken where the one before overshot


class GraphLatent(Latent):
    """`joint` is a function of `(x, z, states)`, and `inner` the same one of `(z, c)`. `probes`
    are pairs of `c` and `z`, at which its form is looked at.
    """

    def __init__(
        self,
        joint: Function,
        inner: Function,
        slices: Sequence[slice],
        size: int,
        probes: Sequence[tuple[np.ndarray, np.ndarray]],
    ) -> None:
        self._joint, self._inner, self._size = joint, inner, size
        self.count = count = len(probes[0][1])
        self.multipliers = np.full(count, -1)
        self._slices = slices
        self._direction = np.random.default_rng(0).uniform(1, 2, count)
        self._adopt(self._measure(probes))
        self.is_gaussian = all(self._is_quadratic(*at) for at in probes)

    def _measure(self, points: Sequence[tuple[np.ndarray, np.ndarray]]) -> Colouring:
        """Of the entries that are not zero at every point."""
        products = [partial(self._product, *at) for at in points]
        wide = Colouring(candidates(products, self.count), self._slices)
        kept = np.any([self._entries(wide, *at) for at in points], axis=0) | wide.is_diagonal
        return wide if kept.all() else Colouring(wide.matrix(kept) != 0, self._slices)

    def _adopt(self, colouring: Colouring) -> None:
        self._colouring, self.layout, routine = colouring, colouring.layout, self._joint.routine
        self.cells = routine.widest + self.layout.cells
        self.cost = self.layout.cost + 3 * len(colouring.seeds) * routine.cost

    def _grows_at(self, c: np.ndarray, z: np.ndarray, entries: np.ndarray) -> bool:
        """An entry may vanish at the probes and not elsewhere, as the powers of an autocorrelation
        do. One more product shows that, and then the pattern is widened.
        """
        colouring, direction = self._colouring, self._direction
        miss = colouring.times(entries, direction) + self._product(c, z, direction)
        if not (np.abs(miss) > _MISSING * colouring.times(np.abs(entries), direction)).any():
            return False
        pattern = colouring.pattern + self._measure([(c, z)]).pattern
        if is_wider := pattern.nnz > colouring.pattern.nnz:
            self._adopt(Colouring(pattern, self._slices))
        return is_wider

    def mode(self, c: np.ndarray, z: np.ndarray) -> Conditional | None:
        found = super().mode(c, z)
        if self._colouring.pattern.nnz < self.count**2:
            at = z if found is None else found.z
            entries = found.curvature[1] if found else self._entries(self._colouring, c, z)
            if self._grows_at(c, at, entries):
                return self.mode(c, z)
        return found

    def _product(self, c: np.ndarray, z: np.ndarray, directions: np.ndarray) -> np.ndarray:
        return self._inner.hessian_vector_product([z, c], [directions])[0]

    def _entries(self, colouring: Colouring, c: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Minus the Hessian, at the layout's entries."""
        if c.ndim == 1:
            return -self._product(c, z, colouring.seeds)[colouring.colours, colouring.rows]
        seeds, z_each = colouring.seeds, np.broadcast_to(z, (len(c), self.count))
        if self._inner.routine.has_loops:  # whose time goes in calls, so all pairs go at once
            many_c, many_z = (np.tile(part, (len(seeds), 1)) for part in (c, z_each))
            products = self._product(many_c, many_z, seeds.repeat(len(c), axis=0))
            products = products.reshape(len(seeds), len(c), -1)
        elif len(c) < len(seeds):
            return np.array([self._entries(colouring, *at) for at in zip(c, z_each, strict=True)])
        else:
            products = np.array([self._product(c, z, seed) for seed in seeds])
        return -products[colouring.colours, :, colouring.rows].T

    def _is_quadratic(self, c: np.ndarray, z: np.ndarray) -> bool:
        """By its slopes along a line, which show a kink or a wall as the curvature would not."""
        slopes = self._inner.gradient(np.outer([-3.0, 0.0, 3.0], z), c)[1]
        return bool(
            (
                np.abs(np.diff(slopes, 2, axis=0))
                <= _ROUNDING * np.ptp(slopes, axis=0) + _CANCELLING * np.abs(slopes).max()
            ).all()
        )

    def _parts(self, c: np.ndarray, z: np.ndarray) -> list[np.ndarray]:
        return [c[..., : self._size], z, c[..., self._size :]]

    def _padded(self, gradient: np.ndarray, c: np.ndarray) -> np.ndarray:
        return np.append(gradient, np.zeros(len(c) - self._size))

    def base(self, c: np.ndarray) -> None:
        return None

    def joint(self, base: None, c: np.ndarray, z: np.ndarray) -> Any:
        return self._joint.value(*self._parts(c, z))

    def joint_gradient(self, c: np.ndarray, z: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        value, in_x, in_z = self._joint.gradient(*self._parts(c, z))
        return float(value), self._padded(in_x, c), in_z

    def state(self, base: None, c: np.ndarray, z: np.ndarray) -> tuple[float, Any]:
        value, slope = self._inner.gradient(z, c)
        return float(value), (c, z, slope)

    def slope(self, state: Any, c: np.ndarray, z: np.ndarray) -> np.ndarray:
        return state[2]

    def curvature(self, state: Any) -> tuple[Colouring, np.ndarray]:
        return self._colouring, self._entries(self._colouring, *state[:2])

    def factor(self, curvature: Any, c: np.ndarray, positive: bool = False) -> Factor:
        colouring, entries = curvature
        diagonal = np.abs(entries) * colouring.is_diagonal
        for ridge in _RIDGES if positive else (0.0,):
            factor = colouring.layout.factor(entries + ridge * diagonal)
            if np.isfinite(factor.half_log_determinant):
                break
        return factor

    def marginal_gradient(self, c: np.ndarray, found: Conditional) -> np.ndarray:
        """The log determinant's gradient is the inverse's inner product with the Hessian's. Colour
        by colour, that is a difference of two Hessian-vector products (Kristensen et al. 2016).
        """
        (x, z, states), colouring = self._parts(c, found.z), found.curvature[0]
        covariances, weights = found.factor.covariances(), np.zeros_like(colouring.seeds)
        weights[colouring.colours, colouring.rows] = covariances * (2 - colouring.is_diagonal)
        sds = np.empty(self.count)
        sds[colouring.rows[colouring.is_diagonal]] = np.sqrt(covariances[colouring.is_diagonal])
        steps = _THIRD_DERIVATIVE_STEP / (np.abs(weights) / sds).max(
            axis=1, keepdims=True, initial=np.finfo(float).tiny
        )
        moved, still = z + np.vstack([steps * weights, -steps * weights]), np.zeros(len(x))
        seeds = np.vstack([colouring.seeds / steps, -colouring.seeds / steps]) / 4
        products = self._joint.hessian_vector_product([x, moved, states], [still, seeds])
        in_x, in_z = (product.sum(axis=0) for product in products)
        if not self.is_gaussian:  # the mode moves too, and with it the curvature
            shift = [still, found.factor.solve(in_z)]
            in_x = in_x + self._joint.hessian_vector_product([x, z, states], shift)[0]
        return self.joint_gradient(c, z)[1] + self._padded(in_x, c)

    def approximation(self, anchor: np.ndarray) -> Callable[[np.ndarray], Normal]:
        """Newton's steps from the mode at the `anchor`: one if that is exact, and otherwise two."""
        found = self.mode(anchor, np.zeros(self.count))
        start = found.z if found else np.zeros(self.count)
        colouring = self._colouring
        usual = found.curvature[1] if found else 1.0 * colouring.is_diagonal

        def step(c: np.ndarray, z: np.ndarray, slope: np.ndarray) -> tuple[np.ndarray, Factor]:
            factor = colouring.layout.factor(entries := self._entries(colouring, c, z))
            if not (
                self.is_gaussian or (is_sound := np.isfinite(factor.half_log_determinant)).all()
            ):
                factor = colouring.layout.factor(np.where(is_sound[..., None], entries, usual))
            return np.nan_to_num(factor.solve(slope), posinf=0.0, neginf=0.0), factor

        def given(c: np.ndarray) -> Normal:
            before, slope = self._inner.gradient(start, c)
            move, factor = step(c, start, slope)
            if self.is_gaussian:
                return Normal(c, None, start + move, factor)
            after, turned = self._inner.gradient(start + move, c)
            gained = (after >= before)[..., None]
            z = start + gained * move
            move, factor = step(c, z, np.where(gained, turned, slope))
            return Normal(c, None, z + np.where(gained, 1.0, _CAUTION) * move, factor)

        return given
