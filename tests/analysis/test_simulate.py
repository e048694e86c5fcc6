"""Simulated data, against the distributions that it should follow."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import stats

import bayesfit as bf

LINE = bf.Model("a ~ Normal(5, 1)\nb ~ Normal(0, 2)\ns ~ HalfNormal(1)\ny ~ Normal(a + b*x, s)")
X = pd.DataFrame({"x": np.linspace(-1, 1, 2000), "g": ["u", "v"] * 1000})


def test_given_values_are_recovered():
    data = LINE.simulate(X, values={"a": 1, "b": 3, "s": 0.5}, seed=1)
    assert list(data.columns) == ["x", "y"]
    assert data.attrs["parameters"] == approx({"a": 1, "b": 3, "s": 0.5})
    assert np.polyfit(data.x, data.y, 1) == approx([3, 1], abs=0.06)
    assert data.equals(LINE.simulate(X, values={"a": 1, "b": 3, "s": 0.5}, seed=1))


def test_the_other_parameters_come_from_the_prior():
    data = LINE.simulate({"x": [0, 1]}, values={"s": 0.001}, draws=3000, seed=1)
    drawn = pd.DataFrame(data.attrs["parameters"])
    assert stats.kstest(drawn.b, stats.norm(0, 2).cdf).pvalue > 0.01
    assert data.draw[:4].tolist() == [0, 0, 1, 1]
    assert data.y[1::2].to_numpy() == approx(drawn.a + drawn.b, abs=0.01)


@pytest.mark.parametrize(
    ("law", "theirs"),
    [
        ("Weibull(a, 3)", stats.weibull_min(2, scale=3)),
        ("Truncated(Normal(a, 1), lower=2)", stats.halfnorm(2)),
        ("Truncated(Poisson(a), lower=1, upper=2)", stats.randint(1, 3)),
        ("Mixture([0.5, 0.5], [Uniform(0, a), Uniform(a, 4)])", stats.uniform(0, 4)),
        ("NegativeBinomial(6, a)", stats.nbinom(2, 0.25)),
    ],
)
def test_draws_follow_their_distribution(law, theirs):
    y = bf.Model(f"a ~ HalfFlat()\ny ~ {law}").simulate(rows=5000, values={"a": 2}, seed=1).y
    cuts = theirs.ppf([0.1, 0.5, 0.9])
    assert [(y <= cut).mean() for cut in cuts] == approx(theirs.cdf(cuts), abs=0.025)


def test_a_multivariate_response_fills_its_columns():
    spec = "c[2, 2] ~ Covariance(sd=HalfNormal(3))\nv = columns(p, q)\nv ~ MvNormal([0, 9], c)"
    data = bf.Model(spec).simulate(rows=8000, values={"c": [[4, 1], [1, 1]]}, seed=1)
    assert data[["p", "q"]].cov().to_numpy() == approx(np.array([[4, 1], [1, 1]]), rel=0.08)


@pytest.mark.parametrize(
    ("formula", "family", "values"),
    [
        ("log(y) ~ x + g", "gaussian", {"Intercept": 1, "x": 1, "g[T.v]": -1, "sigma": 0.5}),
        ("y ~ x", "poisson", {"Intercept": 1, "x": 0.5}),
        ("cbind(y, n - y) ~ x", "binomial", {"Intercept": -1, "x": 1}),
        ("censored(y, seen) ~ x", "weibull", {"Intercept": 1, "x": 1, "alpha": 2}),
        ('ordered(y, ["lo", "mid", "hi"]) ~ x', "ordinal", {"x": 1, "cutpoints": [-1, 1]}),
    ],
)
def test_a_formula_needs_no_response_and_its_data_fits(formula, family, values):
    model = bf.Model(formula, family=family)
    data = model.simulate(X.assign(n=10), values=values, seed=1)
    table = model.fit(data, methods="mle").mle.table
    assert ((table.estimate - pd.Series(data.attrs["parameters"])).abs() < 4 * table.se).all()


def test_group_effects_are_drawn_once_for_each_group():
    values = {"Intercept": 0, "sd(Intercept|g)": 2, "sigma": 0.001}
    data = bf.Model("y ~ (1 | g)").simulate({"g": np.arange(2000) // 2}, values=values, seed=1)
    assert data.y[::2].to_numpy() == approx(data.y[1::2].to_numpy(), abs=0.01)
    assert data.y.std() == approx(2, rel=0.08)


def test_default_priors_under_a_log_link_do_not_overflow():
    data = X[::20].assign(x=lambda d: d.x * 1e4 + 1e6, y=np.arange(100) % 7)
    drawn = bf.Model("y ~ x + g", family="poisson").simulate(data, draws=500, seed=1)
    assert 0 < drawn.y.max() < 1e15


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("m ~ Flat()\ny ~ Normal(m, 1)", {"rows": 3}, "give values= for `m`"),
        ("m ~ Normal(0, 1)\ny ~ Normal(m, 1)", {}, "pass rows="),
        ("m ~ Normal(0, 1)\ny ~ Poisson(m)", {"rows": 3, "values": {"m": -1}}, "leave their range"),
        ("y ~ x", {"data": X}, "default priors take their scale from `y`"),
        (LINE, {"data": X, "values": {"bb": 1}}, "did you mean `b`"),
        (LINE, {"data": X, "rows": 5}, "has 2,000 rows"),
    ],
)
def test_what_cannot_be_drawn_is_explained(model, options, message):
    with pytest.raises(bf.BayesfitError, match=message):
        bf.Model(model).simulate(**options)
