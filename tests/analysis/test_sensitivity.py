"""Did the prior matter? Against algebra and ArviZ."""

import arviz as az
import numpy as np
import pytest
import xarray as xr
from pytest import approx
from scipy import stats

import bayesfit as bf

Y = np.array([1.0, 2.0, 2.5, 2.5])


def normal_mean(prior, **options):
    return bf.fit(f"mu ~ {prior}\ny ~ Normal(mu, 1)", {"y": Y}, seed=1, **options)


def test_the_shift_and_the_power_scaling():
    fit = normal_mean("Normal(0, 0.5)")
    found = fit.sensitivity().loc["mu"]
    assert found["shift"] == approx((1 - 2) / 0.5)
    tree = fit.posterior.idata.copy()
    mu = tree.posterior["mu"]
    tree["log_prior"] = xr.Dataset({"mu": mu.copy(data=stats.norm.logpdf(mu, 0, 0.5))})
    tree["log_likelihood"] = xr.Dataset(
        {"y": mu.copy(data=sum(stats.norm.logpdf(y, mu) for y in Y))}
    )
    for group in ("prior", "likelihood"):
        assert found[group] == approx(float(az.psense(tree, group=group)["mu"]), rel=1e-4)
    assert "conflict" in found.verdict


@pytest.mark.parametrize("prior", ["Normal(0, 100)", "Flat()"])
def test_a_wide_prior_hardly_matters(prior):
    assert normal_mean(prior).sensitivity().verdict["mu"] == "the prior hardly matters"


def test_it_uses_the_answers_that_there_are():
    found = normal_mean("Normal(0, 0.5)", methods="mle,map").sensitivity().loc["mu"]
    assert np.isnan(found.prior)
    assert found.verdict == "the prior moves the estimate"
    with pytest.raises(bf.NotComputedError, match="needs the MLE and the MAP"):
        normal_mean("Normal(0, 0.5)", methods="mle").sensitivity()


def test_without_an_mle_the_prior_decides():
    data = {"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]}
    fit = bf.fit("y ~ x", data, family="bernoulli", methods="mle,map")
    assert fit.sensitivity().verdict["x"].startswith("the prior decides")
