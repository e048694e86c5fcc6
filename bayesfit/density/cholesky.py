"""Cholesky factors of one matrix or a stack of them; NaN for one that is not positive definite."""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from bayesfit.backend.kernels import nan_where_it_fails

_cholesky = nan_where_it_fails(np.linalg.cholesky)
_inverse = nan_where_it_fails(np.linalg.inv)
_WIDEST_STACKED = 12  # past this side, a triangular inverse saves more than a loop in Python costs


def _factor(matrix: np.ndarray) -> np.ndarray:
    """It reads only the upper triangle, which LAPACK sees as the lower one without a reordering."""
    factor, failed = lapack.dpotrf(matrix.T, lower=1)
    return np.full_like(matrix, np.nan) if failed else factor


def inverse_cholesky(matrices: np.ndarray) -> np.ndarray:
    """The inverse of each lower factor."""
    side = matrices.shape[-1]
    if side == 1:
        return matrices**-0.5
    if side == 2:  # LAPACK's overhead for each matrix would be most of the work
        out = np.zeros_like(matrices)
        slope = matrices[..., 1, 0] / matrices[..., 0, 0]
        out[..., 0, 0] = matrices[..., 0, 0] ** -0.5
        out[..., 1, 1] = (matrices[..., 1, 1] - slope * matrices[..., 1, 0]) ** -0.5
        out[..., 1, 0] = -slope * out[..., 1, 1]
        return out
    if matrices.ndim == 2:
        return lapack.dtrtri(_factor(matrices), lower=1)[0]
    if side > _WIDEST_STACKED:
        each = [inverse_cholesky(matrix) for matrix in matrices.reshape(-1, side, side)]
        return np.reshape(each, matrices.shape)
    return _inverse(_cholesky(matrices))


class Cholesky:
    """A lower factor L. A stack is inverted at once, and a single matrix only if that is needed."""

    def __init__(self, matrices: np.ndarray) -> None:
        self._root = _factor(matrices) if matrices.ndim == 2 else None
        if self._root is None:
            self.inverse = inverse_cholesky(matrices)
            self.half_log_determinant = -np.log(self.inverse.diagonal(0, -2, -1)).sum(axis=-1)
        else:
            self.half_log_determinant = np.log(self._root.diagonal()).sum()

    @cached_property
    def inverse(self) -> np.ndarray:
        return lapack.dtrtri(self._root, lower=1)[0]

    def solve(self, vector: np.ndarray, transposed: bool = False) -> np.ndarray:
        if self._root is not None and vector.ndim == 1:
            return lapack.dtrtrs(self._root, vector, lower=1, trans=transposed)[0]
        return np.matvec(self.inverse.mT if transposed else self.inverse, vector)


def inverse_factor(matrix: np.ndarray, least: float) -> np.ndarray | None:
    """B with B' matrix B = I, if the matrix is positive definite with no pivot below `least`."""
    if not matrix.size:
        return matrix
    factor, failed = lapack.dpotrf(matrix, lower=0)
    if failed or not np.diag(factor).min() ** 2 > least:
        return None
    return lapack.dtrtri(factor, lower=0)[0]
