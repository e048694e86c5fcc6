"""Fewer rows with the same likelihood.

A Normal likelihood with one sigma depends on the data only through a sum of squares, which any
rotation of the rows keeps. Rotating until all but a few rows are zero leaves those few, and one
row of zeros that counts for the rest. The density is still PyMC's.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from bayesfit.density.structured.predictor import EffectColumns, LinearPredictor, condition

_ROWS_AT_A_TIME, _GRAM_ROWS = 4_096, 65_536  # bound the memory of a QR step, and of a product
# Squaring costs digits, so a Gram matrix serves only under this condition number; and under the
# second over the number of rows, since the log-likelihood's error grows with them.
_WORST_CONDITION, _WORST_TOTAL = 1e7, 1e11
_LOST_SQUARES = 1e-24  # what rounding leaves of a column that the earlier ones span, squared
# A rotation pays only with this many rows, and this many for a column and for a row that remains.
_FEWEST_ROWS, _ROWS_FOR_A_COLUMN, _LEAST_SAVING = 200, 3, 1.5
_WIDEST = 1_500  # columns, past which the dense triangle is slower than a sparse design


def _triangle(
    dense: np.ndarray, thin: sparse.csr_array | None, response: np.ndarray, roots: np.ndarray | None
) -> np.ndarray:
    """R with R'R = M'M, for M = roots * [dense, thin, response]."""
    length = len(response)
    columns = LinearPredictor(dense, thin, np.empty(0))
    weights = np.ones(length) if roots is None else roots**2
    parts = (slice(start, start + _GRAM_ROWS) for start in range(0, length, _GRAM_ROWS))
    square = sum((part := columns.rows(rows)).gram(weights[rows], part) for rows in parts)
    cross = columns.transposed(weights * response)
    gram = np.block([[square, cross[:, None]], [cross, response @ (weights * response)]])
    if condition(gram) < min(_WORST_CONDITION, _WORST_TOTAL / length):
        return np.linalg.cholesky(gram, upper=True)
    triangle: Any = np.zeros((0, len(gram)))
    for start in range(0, length, _ROWS_AT_A_TIME):
        rows = slice(start, start + _ROWS_AT_A_TIME)
        middle = [] if thin is None else [thin[rows].toarray()]
        block = np.column_stack([dense[rows], *middle, response[rows]])
        block = block if roots is None else block * roots[rows, None]
        triangle = np.linalg.qr(np.vstack([triangle, block]), mode="r")
    return triangle


def _cells(effect_columns: tuple[EffectColumns, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cell, within which all rows have the same effects; and a row of each cell."""
    cells = np.zeros(len(effect_columns[0].index), dtype=np.int64)
    first = np.zeros(1, dtype=np.intp)
    for effect in effect_columns:
        if not np.array_equal(effect.index[first][cells], effect.index):
            combined = cells * (effect.index.max() + 1) + effect.index
            _, first, cells = np.unique(combined, return_index=True, return_inverse=True)
    return cells, first


def _within_cells(columns: list[np.ndarray], cells: np.ndarray, count: int) -> sparse.csr_array:
    """Orthonormal rows that span `columns` within each cell: `count` rows for each column."""
    basis: list[np.ndarray] = []
    for column in columns:
        rest = np.array(column)
        for earlier in basis + basis:  # twice, to undo the first pass's rounding
            rest -= earlier * np.bincount(cells, earlier * rest, count)[cells]
        squares = np.bincount(cells, rest**2, count)
        kept = squares > _LOST_SQUARES * np.bincount(cells, column**2, count)
        if kept.any():
            basis.append(rest / np.sqrt(np.where(kept, squares, np.inf))[cells])
    rows = np.concatenate([cells + k * count for k in range(len(basis))] or [cells[:0]])
    places = (rows, np.tile(np.arange(len(cells)), len(basis)))
    entries = np.concatenate(basis or [np.zeros(0)])
    return sparse.csr_array((entries, places), shape=(count * len(basis), len(cells)))


def reduce_normal(
    mean: LinearPredictor, response: np.ndarray, weights: np.ndarray | None
) -> tuple[LinearPredictor, np.ndarray, np.ndarray, int] | None:
    """An equivalent predictor, response and weights, and how many of the last rows belong to no
    group; or None if there is little to gain.
    """
    length = len(response)
    is_short = length < max(_FEWEST_ROWS, _ROWS_FOR_A_COLUMN * mean.width)
    if is_short or mean.width > _WIDEST or mean.index.ndim > 1:
        return None
    total = length if weights is None else weights.sum()
    roots = None if weights is None else np.sqrt(weights)
    response = response if mean.offset is None else response - mean.offset
    effect_columns: tuple[EffectColumns, ...] = ()
    if not mean.effect_columns:
        rows = _triangle(mean.dense, mean.sparse, response, roots)
        padding = len(rows) + 1
    else:
        if mean.sparse is not None or any(effect.dense for effect in mean.effect_columns):
            return None
        cells, first = _cells(mean.effect_columns)
        if len(first) * min(len(mean.effect_columns), 2) > length / _LEAST_SAVING:
            return None
        scale = 1.0 if roots is None else roots
        distinct = {id(effect.values): effect.values * scale for effect in mean.effect_columns}
        rotation = _within_cells(list(distinct.values()), cells, len(first))
        data = np.column_stack([mean.dense, response])
        data = data if roots is None else data * roots[:, None]
        between = rotation @ data
        data -= rotation.T @ between
        within = _triangle(data[:, :-1], None, data[:, -1], None)
        rows = np.vstack([between, within])
        repeats, padding = len(between) // len(first), len(within) + 1
        effect_columns = tuple(
            EffectColumns(
                np.pad(np.tile(effect.index[first], repeats), (0, padding), mode="edge"),
                np.pad(rotation @ distinct[id(effect.values)], (0, padding)),
                effect.scale,
            )
            for effect in mean.effect_columns
        )
    counts = np.append(np.ones(len(rows)), total - len(rows))
    rows = np.vstack([rows, np.zeros(rows.shape[1])])
    reduced = replace(mean, dense=np.asfortranarray(rows[:, :-1]), sparse=None, offset=None)
    return replace(reduced, effect_columns=effect_columns), rows[:, -1].copy(), counts, padding
