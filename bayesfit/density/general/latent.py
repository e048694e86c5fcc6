"""Any PyMC model's latent variables, whose sparse curvature is measured by a few products."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from bayesfit.density.general.function import Function
from bayesfit.density.general.sparsity import candidates, greedy_colours
from bayesfit.density.latent import Conditional, Latent, Normal
from bayesfit.density.precision import Factor, Layout

_THIRD_DERIVATIVE_STEP = 1e-3  # in standard deviations; its square is the relative error
_ROUNDING = 1e-7  # in a curvature, as a share of the largest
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
        self._arrange(candidates([partial(self._product, *at) for at in probes], count), slices)
        measured = np.array([self._entries(*at) for at in probes])
        if not (kept := measured.any(axis=0) | self._is_diagonal).all():
            places = self._rows[kept], self._columns[kept]
            upper = sparse.csr_array((np.ones(kept.sum(), bool), places), (count, count))
            self._arrange(upper + upper.T, slices)
        self.is_gaussian = all(self._is_quadratic(*at) for at in probes)
        self.cells = joint.routine.widest + self.layout.cells
        self.cost = self.layout.cost + 3 * len(self._seeds) * joint.routine.cost

    def _arrange(self, pattern: Any, slices: Sequence[slice]) -> None:
        rows, columns = (part.astype(np.intp) for part in sparse.triu(pattern).nonzero())
        self.layout = layout = Layout(
            rows, columns, rows != columns, slices, lambda: np.ones(len(rows)), 0.0
        )
        colours = layout.colours
        if np.diff(pattern.tocsr().indptr).max() < colours.max() / 2:
            colours = min(colours, greedy_colours(pattern.tocsr()), key=np.max)
        # An entry is read in the row of the effect that is in a block.
        swap = layout.permutation[rows] > layout.permutation[columns]
        self._rows, self._columns = np.where(swap, columns, rows), np.where(swap, rows, columns)
        self._colours, self._is_diagonal = colours[self._columns], rows == columns
        self._seeds = np.vstack(list(layout.noise_basis(colours)))

    def _product(self, c: np.ndarray, z: np.ndarray, directions: np.ndarray) -> np.ndarray:
        return self._inner.hessian_vector_product([z, c], [directions])[0]

    def _entries(self, c: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Minus the Hessian, at the layout's entries."""
        if c.ndim == 1:
            return -self._product(c, z, self._seeds)[self._colours, self._rows]
        if len(c) < len(self._seeds):
            return np.array(list(map(self._entries, c, np.broadcast_to(z, (len(c), self.count)))))
        products = np.array([self._product(c, z, seed) for seed in self._seeds])
        return -products[self._colours, :, self._rows].T

    def _is_quadratic(self, c: np.ndarray, z: np.ndarray) -> bool:
        """By its slopes along a line, which show a kink or a wall as the curvature would not."""
        slopes = self._inner.gradient(np.outer([-3.0, 0.0, 3.0], z), c)[1]
        return bool(
            (
                np.abs(np.diff(slopes, 2, axis=0))
                <= _ROUNDING * np.ptp(slopes, axis=0) + 1e-13 * np.abs(slopes).max()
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

    def curvature(self, state: Any) -> np.ndarray:
        return self._entries(*state[:2])

    def factor(self, curvature: np.ndarray, c: np.ndarray, positive: bool = False) -> Factor:
        diagonal = np.abs(curvature) * self._is_diagonal
        for ridge in _RIDGES if positive else (0.0,):
            factor = self.layout.factor(curvature + ridge * diagonal)
            if np.isfinite(factor.half_log_determinant):
                break
        return factor

    def marginal_gradient(self, c: np.ndarray, found: Conditional) -> np.ndarray:
        """The log determinant's gradient is the inverse's inner product with the Hessian's. Colour
        by colour, that is a difference of two Hessian-vector products (Kristensen et al. 2016).
        """
        x, z, states = self._parts(c, found.z)
        covariances, weights = found.factor.covariances(), np.zeros_like(self._seeds)
        weights[self._colours, self._rows] = covariances * (2 - self._is_diagonal)
        sds = np.empty(self.count)
        sds[self._rows[self._is_diagonal]] = np.sqrt(covariances[self._is_diagonal])
        steps = _THIRD_DERIVATIVE_STEP / (np.abs(weights) / sds).max(
            axis=1, keepdims=True, initial=1e-300
        )
        moved, still = z + np.vstack([steps * weights, -steps * weights]), np.zeros(len(x))
        seeds = np.vstack([self._seeds / steps, -self._seeds / steps]) / 4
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
        usual = found.curvature if found else 1.0 * self._is_diagonal

        def step(c: np.ndarray, z: np.ndarray, slope: np.ndarray) -> tuple[np.ndarray, Factor]:
            factor = self.layout.factor(entries := self._entries(c, z))
            if not (
                self.is_gaussian or (is_sound := np.isfinite(factor.half_log_determinant)).all()
            ):
                factor = self.layout.factor(np.where(is_sound[..., None], entries, usual))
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
