"""Large and symmetric models: their search, their findings, and the digits."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.linear_model import LogisticRegression

import bayesfit as bf
from bayesfit.optimize import first_order as large
from bayesfit.sampling.nuts import Nuts

pytestmark = pytest.mark.filterwarnings("ignore:'C' was deprecated")

ROOT = Path(__file__).parents[2]
LOGISTIC = "b[40] ~ Normal(0, 1)\nc ~ Flat()\ny ~ Bernoulli(logit_p=c + X @ b)"


@pytest.fixture
def all_large(monkeypatch):
    monkeypatch.setattr(large, "MOST_FOR_A_HESSIAN", 10)


def outcomes(rows):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(rows, 40)) + generator.normal(size=(rows, 1))
    return X, 1 * (X[:, 0] - X[:, 1] + generator.logistic(size=rows) > 0)


def unpenalized(X, y):
    return LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(X, y).coef_[0]


def findings(fit):
    return {finding.code: finding.parameters for finding in fit.findings}


def test_the_digits_softmax_reaches_scikit_learns_weights():
    model = bf.Model(ROOT / "models/digits_softmax.toml", priors={"c": "Flat()"})
    images = pd.read_parquet(model.data)
    theirs = LogisticRegression(**model.explain().sklearn.options(), solver="newton-cg", tol=1e-11)
    theirs.fit(np.stack(images.pixels) / 16, images.digit)
    fit = model.fit(methods="map")
    assert fit.map.table.estimate[:640].to_numpy() == approx(theirs.coef_.T.ravel(), abs=1e-4)
    assert fit.map.table.se.isna().all()
    assert findings(fit).keys() == {"no_covariance"}


def test_a_networks_map_is_where_backpropagation_finds_no_slope():
    fit = bf.fit(ROOT / "models/digits_network.toml", methods="map")
    images = pd.read_parquet(ROOT / "models/digits_train.parquet")
    W, a, V, c = np.split(fit.map.table.estimate.to_numpy(), [1024, 1040, 1200])
    X, W, V = np.stack(images.pixels) / 16, W.reshape(64, 16), V.reshape(16, 10)
    hidden = np.tanh(X @ W + a)
    odds = np.exp(hidden @ V + c)
    errors = np.eye(10)[images.digit] - odds / odds.sum(axis=1, keepdims=True)
    assert hidden.T @ errors == approx(V / 9, abs=0.02)
    assert X.T @ (errors @ V.T * (1 - hidden**2)) == approx(W / 9, abs=0.02)
    assert np.linalg.matrix_rank(W, tol=0.1) >= 9


def test_on_few_digits_the_mle_overfits_weight_decay_generalizes_and_l1_prunes():
    study = runpy.run_path(str(ROOT / "tests/benchmarks/learning.py"))["digit_study"](2)
    for kind in ("softmax", "network"):
        own = study[study.model == kind].set_index("split")
        mle, decayed, pruned = (own[own.fit == fit] for fit in ("MLE", "weight decay", "L1"))
        assert (mle["training accuracy"] == 1).all()
        assert (decayed["accuracy"] > mle["accuracy"]).all()
        assert (decayed["log loss"] < mle["log loss"]).all()
        assert (pruned["zeros"] > 0.5).all()
        assert (pruned["log loss"] < mle["log loss"]).all()


def test_a_very_long_posterior_is_announced_before_it_starts(monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Nuts, "run", interrupt)
    generator = np.random.default_rng(0)
    data = {"X": generator.normal(size=(10_000, 300)), "y": generator.integers(0, 10, 10_000)}
    spec = "W[300, 10] ~ Normal(0, 1)\ny ~ Categorical(logit_p=X @ W)"
    with pytest.raises(KeyboardInterrupt):
        bf.fit(spec, data, methods="posterior")
    assert "the posterior may take about" in capsys.readouterr().err


@pytest.mark.usefixtures("all_large")
class TestLargeSearch:
    def test_units_and_means_of_columns_do_not_matter(self):
        X, y = outcomes(600)
        units = np.logspace(-4, 4, 40)
        fit = bf.fit(LOGISTIC, {"X": (X + 1000) * units, "y": y}, methods="mle")
        assert fit.mle.table.estimate[:40].to_numpy() * units == approx(unpenalized(X, y), abs=1e-5)
        assert findings(fit).keys() == {"no_covariance"}

    def test_complete_separation_is_infinite_and_still_predicts(self):
        X, y = outcomes(50)
        fit = bf.fit(LOGISTIC, {"X": X, "y": y}, methods="mle")
        assert np.isinf(fit.mle.table.estimate).all()
        assert "infinite" in findings(fit)
        assert fit.predict({"X": X})["mean"].to_numpy() == approx(y, abs=1e-3)

    def test_only_a_level_with_no_counts_is_infinite(self):
        levels = np.repeat(np.arange(30), 10)
        counts = np.random.default_rng(0).poisson(3, 300) * (levels != 7)
        fit = bf.fit("y ~ C(g)", {"y": counts, "g": levels}, family="poisson", methods="mle")
        with np.errstate(divide="ignore"):
            logs = np.log(counts.reshape(30, 10).mean(axis=1))
        expected = [logs[0], *(logs[1:] - logs[0])]
        assert list(fit.mle.table.estimate) == approx(expected, abs=1e-4)
        assert findings(fit)["infinite"] == ("C(g)[T.7]",)

    def test_collinear_columns_have_no_value_and_the_rest_keep_theirs(self):
        X, y = outcomes(600)
        X[:, 0] = X[:, 1] + X[:, 2]
        fit = bf.fit(LOGISTIC, {"X": X, "y": y}, methods="mle")
        assert findings(fit)["not_identified"] == ("b[0]", "b[1]", "b[2]")
        expected = unpenalized(X[:, 1:], y)[2:]
        assert fit.mle.table.estimate[3:40].to_numpy() == approx(expected, abs=1e-5)

    def test_an_exact_fit_with_free_noise_is_unbounded(self):
        X, y = outcomes(20)
        spec = "b[40] ~ Normal(0, 1)\nsigma ~ HalfNormal(1)\ny ~ Normal(X @ b, sigma)"
        fit = bf.fit(spec, {"X": X, "y": y}, methods="mle")
        assert "unbounded" in findings(fit)
        assert fit.mle.table.estimate.isna().all()

    def test_group_effects_keep_their_spread(self, monkeypatch):
        X, _ = outcomes(600)
        generator, site = np.random.default_rng(1), np.arange(600) % 20
        y = X[:, 0] + generator.normal(size=20)[site] + generator.normal(size=600)
        data = pd.DataFrame(X + 3).add_prefix("x").assign(y=y, site=site)
        formula = f"y ~ {' + '.join(data.columns[:40])} + (1 | site)"
        first_order = bf.fit(formula, data, methods=("mle", "map")).compare()[["mle", "map"]]
        monkeypatch.undo()
        by_newton = bf.fit(formula, data, methods=("mle", "map")).compare()[["mle", "map"]]
        assert first_order.to_numpy() == approx(by_newton.to_numpy(), abs=1e-4)

    def test_a_search_that_is_cut_short_says_so(self, monkeypatch):
        monkeypatch.setattr(large, "_ROUNDS", (2,))
        X, y = outcomes(600)
        assert "not_converged" in findings(bf.fit(LOGISTIC, {"X": X, "y": y}, methods="map"))

    def test_a_long_design_with_uncorrelated_columns_reaches_the_same_peak(self):
        generator = np.random.default_rng(0)
        X = generator.normal(size=(20_000, 100))
        y, units = 1 * (X[:, 0] + generator.logistic(size=20_000) > 0), np.logspace(-2, 2, 100)
        fit = bf.fit(LOGISTIC.replace("40", "100"), {"X": (X + 5) * units, "y": y}, methods="mle")
        assert fit.mle.table.estimate[:100].to_numpy() * units == approx(
            unpenalized(X, y), abs=1e-5
        )
