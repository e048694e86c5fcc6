"""PyMC's and ArviZ's own functions, on a fit of every family and kind of term."""

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from scipy import special

import bayesfit as bf
from bayesfit.language.families import FAMILIES

ROWS = 40
_rng = np.random.default_rng(6)
D = pd.DataFrame({"x": _rng.normal(size=ROWS), "g": np.arange(ROWS) % 5, "f": ["a", "b"] * 20})
ETA = 0.5 + D.x + 0.3 * (D.g - 2)
D = D.assign(
    y=_rng.normal(ETA),
    time=np.exp(ETA) * _rng.gamma(4, 0.25, ROWS),
    count=_rng.poisson(np.exp(ETA)),
    hits=_rng.binomial(6, special.expit(ETA)),
    yes=_rng.logistic(ETA) > 0,
    share=special.expit(_rng.normal(ETA)),
    rank=np.digitize(_rng.logistic(ETA), [-0.5, 1]),
    seen=np.arange(ROWS) % 4 > 0,
    n=np.arange(ROWS) % 3 + 1,
)
CASES = [
    ("y ~ x + (x | g)", "gaussian", {"precision": "n"}),
    ("y ~ poly(x, 2) + C(f, Sum)", "student_t", {}),
    ("time ~ bs(x, df=4)", "lognormal", {}),
    ("yes ~ x + (1 | g)", "bernoulli", {"link": "probit"}),
    ("cbind(hits, 6 - hits) ~ x * f", "binomial", {}),
    ("cbind(hits, 6 - hits) ~ scale(x)", "beta_binomial", {}),
    ("count ~ x + offset(log(n)) + (1 | g/f)", "poisson", {}),
    ("count ~ x", "negative_binomial", {"weights": "n"}),
    ("count ~ x", "zero_inflated_poisson", {}),
    ("count ~ x", "zero_inflated_negative_binomial", {}),
    ("time ~ x + (x || g)", "gamma", {}),
    ("censored(time, seen) ~ x", "exponential", {}),
    ("censored(time, seen) ~ x", "weibull", {"weights": "n"}),
    ("share ~ x", "beta", {}),
    ("rank ~ x", "categorical", {}),
    ("rank ~ x", "ordinal", {}),
    ("b ~ Choice([0.8, 1, 1.2])\ns ~ HalfNormal(2)\ny ~ Normal(b * x, s)", None, {}),
]


def test_the_cases_cover_the_families():
    assert {family for _, family, _ in CASES} >= set(FAMILIES)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("formula", "family", "options"), CASES)
def test_pymc_and_arviz_take_a_fit(formula, family, options):
    fit = bf.fit(formula, D, family=family, methods="posterior", seed=1, ess=50, **options)
    ours = fit.to_arviz(draws=10)
    given = fit.posterior.idata.copy()
    given["posterior"] = ours["posterior"]
    quiet = {"progressbar": False}
    with pytensor.config.change_flags(mode="FAST_COMPILE"), fit.to_pymc() as model:
        (name,) = (variable.name for variable in model.observed_RVs)
        theirs = pm.compute_log_likelihood(given, extend_inferencedata=False, **quiet)
        reported = [variable.name for variable in model.deterministics]
        again = pm.sample_posterior_predictive(
            given, var_names=[name, *reported], random_seed=1, **quiet
        )["posterior_predictive"]
        own = pm.sample(
            1, tune=1, chains=1, step=pm.Metropolis(), compute_convergence_checks=False, **quiet
        )
    assert_allclose(theirs[name], ours["log_likelihood"][name], rtol=1e-6, atol=1e-8)
    for each in set(reported) & set(ours["posterior"].data_vars):
        assert_allclose(again[each], ours["posterior"][each], rtol=1e-6, atol=1e-8)
    assert again[name].shape == ours["posterior_predictive"][name].shape
    assert all(np.isfinite(own["posterior"][v.name]).all() for v in model.free_RVs)
    assert {"log_prior", "prior"} <= set(ours.children)
    assert np.isfinite(az.loo(ours).elpd)
    az.plot_ppc_dist(ours, num_samples=2, kind="ecdf")
    plt.close("all")


def test_pymcs_predictions_rest_on_the_posterior():
    fit = bf.fit("y ~ x", D, seed=1)
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        thinned = fit.posterior.idata.isel(draw=slice(100), missing_dims="ignore")
        drawn = pm.sample_posterior_predictive(
            thinned, model=fit.to_pymc(), random_seed=1, progressbar=False
        )
    means = drawn["posterior_predictive"]["y"].mean(("chain", "draw"))
    assert np.polyfit(D.x, means, 1) == approx(np.polyfit(D.x, D.y, 1), abs=0.05)
