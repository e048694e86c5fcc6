"""The precision matrix of the group effects, Q + Z'WZ, factored without ever being dense.

Effects are split in two. Those of the largest factors fall into small independent blocks: one for
each group, or for each outer group with those nested in it. The rest, from factors crossed with
them, meet in one Schur complement.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayesfit import limits
from bayesfit.backend.kernels import scatter
from bayesfit.backend.program import CELLS_AT_A_TIME
from bayesfit.density.cholesky import Cholesky, inverse_cholesky
from bayesfit.density.crossing import Crossing
from bayesfit.errors import SpecError

_LARGEST_BLOCK = 32  # effects; each block is inverted as a dense matrix
_WIDEST_BAND = 8  # so that cutting a chain leaves three quarters of it in blocks
_PADDING = 5  # how many times the effects' number the blocks may take, once all are one size
# Crossing entries are held dense, which allows batches, if they are few or a tenth are filled.
_DENSE_CELLS, _CELLS_FOR_AN_ENTRY = 300_000, 10
# About how many a factorization gets through in a microsecond: cells to fill, dense products,
# sparse entries, and the cube of the Schur complement's side.
_FILLED, _MULTIPLIED, _SPARSE, _FACTORED = 100, 2e4, 10, 3e4


def _is_chain(rows: np.ndarray, columns: np.ndarray) -> bool:
    """Whether links run unbroken past more effects than a block can hold."""
    low, high = np.minimum(rows, columns), np.maximum(rows, columns)
    if not (low < high).any():
        return False
    spanned = np.cumsum(np.bincount(low, minlength=high.max() + 1) - np.bincount(high)) > 0
    return bool(np.diff(np.flatnonzero(np.append(True, ~spanned))).max() > _LARGEST_BLOCK)


def _choose_blocks(rows: np.ndarray, columns: np.ndarray, factors: Sequence[slice]) -> np.ndarray:
    """Each effect's block, or -1 for the rest."""
    count = max(factor.stop for factor in factors)
    blocks, chosen = np.full(count, -1), np.zeros(count, dtype=bool)
    for factor in sorted(factors, key=lambda factor: factor.start - factor.stop):
        tried = chosen.copy()
        tried[factor] = True
        own = tried[rows] & tried[columns] & ~chosen[rows] & ~chosen[columns]
        if (
            _is_chain(rows[own], columns[own])
            and 0 < (band := np.abs(rows - columns)[own].max(initial=0)) <= _WIDEST_BAND
        ):
            # A chain, as of times, falls into blocks once a few links are taken out.
            tried[factor] = np.arange(factor.stop - factor.start) % _LARGEST_BLOCK >= band
        if not tried.any():
            continue
        inside = tried[rows] & tried[columns]
        links = sparse.coo_array((inside[inside], (rows[inside], columns[inside])), (count, count))
        components = connected_components(links, directed=False)[1]
        labels = np.unique(components[tried], return_inverse=True)[1]
        sizes = np.bincount(labels)
        if sizes.max() <= _LARGEST_BLOCK and len(sizes) * sizes.max() <= _PADDING * tried.sum():
            chosen, blocks[tried] = tried, labels
    return blocks


class Layout:
    """Where each entry of the matrix is kept: in `blocks`, in `cross` or in `rest`."""

    def __init__(
        self,
        rows: np.ndarray,
        columns: np.ndarray,
        mirrored: np.ndarray,
        factors: Sequence[slice],
        unit_entries: Callable[[], np.ndarray],
        identity: float = 1.0,
    ) -> None:
        """Entries are at `rows` and `columns`, and at the transposed places too if `mirrored`.
        `unit_entries` gives them for rows and effects that all have a scale of 1. The matrix is the
        entries plus that multiple of the `identity`.
        """
        self._unit_entries, self.identity = unit_entries, identity
        blocks = _choose_blocks(rows, columns, factors)
        self.count = len(blocks)
        self.blocked, self.others = np.flatnonzero(blocks >= 0), np.flatnonzero(blocks < 0)
        if len(self.others) > limits.COUPLED_EFFECTS:
            raise SpecError(
                f"{len(self.others):,} group effects are crossed with those of the largest factor; "
                f"the limit is {limits.COUPLED_EFFECTS:,}. Merge levels, or drop a group term"
            )
        self.blocked = self.blocked[np.argsort(blocks[self.blocked], kind="stable")]
        sizes = np.bincount(blocks[self.blocked], minlength=1)
        self.groups, self.side = len(sizes), max(int(sizes.max()), 1)
        self.coupled = len(self.others)
        within = np.arange(len(self.blocked)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        self.padded = self.groups * self.side
        # An effect's place in the padded blocks, or after them among the rest.
        self.permutation = np.empty(self.count, dtype=np.intp)
        self.permutation[self.blocked] = blocks[self.blocked] * self.side + within
        self.permutation[self.others] = self.padded + np.arange(self.coupled)
        diagonal = np.ones(self.padded + self.coupled)  # padding stays apart, at 1
        diagonal[self.permutation] = identity
        self.diagonal = diagonal[: self.padded].reshape(-1, self.side, 1) * np.eye(self.side)
        i, j = self.permutation[rows], self.permutation[columns]
        crossing = (i < self.padded) != (j < self.padded)
        i, j = np.where(crossing, np.minimum(i, j), i), np.where(crossing, np.maximum(i, j), j)
        cells = i[crossing] * self.coupled + j[crossing] - self.padded
        self.cross_cells = np.unique(cells)
        most_dense = max(_DENSE_CELLS, _CELLS_FOR_AN_ENTRY * len(self.cross_cells))
        self.is_dense = self.padded * self.coupled <= most_dense
        self.rest_start = self.padded * self.side + len(self.cross_cells)
        self.places = self._places(i, j)
        self.places[crossing] = self.padded * self.side + np.searchsorted(self.cross_cells, cells)
        self._mirrored = np.flatnonzero(mirrored & ~crossing)
        self._all_places = np.concatenate([self.places, self._places(j, i)[self._mirrored]])

    def _places(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        in_rest = self.rest_start + (i - self.padded) * self.coupled + j - self.padded
        return np.where(i < self.padded, i * self.side + j % self.side, in_rest)

    @property
    def cells(self) -> int:
        return self.padded * (self.side + self.coupled * self.is_dense) + self.coupled**2

    @property
    def cost(self) -> float:
        """About how many microseconds one factorization takes."""
        dense = self.padded * self.coupled**2 / _MULTIPLIED
        crossing = dense if self.is_dense else len(self.cross_cells) / _SPARSE
        return self.cells / _FILLED + crossing + self.coupled**3 / _FACTORED

    @cached_property
    def crossing(self) -> Crossing:
        """The sparse form of `cross`."""
        counts = scatter(self.places, self._unit_entries(), self.rest_start + self.coupled**2)
        places = np.divmod(self.cross_cells, self.coupled)
        entries = counts[self.padded * self.side : self.rest_start]
        return Crossing(sparse.csr_array((entries, places), (self.padded, self.coupled)))

    @property
    def colours(self) -> np.ndarray:
        """Effects of one colour lie in different blocks, and so are independent given the rest."""
        place = self.permutation
        return np.where(place < self.padded, place % self.side, place - self.padded + self.side)

    def noise_basis(self, colours: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Batches of noise vectors that reveal the variance of anything within one block."""
        colours = self.colours if colours is None else colours
        total, step = colours.max() + 1, max(CELLS_AT_A_TIME // self.count, 1)
        for start in range(0, total, step):
            yield (colours == np.arange(start, min(start + step, total))[:, None]) * 1.0

    def factor(self, entries: np.ndarray) -> "Factor":
        """The entries may be a batch if the layout is dense."""
        entries = np.concatenate([entries, entries[..., self._mirrored]], axis=-1)
        return Factor(self, scatter(self._all_places, entries, self.rest_start + self.coupled**2))


def _times(matrix: Any, vector: np.ndarray) -> np.ndarray:
    if sparse.issparse(matrix):
        return matrix @ vector
    if matrix.shape[-1] == 1:
        return matrix[..., 0] * vector
    return np.matvec(matrix, vector)


class Factor:
    """H = LL', with L = [[blocks, 0], [cross', rest]]; `blocks` are held inverted."""

    def __init__(self, layout: Layout, entries: np.ndarray) -> None:
        self.layout = layout
        batch, side, coupled = entries.shape[:-1], layout.side, layout.coupled
        split = layout.padded * side
        self.blocks = inverse_cholesky(
            entries[..., :split].reshape(*batch, -1, side, side) + layout.diagonal
        )
        self.half_log_determinant = -np.log(self.blocks.diagonal(0, -2, -1)).sum(axis=(-2, -1))
        if not coupled:
            return
        values = entries[..., split : layout.rest_start]
        if layout.is_dense:
            cross = np.zeros((*batch, layout.padded * coupled))
            cross[..., layout.cross_cells] = values
            cross = cross.reshape(*batch, -1, side, coupled)
            cross = self.blocks * cross if side == 1 else self.blocks @ cross
            self.cross: Any = cross.reshape(*batch, -1, coupled)
            taken = self.cross.mT @ self.cross
        else:
            self.cross, taken = layout.crossing.whitened(values, self.blocks)
        rest = np.subtract(entries[..., layout.rest_start :].reshape(taken.shape), taken, out=taken)
        rest[..., *np.diag_indices(coupled)] += layout.identity
        self.rest = Cholesky(rest)
        self.half_log_determinant += self.rest.half_log_determinant

    @cached_property
    def _cross_t(self) -> Any:
        return self.cross.T if sparse.issparse(self.cross) else self.cross.mT

    def _permuted(self, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        layout = self.layout
        permuted = np.zeros((*vector.shape[:-1], layout.padded + layout.coupled))
        permuted[..., layout.permutation] = vector
        return permuted[..., : layout.padded], permuted[..., layout.padded :]

    def _by_block(self, blocks: np.ndarray, vector: np.ndarray) -> np.ndarray:
        product = _times(blocks, vector.reshape(*vector.shape[:-1], -1, self.layout.side))
        return product.reshape(*product.shape[:-2], -1)

    def whiten(self, gradient: np.ndarray) -> np.ndarray:
        """L⁻¹ gradient."""
        top, bottom = self._permuted(gradient)
        top = self._by_block(self.blocks, top)
        if self.layout.coupled:
            bottom = self.rest.solve(bottom - _times(self._cross_t, top))
            top = np.concatenate([top, bottom], axis=-1)
        return top[..., self.layout.permutation]

    def colour(self, noise: np.ndarray) -> np.ndarray:
        """L'⁻¹ noise, which has covariance H⁻¹ if the noise is standard."""
        top, bottom = self._permuted(noise)
        if not self.layout.coupled:
            return self._by_block(self.blocks.mT, top)[..., self.layout.permutation]
        bottom = self.rest.solve(bottom, transposed=True)
        top = self._by_block(self.blocks.mT, top - _times(self.cross, bottom))
        return np.concatenate([top, bottom], axis=-1)[..., self.layout.permutation]

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        return self.colour(self.whiten(gradient))

    def covariances(self) -> np.ndarray:
        """H⁻¹ at the layout's entries."""
        layout = self.layout
        side, coupled = layout.side, layout.coupled
        own = self.blocks.mT @ self.blocks if side > 1 else self.blocks**2
        cross, rest = np.empty(len(layout.cross_cells)), np.empty(0)
        if coupled:
            rest = self.rest.inverse.T @ self.rest.inverse
            step = max(CELLS_AT_A_TIME // (side * coupled), 1)
            for start in range(0, layout.groups, step):
                part = self.cross[start * side : (start + step) * side]
                blocks = self.blocks[start : start + step].mT
                spread = blocks @ (part @ rest).reshape(-1, side, coupled)
                part = part.toarray() if sparse.issparse(part) else part
                own[start : start + step] += spread @ (blocks @ part.reshape(-1, side, coupled)).mT
                first = start * side * coupled
                inside = slice(*np.searchsorted(layout.cross_cells, [first, first + spread.size]))
                cross[inside] = -spread.ravel()[layout.cross_cells[inside] - first]
        entries = np.concatenate([own.ravel(), cross, rest.ravel()])
        return entries[layout.places]
