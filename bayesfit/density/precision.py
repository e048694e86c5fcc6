"""The precision matrix of the group effects, I + Z'WZ, factored without ever being dense.

Effects are split in two. Those of the largest factors fall into small independent blocks: one for
each group, or for each outer group with those nested in it. The rest, from factors crossed with
them, meet in one Schur complement.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayesfit import limits
from bayesfit.density.cholesky import Cholesky, inverse_cholesky
from bayesfit.density.crossing import Crossing
from bayesfit.density.structured.predictor import EffectColumns, scatter
from bayesfit.errors import SpecError

_LARGEST_BLOCK = 32
_DENSE_CELLS = 300_000
_CELLS_AT_A_TIME = 2_000_000


class Pair:
    """The entries of Z'WZ that two lanes of one line make."""

    def __init__(self, first: EffectColumns, second: EffectColumns) -> None:
        self.first, self.second = first, second
        self.dense = first.dense or second.dense
        if self.dense:
            (rows, self._left), (columns, self._right) = _matrix(first), _matrix(second)
            self.rows, self.columns = np.repeat(rows, len(columns)), np.tile(columns, len(rows))
            return
        span = int(second.index.max()) + 1
        cells, self._cell = np.unique(first.index * span + second.index, return_inverse=True)
        self.rows, self.columns = np.divmod(cells, span)
        self._product = first.values * second.values

    def gram(self, weights: np.ndarray) -> np.ndarray:
        if not self.dense:
            return scatter(self._cell, self._product * weights, len(self.rows))
        if weights.ndim > 1:
            return np.stack([self.gram(each) for each in weights])
        return np.asarray(self._left.T @ (self._right * weights[:, None])).ravel()

    def by_row(self, covariances: np.ndarray) -> np.ndarray:
        """Each row's covariance between the two lanes, from that of the effects at the entries."""
        if not self.dense:
            return self._product * covariances[self._cell]
        spread = self._left @ covariances.reshape(self._left.shape[1], -1)
        return np.asarray((self._right * spread).sum(axis=1))


def _matrix(effect: EffectColumns) -> tuple[np.ndarray, Any]:
    if effect.dense:
        return effect.index, effect.values
    effects, columns = np.unique(effect.index, return_inverse=True)
    return effects, sparse.csr_array((effect.values, (np.arange(len(columns)), columns)))


def _choose_blocks(rows: np.ndarray, columns: np.ndarray, factors: Sequence[slice]) -> np.ndarray:
    """Each effect's block, or -1 for the rest."""
    count = max(factor.stop for factor in factors)
    blocks, chosen = np.full(count, -1), np.zeros(count, dtype=bool)
    for factor in sorted(factors, key=lambda factor: factor.start - factor.stop):
        tried = chosen.copy()
        tried[factor] = True
        inside = tried[rows] & tried[columns]
        links = sparse.coo_array(
            (np.ones(inside.sum()), (rows[inside], columns[inside])), (count, count)
        )
        labels = np.unique(
            connected_components(links, directed=False)[1][tried], return_inverse=True
        )[1]
        sizes = np.bincount(labels)
        if sizes.max() <= _LARGEST_BLOCK and len(sizes) * sizes.max() <= 5 * tried.sum():
            chosen, blocks[tried] = tried, labels
    return blocks


class Layout:
    """Where each entry of the matrix is kept: in `blocks`, in `cross` or in `rest`."""

    def __init__(
        self, pairs: Sequence[Pair], factors: Sequence[slice], repeats: Sequence[np.ndarray]
    ) -> None:
        """`repeats` has the frequency weights of each pair's rows."""
        self.pairs, self._repeats = pairs, repeats
        rows = np.concatenate([pair.rows for pair in pairs])
        columns = np.concatenate([pair.columns for pair in pairs])
        self.ends = np.cumsum([len(pair.rows) for pair in pairs])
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
        self.groups, self.side, self.coupled = (
            len(sizes),
            max(int(sizes.max()), 1),
            len(self.others),
        )
        within = np.arange(len(self.blocked)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        self.padded = self.groups * self.side
        # An effect's seat: its place in the padded blocks, or after them among the rest.
        self.permutation = np.empty(self.count, dtype=np.intp)
        self.permutation[self.blocked] = blocks[self.blocked] * self.side + within
        self.permutation[self.others] = self.padded + np.arange(self.coupled)
        i, j = self.permutation[rows], self.permutation[columns]
        crossing = (i < self.padded) != (j < self.padded)
        i, j = np.where(crossing, np.minimum(i, j), i), np.where(crossing, np.maximum(i, j), j)
        cells = i[crossing] * self.coupled + j[crossing] - self.padded
        self.cross_cells = np.unique(cells)
        self.is_dense = self.padded * self.coupled <= max(_DENSE_CELLS, 10 * len(self.cross_cells))
        self.rest_start = self.padded * self.side + len(self.cross_cells)
        self.places = self._places(i, j)
        self.places[crossing] = self.padded * self.side + np.searchsorted(self.cross_cells, cells)
        # Two lanes also make the mirrored entries, which `cross` keeps only once.
        mirrored = np.repeat(
            [p.first is not p.second for p in pairs], np.diff(self.ends, prepend=0)
        )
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
        products = sum(len(pair.rows) for pair in self.pairs if pair.dense)
        crossing = (
            self.padded * self.coupled**2 / 2e4 if self.is_dense else len(self.cross_cells) / 10
        )
        return (self.cells + products) / 100 + crossing + self.coupled**3 / 3e4

    @cached_property
    def crossing(self) -> Crossing:
        """The sparse form of `cross`."""
        counts = np.concatenate([p.gram(w) for p, w in zip(self.pairs, self._repeats, strict=True)])
        counts = scatter(self.places, counts, self.rest_start + self.coupled**2)
        places = np.divmod(self.cross_cells, self.coupled)
        entries = counts[self.padded * self.side : self.rest_start]
        return Crossing(sparse.csr_array((entries, places), (self.padded, self.coupled)))

    def noise_basis(self) -> Iterator[np.ndarray]:
        """Batches of noise vectors that reveal the variance of anything within one block.

        Blocks are independent given the rest, so one vector serves the same seat of them all.
        """
        permutation = np.where(
            self.permutation < self.padded,
            self.permutation % self.side,
            self.permutation - self.padded + self.side,
        )
        total, step = self.side + self.coupled, max(_CELLS_AT_A_TIME // self.count, 1)
        for start in range(0, total, step):
            yield (permutation == np.arange(start, min(start + step, total))[:, None]) * 1.0

    def factor(self, grams: Sequence[np.ndarray], c: np.ndarray) -> "Factor":
        """`c` may be a batch, if the layout is dense."""
        entries = np.concatenate(
            [
                gram * (c[..., pair.first.scale] * c[..., pair.second.scale])[..., None]
                for pair, gram in zip(self.pairs, grams, strict=True)
            ],
            axis=-1,
        )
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
            entries[..., :split].reshape(*batch, -1, side, side) + np.eye(side)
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
        rest[..., *np.diag_indices(coupled)] += 1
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

    def covariances(self) -> list[np.ndarray]:
        """H⁻¹ at each pair's entries."""
        layout = self.layout
        side, coupled = layout.side, layout.coupled
        own = self.blocks.mT @ self.blocks if side > 1 else self.blocks**2
        cross, rest = np.empty(len(layout.cross_cells)), np.empty(0)
        if coupled:
            rest = self.rest.inverse.T @ self.rest.inverse
            step = max(_CELLS_AT_A_TIME // (side * coupled), 1)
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
        return np.split(entries[layout.places], layout.ends[:-1])
