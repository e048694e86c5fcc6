"""Exact zeros, prior paths and learned scales, against scikit-learn and algebra."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import optimize, stats
from sklearn.linear_model import Lasso, LogisticRegression

import bayesfit as bf

pytestmark = pytest.mark.filterwarnings("ignore:'C' was deprecated")


def simulated(rows, columns, seed=0):
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(rows, columns))
    eta = 0.5 + X[:, :3] @ [2.0, -1.5, 1.0]
    won = 1 * (eta + generator.logistic(size=rows) > 0)
    return {"X": X, "y": eta + generator.normal(size=rows), "won": won}


def lasso(data, scale):
    found = Lasso(1 / (len(data["y"]) * scale), tol=1e-12, max_iter=100_000)
    return found.fit(data["X"], data["y"]).coef_


def ridge(X, y, scales):
    X = X - X.mean(axis=0)
    return np.linalg.solve(X.T @ X + np.eye(X.shape[1]) / np.square(scales), X.T @ y)


def linear(prior, columns=5):
    return f"b[{columns}] ~ {prior}\nc ~ Flat()\ny ~ Normal(c + X @ b, 1)"


def assert_same_zeros(fit, expected):
    table = fit.map.table[: len(expected)]
    assert 0 < (expected == 0).sum() < len(expected)
    assert list(table.estimate == 0) == list(expected == 0)
    assert table.estimate.to_numpy() == approx(expected, abs=1e-5)
    (kink,) = [finding for finding in fit.findings if finding.code == "kink"]
    assert kink.parameters == tuple(table.index[expected == 0])


@pytest.mark.parametrize(("rows", "columns"), [(100, 10), (30, 80)])
def test_a_lasso_has_exact_zeros_without_standard_errors(rows, columns):
    data = simulated(rows, columns)
    fit, expected = (
        bf.fit(linear("Laplace(0, 0.1)", columns), data, methods="map"),
        lasso(data, 0.1),
    )
    assert_same_zeros(fit, expected)
    assert list(fit.map.table.se[:columns].isna()) == list(expected == 0)


@pytest.mark.parametrize(("rows", "columns"), [(100, 10), (30, 80)])
def test_an_l1_logistic_regression_has_exact_zeros_without_standard_errors(rows, columns):
    data = simulated(rows, columns)
    spec = f"b[{columns}] ~ Laplace(0, 0.4)\nc ~ Flat()\nwon ~ Bernoulli(logit_p=c + X @ b)"
    theirs = LogisticRegression(C=0.4, l1_ratio=1, solver="saga", tol=1e-11, max_iter=100_000)
    fit, expected = bf.fit(spec, data, methods="map"), theirs.fit(data["X"], data["won"]).coef_[0]
    assert_same_zeros(fit, expected)
    assert list(fit.map.table.se[:columns].isna()) == list(expected == 0)


def test_a_lasso_with_thousands_of_uncentred_columns_has_scikit_learns_support():
    data = simulated(100, 3_000)
    data["X"] += 50
    fit = bf.fit(linear("Laplace(0, 0.05)", 3_000), data, methods="map")
    assert_same_zeros(fit, lasso(data, 0.05))


@pytest.mark.parametrize(("rows", "columns"), [(60, 8), (25, 40)])
def test_a_prior_scale_is_learned_by_marginal_likelihood(rows, columns):
    data = simulated(rows, columns)
    X, y = data["X"], data["y"]
    spec = f"tau ~ HalfNormal(1)\nb[{columns}] ~ Normal(0, tau)\ny ~ Normal(X @ b, 1)"
    fit = bf.fit(spec, data, methods="mle")

    def evidence(tau):
        return stats.multivariate_normal(cov=np.eye(rows) + tau**2 * X @ X.T).logpdf(y)

    tau = optimize.minimize_scalar(lambda t: -evidence(t), bracket=(0.2, 0.5), tol=1e-10).x
    assert fit.mle.table.estimate["tau"] == approx(tau, rel=1e-5)
    assert fit.mle.loglik == approx(evidence(tau))
    shrunk = np.linalg.solve(X.T @ X + np.eye(columns) / tau**2, X.T @ y)
    assert fit.mle.effects.estimate.to_numpy() == approx(shrunk, abs=1e-5)
    with pytest.raises(bf.SpecError, match="scale is learned"):
        fit.prior_path("b")


def test_a_ridge_path_runs_from_the_centre_to_the_mle():
    data = simulated(60, 5)
    fit = bf.fit(linear("Normal(0, 2)"), data, methods=("mle", "map"))
    path = fit.prior_path("b")
    for scale, row in path.table.iterrows():
        assert row.to_numpy() == approx(ridge(data["X"], data["y"], scale), abs=1e-6)
    assert path.table.iloc[0].abs().max() < 0.05
    assert path.table.iloc[-1].to_numpy() == approx(ridge(data["X"], data["y"], np.inf), abs=1e-3)
    labels = [text.get_text() for text in path.plot().legends[0].get_texts()]
    assert {"b[0]", "b[4]", "MLE"} <= set(labels)
    assert path._repr_png_().startswith(b"\x89PNG")


def test_a_lasso_path_has_scikit_learns_zeros_at_each_scale():
    data = simulated(30, 50)
    fit = bf.fit(linear("Laplace(0, 1)", 50), data, methods="map")
    table = fit.prior_path("b", [0.5, 0.001, 0.05, 0.1]).table
    assert list(table.index) == [0.001, 0.05, 0.1, 0.5]
    for scale, row in table.iterrows():
        assert row.to_numpy() == approx(lasso(data, scale), rel=1e-4, abs=0)


def test_a_formulas_path_takes_a_row_a_term_or_every_slope():
    data = simulated(60, 3)
    whitening = pd.DataFrame({"x": data["X"][:, 0], "g": list("abc") * 20, "y": data["y"]})
    priors = {"Intercept": "Flat()", "x": "Normal(0, 1)", "g": "Normal(0, 3)"}
    model = 'eta = linear("x + g", prefix=False)\ny ~ Normal(eta, 1)'
    fit = bf.fit(model, whitening, priors=priors, methods="map")
    X = np.column_stack([whitening.x, whitening.g == "b", whitening.g == "c"])
    every, term = fit.prior_path("eta", [0.1]).table, fit.prior_path("g", [0.1]).table
    assert (every.index.name, term.index.name) == ("multiple", "scale")
    assert every.iloc[0].to_numpy() == approx(ridge(X, whitening.y, [0.1, 0.3, 0.3]), abs=1e-6)
    assert term.iloc[0].to_numpy() == approx(ridge(X, whitening.y, [1, 0.1, 0.1])[1:], abs=1e-6)
    defaults = bf.fit("y ~ x + g", whitening, methods=("mle", "map")).prior_path("x", [1e-5, 1e3])
    assert list(defaults.table.x) == approx([0, ridge(X, whitening.y, np.inf)[0]], abs=1e-2)


@pytest.mark.parametrize(
    ("name", "scales", "message"),
    [
        ("B", None, "did you mean `b`"),
        ("c", None, "Normal or Laplace"),
        ("b", [1, 0], "above 0"),
        ("b", "wide", "above 0"),
    ],
)
def test_a_path_that_cannot_be_followed_is_refused(name, scales, message):
    fit = bf.fit(linear("Normal(0, 2)"), simulated(60, 5), methods="map")
    with pytest.raises(bf.SpecError, match=message):
        fit.prior_path(name, scales)
