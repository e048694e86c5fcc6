"""Latent variables under fixed priors, signed scales, and the effects of groups not yet seen."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import integrate, special, stats

import bayesfit as bf

_random = np.random.default_rng(8)
_truth = _random.normal(size=60)
NOISY = {"x": _random.normal(_truth, 0.7), "y": _random.normal(2 * _truth, 0.5)}
ERRORS = "b ~ Normal(0, 5)\nt[60] ~ Normal(0, 1)\nx ~ Normal(t, 0.7)\ny ~ Normal(b * t, 0.5)"


def test_a_true_value_for_each_row_is_integrated_out(tmp_path):
    fit = bf.fit(ERRORS, NOISY, methods="mle")
    b = fit.mle.table.estimate["b"]

    def loglik(b):
        law = stats.multivariate_normal(cov=[[1.49, b], [b, b**2 + 0.25]])
        return law.logpdf(np.column_stack(list(NOISY.values()))).sum()

    assert fit.mle.loglik == approx(loglik(b))
    assert loglik(b) > max(loglik(b - 1e-3), loglik(b + 1e-3))
    assert "Latent, and so integrated out of the MLE and the MAP: `t`" in str(fit)
    fit.save(tmp_path / "fit.nc")
    assert str(bf.load(tmp_path / "fit.nc")) == str(fit)


def test_the_option_overrides_the_rule():
    assert "t[0]" in bf.fit(ERRORS, NOISY, methods="map", latent=[]).map.table.index
    spec = "m ~ Normal(0, 9)\nu[g] ~ Normal(0, 2)\ny ~ Normal(m + u[g], 1)"
    data = {"g": list("abc"), "y": [1.0, 2, 6]}
    assert "u[a]" in bf.fit(spec, data, methods="map").map.table.index
    found = bf.fit(spec, data, methods="mle", latent="u").mle
    assert found.table.loc["m", ["estimate", "se"]].tolist() == approx([3, np.sqrt(5 / 3)])
    with pytest.raises(bf.SpecError, match="`y` is not a continuous parameter"):
        bf.fit(spec, data, latent=["y"])


@pytest.mark.parametrize(
    "effects",
    [
        "u[g] ~ Normal(0, tau)\ny ~ Normal(u[g], 1)",
        "u[g] ~ Normal(0, 2 * tau / 2)\ny ~ Normal(u[g], 1)",
    ],
)
def test_a_groups_sd_under_a_signed_prior_is_positive(effects):
    y = np.array([2.1, -3.0, 0.4, 4.2, -1.5])
    fit = bf.fit(f"tau ~ Cauchy(0, 5)\n{effects}", {"g": range(5), "y": y}, seed=1)
    tau = np.linspace(0, 200, 40_001)
    density = stats.cauchy.pdf(tau, 0, 5) * stats.norm.pdf(y[:, None], 0, np.hypot(1, tau)).prod(0)
    assert fit.posterior.draws("tau").min() > 0
    row = fit.posterior.table.loc["tau"]
    assert row["mean"] == approx(tau @ density / density.sum(), abs=4 * row.mcse_mean)


@pytest.mark.parametrize("family", ["poisson", "bernoulli"])
def test_an_unseen_group_has_the_average_mean(family):
    rng, g = np.random.default_rng(1), np.arange(300) // 10
    eta = rng.normal(0.8, 0.9, 30)[g]
    y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.logistic(eta) > 0
    fit = bf.fit("y ~ 1 + (1 | g)", {"y": y, "g": g}, family=family, seed=1, ess=100)
    inverse = np.exp if family == "poisson" else special.expit
    a, sd = fit.mle.table.estimate
    average = integrate.quad(lambda z: inverse(a + sd * z) * stats.norm.pdf(z), -9, 9)[0]
    new = pd.DataFrame({"g": [100, 200]})
    assert fit.predict(new)["mean"].tolist() == approx([average] * 2, rel=1e-4)
    assert fit.predict(groups="average")["mean"].tolist() == approx([average] * 300, rel=1e-4)
    assert fit.predict({"other": [1]}, groups="typical")["mean"].item() == approx(inverse(a))
    first, second = fit.predict(new, "posterior")["mean"]
    assert first == approx(second)
    assert first == approx(average, rel=0.1)


def test_an_unseen_group_averages_over_effects_that_are_not_normal():
    spec = "k ~ Gamma(2, 0.5)\np[g] ~ Beta(k, 4)\nhits ~ Binomial(9, p[g])"
    fit = bf.fit(spec, {"g": list("abcd"), "hits": [2, 5, 7, 4]}, methods="posterior", seed=1)
    k = fit.posterior.draws("k")
    found = fit.predict({"g": ["new"]}, "posterior")["mean"].item()
    assert found == approx(np.mean(9 * k / (k + 4)), rel=0.02)
