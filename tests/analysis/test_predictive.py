"""What the predictive checks draw, against SciPy and algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats

import bayesfit as bf
from bayesfit.analysis import predictive

Y = np.random.default_rng(1).normal(3, 2, 50)


@pytest.fixture(scope="module")
def fit():
    return bf.fit("mu ~ Normal(1, 3)\ny ~ Normal(mu, 2)", {"y": Y}, seed=1)


def test_repeats_have_the_predictive_moments(fit):
    prior = predictive.replicate(fit, "prior", 4000)["y"]
    assert prior.shape == (4000, 50)
    assert prior[:, 0].var() == approx(9 + 4, rel=0.08)
    variance = 1 / (1 / 9 + 50 / 4)
    posterior = predictive.replicate(fit, "posterior", 1000)["y"]
    assert posterior.mean() == approx(variance * (1 / 9 + Y.sum() / 4), abs=0.06)


def test_residuals_of_a_normal_are_standardized(fit):
    assert_allclose(predictive.fitted(fit, fit.problem.bound.observed[0], "mle"), Y.mean())
    assert_allclose(predictive.quantile_residuals(fit, "mle")["y"], (Y - Y.mean()) / 2, atol=1e-6)


def test_residuals_of_counts_lie_within_their_step():
    counts = np.array([0, 1, 3, 4])
    fit = bf.fit("rate ~ HalfFlat()\ny ~ Poisson(rate)", {"y": counts}, methods="mle")
    places = stats.norm.cdf(predictive.quantile_residuals(fit, "mle")["y"])
    assert (stats.poisson.cdf(counts - 1, 2) < places).all()
    assert (places < stats.poisson.cdf(counts, 2)).all()


def test_a_flat_prior_has_no_draws():
    spec = "mu ~ Flat()\ns ~ Exponential(2)\ntwice = 2 * s\ny ~ Normal(mu, s)"
    rows = predictive.prior_rows(bf.fit(spec, {"y": Y}, methods="mle", seed=1), 4000)
    assert rows.mu.isna().all()
    assert rows.twice.mean() == approx(1, rel=0.06)
