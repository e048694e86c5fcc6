"""The entries that a line's rows add to the precision matrix of the effects."""

from typing import Any

import numpy as np
from scipy import sparse

from bayesfit.backend.kernels import scatter
from bayesfit.density.structured.predictor import EffectColumns


class Pair:
    """The entries of Z'WZ that two sets of a line's effect columns make."""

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
        """Each row's covariance between the two, from that of the effects at the entries."""
        if not self.dense:
            return self._product * covariances[self._cell]
        spread = self._left @ covariances.reshape(self._left.shape[1], -1)
        return np.asarray((self._right * spread).sum(axis=1))


def _matrix(effect: EffectColumns) -> tuple[np.ndarray, Any]:
    if effect.dense:
        return effect.index, effect.values
    effects, columns = np.unique(effect.index, return_inverse=True)
    return effects, sparse.csr_array((effect.values, (np.arange(len(columns)), columns)))
