"""Predictions for groups, seen and new, against the algebra of the Normal mixed model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pytest import approx

import bayesfit as bf

_random = np.random.default_rng(3)
_site = np.repeat(np.arange(30), 6)
_u, _level, _slope = _random.normal(size=(3, 30))
DATA = pd.DataFrame({"site": [f"s{i}" for i in _site], "u": _u[_site], "x": np.tile(range(6), 30)})
DATA["y"] = (2 * _u + 2 * _level)[_site] + _random.normal(size=180)
DATA["w"] = DATA.y + _slope[_site] * DATA.x
NEW = pd.DataFrame({"site": ["s0", "new", "new", "other"], "u": [_u[0], 1.5, 1.5, 1.5], "x": 2})
_PRIORS = "m ~ Normal(0, 9)\ng ~ Normal(0, 9)\ntau ~ HalfNormal(5)\nsigma ~ HalfNormal(5)\n"
SPELLINGS = [
    "y ~ u + (1 | site)",
    _PRIORS + "a[site] ~ Normal(m + g*u, tau)\ny ~ Normal(a[site], sigma)",
    _PRIORS + "z[site] ~ Normal(0, 1)\ny ~ Normal(m + g*u + tau*z[site], sigma)",
    _PRIORS + "z[site] ~ Normal(0, 1)\na[site] = m + g*u + tau*z[site]\ny ~ Normal(a[site], sigma)",
    _PRIORS + "z[site] ~ Normal(0, 1)\na = m + tau*z\ny ~ Normal(a[site] + g*u, sigma)",
]


@pytest.mark.parametrize("spec", SPELLINGS)
def test_every_spelling_matches_generalized_least_squares(spec):
    fit = bf.fit(spec, DATA, methods="mle")
    m, g, tau, sigma = fit.mle.table.estimate
    own = DATA.y[:6].mean() - m - g * _u[0]
    shrunk = m + g * _u[0] + own * tau**2 / (tau**2 + sigma**2 / 6)
    found = fit.predict(NEW)
    assert found["mean"].tolist() == approx([shrunk, *[m + 1.5 * g] * 3], rel=1e-6)
    design, row = np.column_stack([np.ones(30), _u]), np.array([1, 1.5])
    variance = (tau**2 + sigma**2 / 6) * row @ np.linalg.inv(design.T @ design) @ row + tau**2
    multiple = (found.upper[1] - found["mean"][1]) / np.sqrt(variance)
    assert 1.96 < multiple < 2.13  # from the Normal's to that of t with 28 degrees of freedom


def test_a_new_group_has_one_effect_whatever_the_other_rows():
    fit = bf.fit(SPELLINGS[1], DATA, seed=1, ess=200)
    found = fit.predict(NEW, "posterior", draws=2000)
    draws = found.iloc[:, 3:].to_numpy()
    assert_allclose(draws[1], draws[2])
    tau = fit.posterior.draws("tau")
    assert np.var(draws[1] - draws[3]) == approx(2 * np.mean(tau**2), rel=0.12)
    assert_allclose(fit.predict(NEW.iloc[[3]], "posterior", draws=2000), found.iloc[[3]])
    # Only a new group needs the group's own predictor.
    assert_allclose(fit.predict({"site": ["s0"]}, "posterior"), found.iloc[:1, :3])
    with pytest.raises(bf.DataError, match="no column `u`"):
        fit.predict({"site": ["new"]})


@pytest.mark.parametrize(
    "spec",
    [
        "w ~ x + (x | site)",
        """b[2] ~ Normal(0, 9)
cov[2, 2] ~ Covariance(sd=HalfNormal(5), eta=2)
v[site, 2] ~ MvNormal(b, cov)
sigma ~ HalfNormal(5)
w ~ Normal(v[site, 0] + v[site, 1] * x, sigma)""",
    ],
)
def test_new_slopes_keep_their_covariance(spec):
    fit = bf.fit(spec, DATA, methods="mle")
    a, b, c = fit.mle.table.estimate.iloc[2:5]
    variance = a + 4 * b + 4 * c if "cov" in spec else a**2 + 4 * a * b * c + 4 * b**2
    draws = fit.predict(NEW, draws=4000, seed=1).iloc[:, 3:].to_numpy()
    assert np.var(draws[1] - draws[3]) == approx(2 * variance, rel=0.08)


def test_a_new_effect_that_no_row_uses_adds_nothing():
    data = DATA.assign(late=DATA.x > 2)
    fit = bf.fit("w ~ x + (0 + C(late) || site)", data, methods="mle")
    both = fit.predict({"site": ["new", "new"], "x": [1, 4], "late": [False, True]})
    assert_allclose(fit.predict({"site": ["new"], "x": [1], "late": [False]}), both[:1])


def test_a_new_level_without_a_population_is_refused():
    fit = bf.fit("a[site] ~ Normal(0, 9)\ny ~ Normal(a[site], 1)", DATA, methods="mle")
    with pytest.raises(bf.DataError, match="`site` holds `new`"):
        fit.predict(NEW)


def test_a_term_with_a_shared_prior_predicts_as_a_group_does():
    spec = 'tau ~ HalfNormal(5)\nmu = linear("site - 1")\nmu["site"] ~ Normal(0, tau)\n'
    fit = bf.fit(spec + "y ~ Normal(mu, 1)", DATA, methods="mle")
    shrinkage = 1 / (1 + 1 / (6 * fit.mle.table.estimate["tau"] ** 2))
    assert fit.predict(NEW[:1])["mean"].item() == approx(shrinkage * DATA.y[:6].mean())
