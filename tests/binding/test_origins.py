"""Shifting a predictor changes only what algebra says it must."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import optimize, stats

import bayesfit as bf

RNG = np.random.default_rng(4)
DATA = pd.DataFrame({"t": np.tile(np.arange(6.0), 12), "g": np.repeat(np.arange(12), 6)})
DATA["f"] = np.where(DATA.g % 3 == 0, "a", "b")
DATA["y"] = RNG.normal(size=12)[DATA.g] + RNG.normal(0.5, 0.4, 12)[DATA.g] * DATA.t
DATA["y"] += RNG.normal(0, 0.5, len(DATA))
DATA["yes"], DATA["rank"] = DATA.y > 1, np.digitize(DATA.y, [0, 2])


def shifted(by):
    return DATA.assign(t=DATA.t + by)


@pytest.mark.parametrize(
    ("formula", "family", "kept"),
    [
        ("y ~ t + I(t**2) + I(t**3)", "gaussian", ["I(t ** 3)", "sigma"]),
        ("y ~ (t + I(t * t)) * f", "gaussian", ["I(t * t)", "I(t * t):f[T.b]"]),
        ("y ~ t * C(g)", "gaussian", ["t", "t:C(g)[T.5]", "sigma"]),
        ("yes ~ t * f", "bernoulli", ["t", "t:f[T.b]"]),
        ("y ~ 0 + f + f:t", "gaussian", ["f[a]:t", "sigma"]),
        ("rank ~ t + f", "ordinal", ["t", "f[T.b]"]),
        ("y ~ t + (t | g)", "gaussian", ["t", "sd(t|g)", "sigma"]),
    ],
)
def test_an_origin_moves_no_estimate_error_or_prediction(formula, family, kept):
    def answers(by):
        fit = bf.fit(formula, shifted(by), family=family, methods="mle,map")
        rows = fit.compare().loc[kept, ["mle", "mle_se", "map", "map_se"]]
        new = shifted(by).iloc[[0, 9, 40]]
        return np.concatenate([rows, fit.predict(new, "mle"), fit.predict(new, "map")], axis=None)

    near = answers(0)
    assert np.isfinite(near).all()

    @settings(max_examples=2)
    @given(st.sampled_from([2015.0, 1e6 if family == "ordinal" else 1.7e9]))
    def check(by):
        assert answers(by) == approx(near, rel=2e-3, abs=1e-6)  # a mixed se is a difference

    check()


def test_powers_are_reported_in_the_users_own_columns():
    fit = bf.fit("y ~ t + I(t**2)", shifted(1e6), methods="mle")
    c, b, a = np.polyfit(DATA.t, DATA.y, 2)
    wanted = [a - 1e6 * b + 1e12 * c, b - 2e6 * c, c]
    assert fit.mle.table.estimate.iloc[:3].tolist() == approx(wanted, rel=1e-7)


@pytest.mark.parametrize("priors", [{}, {"sd(Intercept|g)": "HalfNormal(5000)"}])
def test_a_group_intercept_is_reported_at_zero(priors):
    columns, y = np.column_stack([np.ones(6), np.arange(6)]), DATA.y.to_numpy().reshape(12, 6)

    def depth(p):
        factor = columns @ [[p[2], 0], [p[3], p[4]]]
        covariance = factor @ factor.T + p[5] ** 2 * np.eye(6)
        return -stats.multivariate_normal(columns @ p[:2], covariance).logpdf(y).sum()

    p = optimize.minimize(depth, [0, 0.5, 1, 0, 0.4, 0.5]).x
    at_zero = np.array([[1, -2000], [0, 1]]) @ [[p[2], 0], [p[3], p[4]]]
    fit = bf.fit("y ~ t + (t | g)", shifted(2000), priors=priors, methods="mle")
    table, effects = fit.mle.table, fit.mle.effects.estimate
    sds = table.estimate[["sd(Intercept|g)", "sd(t|g)"]].to_numpy()
    assert sds == approx(np.linalg.norm(at_zero, axis=1), rel=1e-4)
    assert fit.findings == ()
    line = table.estimate.iloc[:2].to_numpy() + effects[["Intercept|g[0]", "t|g[0]"]].to_numpy()
    assert fit.predict()["mean"].iloc[0] == approx(line @ [1, 2000])


def test_the_profile_of_a_group_intercept_does_not_depend_on_how_it_is_held():
    held = {"sd(Intercept|g)": "HalfNormal(5)"}  # which makes that row a coordinate
    rows = ["sd(Intercept|g)", "cor(Intercept,t|g)"]
    centred, plain = (
        bf.fit("y ~ t + (t | g)", DATA, priors=priors, methods="mle").mle.profile(rows)
        for priors in ({}, held)
    )
    assert centred.to_numpy() == approx(plain.to_numpy(), abs=1e-3)


def test_powers_that_cannot_be_centred_are_refused_once_they_lose_their_digits():
    with pytest.raises(bf.DataError, match=r"lose their digits(.|\n)*poly\(t, 2\)"):
        bf.fit("y ~ t + I(t**2)", shifted(1.7e9), priors={"t": "Normal(0, 1)"})


def test_the_written_out_model_is_the_same_model():
    fit = bf.fit("y ~ t + (t | g)", shifted(2000), methods="map")
    again = bf.fit(str(fit.model), shifted(2000), methods="map")
    assert again.map.table.to_numpy() == approx(fit.map.table.to_numpy(), rel=1e-4)


@pytest.mark.parametrize("step", [1, 20])
def test_powers_that_a_spec_loses_to_rounding_get_no_value(step):
    spec = "b[3] ~ Flat()\ns ~ HalfNormal(3)\ny ~ Normal(b[0] + b[1]*t + b[2]*t**2, s)"
    fit = bf.fit(spec, {"t": 1.7e9 + step * np.arange(72), "y": DATA.y}, methods="mle")
    assert [finding.code for finding in fit.findings] == ["not_identified"]
    assert fit.mle.table.estimate.iloc[:3].isna().all()
