"""A linear predictor as matrices, which turn the coefficient vector into one value for each row."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from bayesfit.backend.kernels import scatter
from bayesfit.density.structured.split import LinearForm
from bayesfit.model.values import Shape, Value

SAMPLED_ROWS = 2_000  # of a long design: enough to show how its columns are correlated
# Sparse columns are quicker as dense ones if this share is filled, or if they have so few cells.
_DENSE_FROM_SHARE, _FEW_CELLS = 0.25, 5_000
_WORST_CONDITION = 1e6  # of X'X, which then keeps ten digits
_WIDEST_QR, _MOST_COPIED_CELLS = 1_000, 30_000_000  # past these, QR takes seconds or over 240 MB
# Columns of over this many cells are not copied to join them, if one matrix has nearly all.
_MOST_JOINED_CELLS, _NEARLY_ALL = 10**7, 1.1
_NARROW = 64  # columns, under which products are quicker with each column contiguous


@dataclass(frozen=True, eq=False)
class EffectColumns:
    """Effects in a predictor: `c[scale] * values * z[index]`, or `c[scale] * values @ z[index]`
    where `values` is a matrix and `index` lists the effects of its columns.
    """

    index: np.ndarray
    values: np.ndarray
    scale: int

    @property
    def dense(self) -> bool:
        return self.values.ndim == 2

    def rows(self, rows: Any) -> "EffectColumns":
        index = self.index if self.dense else self.index[rows]
        return EffectColumns(index, self.values[rows], self.scale)

    def spread(self, z: np.ndarray) -> np.ndarray:
        picked = z.take(self.index, axis=-1)
        if self.dense:
            return picked @ self.values.T
        return picked if self.values.strides == (0,) else picked * self.values

    def gather(self, rows: np.ndarray, count: int) -> np.ndarray:
        """The transpose of `spread`."""
        amounts = rows @ self.values if self.dense else rows * self.values
        return scatter(self.index, amounts, count)


@dataclass(frozen=True, eq=False)
class LinearPredictor:
    """`offset + dense @ mixer @ c[index[:d]] + sparse @ c[index[d:]] + effects`.

    `index` has a second axis if each row has several values. Nearly collinear columns are held as
    an orthonormal `dense` and a triangular `mixer`, so that X'WX loses no digits.
    """

    dense: np.ndarray
    sparse: Any
    index: np.ndarray
    offset: Any = None
    effect_columns: tuple[EffectColumns, ...] = ()
    mixer: np.ndarray | None = None

    @property
    def width(self) -> int:
        return len(self.index)

    def rows(self, rows: Any) -> "LinearPredictor":
        return replace(
            self,
            dense=self.dense[rows],
            sparse=None if self.sparse is None else self.sparse[rows],
            offset=None if self.offset is None else self.offset[rows],
            effect_columns=tuple(effect.rows(rows) for effect in self.effect_columns),
        )

    def conditioned(self) -> "LinearPredictor":
        length, width = self.dense.shape
        if not 1 < width <= _WIDEST_QR or length * width > _MOST_COPIED_CELLS:
            return self
        sample = self.dense[:: 1 + length // SAMPLED_ROWS]
        if condition(sample.T @ sample) < _WORST_CONDITION:
            return self
        dense, mixer = np.linalg.qr(self.dense)
        return replace(self, dense=np.asfortranarray(dense), mixer=mixer)

    def mixed(self, columns: np.ndarray) -> np.ndarray:
        """Coefficients (first axis) as they multiply `dense` and `sparse`."""
        if self.mixer is None:
            return columns
        count = self.mixer.shape[1]
        return np.concatenate([self.mixer @ columns[:count], columns[count:]])

    def times(self, columns: np.ndarray) -> np.ndarray:
        """`(design @ columns).T` for a vector or a matrix of coefficients."""
        columns, count = self.mixed(columns), self.dense.shape[1]
        if self.sparse is None:
            return columns.T @ self.dense.T if count != 1 else columns.T * self.dense[:, 0]
        product = (self.sparse @ columns[count:]).T
        return product + columns[:count].T @ self.dense.T if count else product

    def fixed(self, c: np.ndarray) -> np.ndarray:
        """The predictor without its effects, for one coefficient vector or a batch."""
        picked = c[..., self.index]
        if self.index.ndim == 1:
            eta = self.times(picked.T)
        elif not picked.any():  # where searches start
            eta = np.zeros((*picked.shape[:-2], picked.shape[-1], len(self.dense))).mT
        else:
            columns = np.moveaxis(picked, -2, 0)
            eta = self.times(columns.reshape(self.width, -1)).reshape(*columns.shape[1:], -1).mT
        return eta if self.offset is None else eta + self.offset

    def effects(self, c: np.ndarray, z: np.ndarray) -> Any:
        total: Any = None
        for effect in self.effect_columns:
            part = effect.spread(z * c[..., effect.scale, None])
            total = part if total is None else total + part
        return 0.0 if total is None else total

    @cached_property
    def _sparse_t(self) -> Any:
        return self.sparse.T

    def transposed(self, rows: np.ndarray) -> np.ndarray:
        """`[dense, sparse].T @ rows`."""
        # Of two ways to the same product, the one that BLAS does faster for each layout.
        product = self.dense.T @ rows if self.dense.flags.c_contiguous else (rows.T @ self.dense).T
        return product if self.sparse is None else np.concatenate([product, self._sparse_t @ rows])

    def pullback(self, slope: np.ndarray, count: int) -> np.ndarray:
        """The gradient in the coefficients, from that in the predictor."""
        product = self.transposed(slope)
        if self.mixer is not None:
            rank = len(self.mixer)
            product = np.concatenate([self.mixer.T @ product[:rank], product[rank:]])
        return np.bincount(self.index.ravel(), product.ravel(), count)

    def gram(self, weights: np.ndarray, other: "LinearPredictor") -> np.ndarray:
        left = self.transposed(other.dense * weights[:, None])
        if other.sparse is None:
            return left
        weighted = sparse.diags_array(weights) @ other.sparse
        right = [(weighted.T @ self.dense).T]
        if self.sparse is not None:
            right.append((self._sparse_t @ weighted).toarray())
        return np.hstack([left, np.vstack(right)])


def condition(gram: np.ndarray) -> float:
    """The condition number of a Gram matrix once its columns have one length."""
    lengths = np.sqrt(np.diag(gram))
    if not (np.isfinite(lengths) & (lengths > 0)).all():
        return np.inf
    eigenvalues = np.linalg.eigvalsh(gram / np.outer(lengths, lengths))
    return eigenvalues[-1] / eigenvalues[0] if eigenvalues[0] > 0 else np.inf


def assemble(
    form: LinearForm,
    shape: Shape,
    locate: Callable[[Value], np.ndarray],
    effect_starts: Mapping[str, int],
) -> LinearPredictor:
    """`locate` gives a value's places in the coefficient vector."""
    length, tail = shape[0], shape[1:]
    dense: list[tuple[np.ndarray, np.ndarray]] = []
    thin: list[tuple[Any, np.ndarray]] = []
    for matrix, value in form.terms:
        matrix = matrix[:, None] if matrix.ndim == 1 else matrix
        index = np.broadcast_to(locate(value), (matrix.shape[1], *tail))
        if not sparse.issparse(matrix):
            dense.append((matrix, index))
            continue
        matrix = sparse.csr_array(matrix)
        filled = np.bincount(matrix.indices, minlength=matrix.shape[1])
        full = (filled >= _DENSE_FROM_SHARE * length) | (length * matrix.shape[1] < _FEW_CELLS)
        if full.any():
            dense.append((matrix[:, full].toarray(), index[full]))
        if not full.all():
            thin.append((matrix[:, ~full], index[~full]))
    # A wide matrix is left in place, and the few columns beside it join the sparse part.
    if len(dense) > 1:
        widest = max(dense, key=lambda part: part[0].size)
        if _MOST_JOINED_CELLS < sum(part.size for part, _ in dense) < _NEARLY_ALL * widest[0].size:
            thin += [(sparse.csr_array(part[0]), part[1]) for part in dense if part is not widest]
            dense = [widest]
    if len(dense) == 1:
        joined = dense[0][0]
    else:
        joined = np.vstack([np.empty((0, length)), *(matrix.T for matrix, _ in dense)]).T
    effect_columns = tuple(
        EffectColumns(
            effect_starts[e.name] + (np.arange(e.values.shape[1]) if e.index is None else e.index),
            e.values,
            int(locate(e.scale)),
        )
        for e in form.effects
    )
    return LinearPredictor(
        np.asfortranarray(joined) if joined.shape[1] < _NARROW else joined,
        sparse.hstack([matrix for matrix, _ in thin], format="csr") if thin else None,
        np.concatenate([np.empty((0, *tail), np.intp), *(index for _, index in dense + thin)]),
        np.broadcast_to(form.offset, shape) if np.any(form.offset) else None,
        effect_columns,
    )
