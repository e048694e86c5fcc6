"""The parameters that a model holds come back from the quantities that it reports."""

import numpy as np
import pandas as pd
import pytest
from every_model import DATA, MODELS, bound_to
from numpy.testing import assert_allclose

from bayesfit.binding.binder import rebound
from bayesfit.model.evaluate import Evaluator
from bayesfit.model.prior_draws import prior_draws
from bayesfit.model.recovery import held_parameters

COUNT = 7


def drawn(bound, count=COUNT):
    return prior_draws(bound.parameters, count, np.random.default_rng(1))


def declared(bound, draws, count=COUNT):
    arrays = Evaluator([quantity.value for quantity in bound.quantities])(draws, count)
    return {q.name: array for q, array in zip(bound.quantities, arrays, strict=True)}


def assert_round_trip(bound, count=COUNT):
    draws = drawn(bound, count)
    held = held_parameters(bound, before := declared(bound, draws, count))
    assert list(held) == list(draws)
    for parameter in bound.parameters:
        assert held[parameter.name].shape == (count, *parameter.shape)
        assert held[parameter.name].dtype == (int if parameter.role == "choice" else float)
        assert_allclose(held[parameter.name], draws[parameter.name], 1e-7, 1e-8, equal_nan=False)
    for name, after in declared(bound, held, count).items():
        assert_allclose(after, before[name], 1e-9, 1e-12, equal_nan=False)


@pytest.mark.parametrize(("text", "family"), MODELS)
@pytest.mark.parametrize("count", [1, COUNT])
def test_every_model_makes_the_round_trip(text, family, count):
    assert_round_trip(bound_to(text, family), count)


def test_a_turned_angle_makes_the_round_trip():
    bound = bound_to("centre ~ VonMises(0, 1)\nangle ~ VonMises(centre, 2)")
    assert_round_trip(rebound(bound, turns={"centre": np.array(2.5)}))


def test_hundreds_of_coefficients_make_the_round_trip_through_a_sparse_matrix():
    data = pd.concat([DATA] * 5).assign(cell=[f"c{i % 300}" for i in range(900)])
    assert_round_trip(bound_to("y ~ x + cell", data=data))


@pytest.mark.parametrize(
    ("text", "origin"), [("y ~ (year | site)", 1e9), ("y ~ (year + I(year**2) | site)", 0)]
)
def test_effects_survive_where_their_correlations_round_to_one(text, origin):
    bound = bound_to(text, data=DATA.assign(year=DATA.year + origin))
    draws, mean = drawn(bound), Evaluator([bound.values["eta"]])
    held = held_parameters(bound, before := declared(bound, draws))
    assert_allclose(mean(held, COUNT), mean(draws, COUNT), atol=1e-5, equal_nan=False)
    for name, after in declared(bound, held).items():
        assert_allclose(after, before[name], 1e-9, equal_nan=False)


def test_a_scale_of_zero_leaves_only_its_own_draws_of_the_effects_unknown():
    bound = bound_to('mu = linear("(0 + g | site)")\ny ~ Normal(mu, 1)')
    draws = drawn(bound)
    draws["mu[sd(g[c]|site)]"][0] = 0.0
    for name, values in held_parameters(bound, declared(bound, draws)).items():
        if name.endswith("z2"):
            draws[name][0] = np.nan
        assert_allclose(values, draws[name], 1e-7, 1e-8)


@pytest.mark.parametrize(("text", "family"), MODELS)
@pytest.mark.parametrize("number", [0.0, np.nan, np.inf])
def test_a_degenerate_draw_spoils_no_other(text, family, number):
    bound = bound_to(text, family)
    draws = drawn(bound)
    spoilt = {name: array.copy() for name, array in declared(bound, draws).items()}
    for array in spoilt.values():
        array[0] = number
    for name, values in held_parameters(bound, spoilt).items():
        assert_allclose(values[1:], draws[name][1:], 1e-7, 1e-8, equal_nan=False)
        assert not np.isinf(values[0]).any()
