"""Where a large Hessian is not zero, and how to measure it with few products."""

from collections.abc import Callable, Sequence
from math import isqrt
from typing import Any

import numpy as np
from scipy import sparse

from bayesfit.backend.program import CELLS_AT_A_TIME
from bayesfit.density.precision import Layout

Product = Callable[[np.ndarray], np.ndarray]  # a symmetric matrix times each of some rows
_DIRECT = 100  # columns, up to which each is simply looked at
_MOST_CANDIDATES = 30_000_000  # entries, past which looking at every column is no slower


def _touched(products: Sequence[Product], colours: np.ndarray) -> sparse.csr_array:
    """For each row and colour, whether the row has an entry in a column of that colour."""
    weights = np.random.default_rng(0).uniform(1, 2, len(colours))  # so that none cancel
    count, step, parts = colours.max() + 1, max(CELLS_AT_A_TIME // len(colours), 1), []
    for start in range(0, count, step):
        seeds = (colours == np.arange(start, min(start + step, count))[:, None]) * weights
        parts.append(sparse.csr_array(np.any([each(seeds) != 0 for each in products], axis=0)))
    return sparse.vstack(parts).T.tocsr()


def candidates(products: Sequence[Product], size: int) -> sparse.csr_array:
    """A symmetric pattern that holds those of all the matrices.

    A column's number has two digits in a base near the root of `size`. Probing each digit's values
    takes twice that many products, and an entry is possible only if both of its digits were seen
    (Griewank and Mitev 2002).
    """
    every, base = np.arange(size), isqrt(size) + 1
    if size > _DIRECT:
        high, low = (_touched(products, digit) for digit in np.divmod(every, base))
        if np.diff(high.indptr) @ np.diff(low.indptr).astype(float) < _MOST_CANDIDATES:
            rows, digits = high.nonzero()
            pairs = low[rows].tocoo()
            rows, columns = rows[pairs.row], digits[pairs.row] * base + pairs.col
            kept = columns < size
            found = sparse.csr_array(
                (np.ones(kept.sum(), bool), (rows[kept], columns[kept])), (size, size)
            )
            return found.multiply(found.T) + sparse.eye_array(size, dtype=bool)
    found = _touched(products, every)
    return found + found.T + sparse.eye_array(size, dtype=bool)


def greedy_colours(pattern: sparse.csr_array) -> np.ndarray:
    """Colours of which no row has two entries (Curtis, Powell and Reid 1974)."""
    conflicts = (pattern @ pattern).tocsr()
    colours = np.full(pattern.shape[0], -1)
    for j in range(len(colours)):
        taken = set(
            colours[conflicts.indices[conflicts.indptr[j] : conflicts.indptr[j + 1]]].tolist()
        )
        colours[j] = next(k for k in range(len(taken) + 1) if k not in taken)
    return colours


class Colouring:
    """A symmetric `pattern`, and the `seeds` whose products give each of its entries. `slices`
    are those of the variables.
    """

    def __init__(self, pattern: Any, slices: Sequence[slice]) -> None:
        self.pattern = pattern = pattern.tocsr()
        rows, columns = (part.astype(np.intp) for part in sparse.triu(pattern).nonzero())
        self.layout = layout = Layout(
            rows, columns, rows != columns, slices, lambda: np.ones(len(rows)), 0.0
        )
        colours = layout.colours
        if np.diff(pattern.indptr).max() < colours.max() / 2:
            colours = min(colours, greedy_colours(pattern), key=np.max)
        # An entry is read in the row of the effect that is in a block.
        swap = layout.permutation[rows] > layout.permutation[columns]
        self.rows, self.columns = np.where(swap, columns, rows), np.where(swap, rows, columns)
        self.colours, self.is_diagonal = colours[self.columns], rows == columns
        self.seeds = np.vstack(list(layout.noise_basis(colours)))

    def matrix(self, entries: np.ndarray) -> sparse.csr_array:
        half = entries / (1 + self.is_diagonal)
        found = sparse.csr_array((half, (self.rows, self.columns)), self.pattern.shape)
        return found + found.T

    def times(self, entries: np.ndarray, vector: np.ndarray) -> np.ndarray:
        half, sides = entries / (1 + self.is_diagonal), (self.rows, self.columns)
        return np.add(
            *(np.bincount(i, half * vector[j], len(vector)) for i, j in (sides, sides[::-1]))
        )
