"""The pattern and the colours of a sparse Hessian, on random matrices."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from bayesfit.density.general.sparsity import candidates, greedy_colours


@settings(max_examples=15)
@given(st.integers(2, 400), st.floats(0, 4), st.integers(0, 100))
def test_no_entry_is_missed_and_no_row_has_a_colour_twice(size, neighbours, seed):
    half = sparse.random_array((size, size), density=min(neighbours / size, 1), rng=seed)
    matrix = (half + half.T).tocsr()
    pattern = candidates([lambda rows: rows @ matrix], size).tocsr()
    assert pattern.toarray()[matrix.toarray() != 0].all()
    colours = greedy_colours(pattern)
    for row in np.split(pattern.indices, pattern.indptr[1:-1]):
        assert len(set(colours[row])) == len(row)
