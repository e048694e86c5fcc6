"""The sparse entries that tie the blocks of effects to the rest, and their Gram matrix."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

_MOST_PRODUCTS = 40_000_000  # in the rows' outer products, which then take about 500 MB
_SAME_ENTRY = 1e-13  # relative; entries that differ only by a column's scale agree to rounding


class Crossing:
    """`counts` has the entries that there would be if each row and each effect had a scale of 1.

    Under a Normal likelihood with one sigma, the entries are those with their columns rescaled.
    The Gram matrix is then a weighted sum of the rows' outer products, which are made only once.
    """

    def __init__(self, counts: sparse.csr_array) -> None:
        self.counts, self._lengths = counts, np.diff(counts.indptr)
        self._squares = np.bincount(counts.indices, counts.data**2, counts.shape[1])

    def _like(self, values: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array(
            (values, self.counts.indices, self.counts.indptr), self.counts.shape
        )

    @cached_property
    def _outer_products(self) -> sparse.csc_array:
        """A column for each row of `counts`: the upper triangle of its outer product, flattened."""
        counts, (height, width) = self.counts, self.counts.shape
        later = np.repeat(counts.indptr[1:], self._lengths) - np.arange(counts.nnz)
        starts = np.append(0, np.cumsum(later))
        first = np.repeat(np.arange(counts.nnz), later)
        second = first + np.arange(len(first)) - starts[first]
        cells = counts.indices[first] * width + counts.indices[second]
        parts = counts.data[first] * counts.data[second], cells, starts[counts.indptr]
        return sparse.csc_array(parts, (width**2, height))

    def _column_scales(self, values: np.ndarray) -> np.ndarray | None:
        counts = self.counts
        if (self._lengths.astype(float) ** 2).sum() > _MOST_PRODUCTS:
            return None
        products = np.bincount(counts.indices, values * counts.data, counts.shape[1])
        scales = products / np.where(self._squares > 0, self._squares, 1.0)
        fits = np.allclose(scales[counts.indices] * counts.data, values, rtol=_SAME_ENTRY, atol=0)
        return scales if fits else None

    def whitened(self, values: np.ndarray, blocks: np.ndarray) -> tuple[Any, np.ndarray]:
        """The block diagonal matrix times these entries, and its Gram matrix's upper triangle."""
        if blocks.shape[-1] > 1:
            groups = np.arange(len(blocks) + 1)
            cross = sparse.bsr_array((blocks, groups[:-1], groups)).tocsr() @ self._like(values)
        else:
            cross = self._like(values * np.repeat(blocks.ravel(), self._lengths))
            if (scales := self._column_scales(values)) is not None:
                gram = (self._outer_products @ blocks.ravel() ** 2).reshape(len(scales), -1)
                gram *= scales
                gram *= scales[:, None]
                return cross, gram
        return cross, (cross.T @ cross).toarray()
