"""A bound model is immutable, and its terms give the same design in fitting and in prediction."""

import pickle

import numpy as np
import pytest
from every_model import DATA, MODELS, bound_to
from numpy.testing import assert_allclose

from bayesfit.binding.laws import bind_law
from bayesfit.binding.new_data import NewData
from bayesfit.binding.new_rows import NewRows
from bayesfit.data.table import as_table
from bayesfit.model.evaluate import Evaluator
from bayesfit.model.prior_draws import prior_draws


def new_rows(bound, frame):
    call = next(
        s.right for s in bound.written.statements if s.name == bound.observed[0].name and s.random
    )
    data = NewData(bound, as_table(frame), [call], len(DATA))
    return NewRows(data, data.complete), call


@pytest.mark.parametrize(("text", "family"), MODELS)
def test_a_few_training_rows_get_the_law_that_the_fit_gave_them(text, family):
    bound, picked = pickle.loads(pickle.dumps(bound_to(text, family))), [101, 3, 47, 48]
    draws = prior_draws(bound.parameters, 3, np.random.default_rng(0))
    fitted = bound.observed[0].law.values
    anew = bind_law(*new_rows(bound, DATA.iloc[picked])).values
    arrays = (Evaluator(values)(draws, 3) for values in (fitted, anew))
    for value, before, after in zip(fitted, *arrays, strict=True):
        assert_allclose(after, before[:, picked] if value.rows else before, rtol=1e-9)
    assert bound.observed[0].independent_rows


def test_prediction_leaves_the_model_as_it_was():
    bound = bound_to("y ~ bs(x, df=4) + poly(w, 2) + I(u - mean(u)) + g + (scale(x) | site)")
    before = pickle.dumps((bound.terms, bound.summaries, bound.parameters, bound.values))
    scope, call = new_rows(bound, DATA[:9].assign(site="new", x=50.0))
    bind_law(scope, call)
    assert len(scope.newcomers) == 2
    assert pickle.dumps((bound.terms, bound.summaries, bound.parameters, bound.values)) == before
    assert b"Binder" not in pickle.dumps(bound)


def test_a_group_term_is_a_latent_block_whose_precision_is_the_identity():
    bound = bound_to("y ~ (x || region)")
    assert [(b.size, b.is_identity) for b in bound.latent_blocks] == [(5, True), (5, True)]
