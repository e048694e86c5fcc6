"""The stated objective, and the scikit-learn settings, which are checked by running them."""

from xml.etree import ElementTree

import numpy as np
import pytest
from pytest import approx
from sklearn import linear_model

import bayesfit as bf

pytestmark = pytest.mark.filterwarnings("ignore:'C' was deprecated")

GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal(size=(80, 3))
ETA = 0.4 + X @ [1.0, -0.6, 0.02]
DATA = {
    "X": X,
    "x0": X[:, 0],
    "x1": X[:, 1],
    "x2": X[:, 2],
    "y": ETA + GENERATOR.normal(size=80),
    "won": 1 * (ETA + GENERATOR.logistic(size=80) > 0),
    "count": GENERATOR.poisson(np.exp(ETA)),
    "kind": (X + GENERATOR.gumbel(size=X.shape)).argmax(axis=1),
    "w": GENERATOR.integers(1, 4, 80),
    "site": np.arange(80) % 8,
}
LINE = "a ~ Normal(0, 0.1)\nb ~ Normal(1, 0.5)\nsigma ~ HalfNormal(2)\ny ~ Normal(a*x + b, sigma)"
SLOPES = ["b[0]", "b[1]", "b[2]"]


def regression(prior, likelihood, intercept="Flat()"):
    return f"c ~ {intercept}\nb[3] ~ {prior}\neta = c + X @ b\n{likelihood}"


def run(estimator, response, columns=X, weights=None, **values):
    found = getattr(linear_model, estimator.name)(**estimator.options(**values))
    precise = {"tol": 1e-11, "max_iter": 100_000}
    found.set_params(**{key: value for key, value in precise.items() if key in found.get_params()})
    return found.fit(columns, DATA[response], sample_weight=weights)


def test_a_normal_regression_is_squared_error_plus_a_penalty_in_sigma():
    text = str(bf.Model(LINE).explain())
    assert "Σ (y − (a·x + b))²" in text
    assert "squared error" in text
    assert "100·sigma²·a²" in text
    assert "4·sigma²·(b − 1)²" in text
    assert "(loss + penalties)/(2·sigma²) + n·log(sigma) + 0.125·sigma²" in text


@pytest.mark.parametrize(
    ("prior", "likelihood", "name"),
    [
        ("Normal(0, 0.2)", "y ~ Normal(eta, 1.5)", "Ridge"),
        ("Normal(tau=25)", "y ~ Normal(eta, tau=0.5)", "Ridge"),
        ("Laplace(0, 0.1)", "y ~ Normal(eta, 1.5)", "Lasso"),
        ("Normal(0, 0.3)", "won ~ Bernoulli(logit_p=eta)", "LogisticRegression"),
        ("Laplace(0, 0.3)", "won ~ Bernoulli(invlogit(eta))", "LogisticRegression"),
        ("Normal(0, 0.1)", "count ~ Poisson(exp(eta))", "PoissonRegressor"),
        ("Laplace(0, 0.2)", "y ~ Laplace(eta, 0.7)", "QuantileRegressor"),
    ],
)
def test_scikit_learn_gives_the_same_answers_with_the_stated_settings(prior, likelihood, name):
    model = bf.Model(regression(prior, likelihood))
    explanation, fit = model.explain(DATA), model.fit(DATA, methods=("mle", "map"))
    assert explanation.sklearn.name == name
    for estimator, point in ((explanation.sklearn, fit.map), (explanation.sklearn_mle, fit.mle)):
        theirs = run(estimator, likelihood.split()[0])
        assert point.table.estimate[SLOPES].to_numpy() == approx(theirs.coef_.ravel(), abs=1e-4)


@pytest.mark.parametrize("prior", ["Normal(0, 0.4)", "Laplace(0, 0.2)"])
def test_a_softmax_is_multinomial_logistic_regression(prior):
    model = bf.Model(f"W[3, 3] ~ {prior}\nc[3] ~ Flat()\nkind ~ Categorical(softmax(X @ W + c))")
    ours = model.fit(DATA, methods="map").map.table.estimate.to_numpy()[:9].reshape(3, 3)
    assert ours == approx(run(model.explain(DATA).sklearn, "kind").coef_.T, abs=1e-5)


def test_a_weighted_formula_with_unknown_sigma_takes_it_from_the_map():
    priors = dict.fromkeys(("x0", "x1", "x2"), "Laplace(0, 0.05)") | {"Intercept": "Flat()"}
    model = bf.Model("y ~ x0 + x1 + x2", priors=priors, weights="w")
    estimator, ours = model.explain(DATA).sklearn, model.fit(DATA, methods="map").map.table.estimate
    theirs = run(estimator, "y", weights=DATA["w"], sigma=ours["sigma"])
    assert ours[list(estimator.columns)].to_numpy() == approx(theirs.coef_, abs=1e-6)
    with pytest.raises(bf.SpecError, match="depends on `sigma`"):
        estimator.options()


def test_an_intercept_with_the_same_penalty_is_a_column_of_ones():
    model = bf.Model(regression("Normal(0, 0.2)", "y ~ Normal(eta, 1.5)", "Normal(0, 0.2)"))
    estimator = model.explain().sklearn
    assert estimator.columns == ("X", "a column of ones")
    theirs = run(estimator, "y", np.column_stack([X, np.ones(80)]))
    ours = model.fit(DATA, methods="map").map.table.estimate
    assert ours[[*SLOPES, "c"]].to_numpy() == approx(theirs.coef_, abs=1e-6)


@pytest.mark.parametrize(
    "spec",
    [
        regression("Normal(1, 1)", "y ~ Normal(eta, 1)"),
        regression("Normal(0, [1, 2, 3])", "y ~ Normal(eta, 1)"),
        regression("HalfNormal(1)", "y ~ Normal(eta, 1)"),
        regression("Ordered(Normal(0, 1))", "y ~ Normal(eta, 1)"),
        regression("StudentT(3, 0, 1)", "y ~ Normal(eta, 1)"),
        regression("Normal(0, 1)", "y ~ Normal(eta, 1)", "Normal(0, 10)"),
        regression("Normal(0, 1)", "y ~ Normal(eta, 1)", "Uniform(0, 1)"),
        regression("Normal(0, 1)", "y ~ Normal(eta, w)"),
        regression("Normal(0, 1)", "y ~ Normal(eta + x0, 1)"),
        regression("Normal(0, 1)", "y ~ Normal(eta + X @ b, 1)"),
        regression("Normal(0, 1)", "y ~ Normal(eta, exp(c))"),
        regression("Normal(0, 1)", "y ~ Normal(eta, 1)\nwon ~ Bernoulli(logit_p=eta)"),
        regression("Normal(0, tau)", "y ~ Normal(eta, 1)\ntau ~ HalfNormal(1)"),
        regression("Normal(0, 1)", "won ~ Bernoulli(invprobit(eta))"),
        regression("Normal(0, 1)", "won ~ Binomial(w, logit_p=eta)"),
        regression("Laplace(0, 1)", "count ~ Poisson(exp(eta))"),
        "W[3, 2] ~ Normal(0, 1)\nwon ~ Categorical(logit_p=X @ W)",
        "a ~ Normal(0, 1)\nb ~ Normal(0, 2)\ny ~ Normal(a*x0 + b*x1, 1)",
    ],
)
@pytest.mark.parametrize("data", [None, DATA], ids=["alone", "with data"])
def test_no_setting_is_stated_where_none_gives_the_same_answer(spec, data):
    explanation = bf.Model(spec).explain(data)
    assert explanation.sklearn is None
    assert "scikit-learn has no equivalent" in str(explanation)


def test_other_distributions_are_shown_as_negative_log_densities():
    explanation = bf.Model("k ~ Gamma(2, beta=1)\nt ~ Weibull(k, 3)").explain()
    assert str(explanation.losses[0]) == "−Σ log Weibull(t | k, 3)"
    assert str(explanation.penalties[0]) == "−log Gamma(k | 2, beta=1)"


@pytest.mark.parametrize(
    "lines",
    [
        "u[site] ~ Normal(0, tau)\ny ~ Normal(u[site], 1)",
        "u[site] ~ Normal(0, 1)\ny ~ Normal(tau * u[site], 1)",
        "u[3] ~ Normal(0, tau)\ny ~ Normal(X @ u, 1)",
    ],
)
@pytest.mark.parametrize("data", [None, DATA], ids=["alone", "with data"])
def test_group_effects_are_integrated_out_and_not_called_a_penalty(lines, data):
    explanation = bf.Model("tau ~ HalfNormal(1)\n" + lines).explain(data)
    assert [term.line.name for term in explanation.effects] == ["u"]
    assert [term.line.name for term in explanation.penalties] == ["tau"]


def test_expressions_keep_their_meaning():
    model = bf.Model("a ~ Flat()\ny ~ Normal(-(a - x) / (2*a) + (-a)**x**2 - (a + 1), 1)")
    assert "(−(a − x))/(2·a) + (−a)^(x²) − (a + 1)" in str(model.explain())


def test_a_page_has_mathematics_and_keeps_names_as_text():
    page = bf.Model(LINE.replace("*x", "*`<script>&`")).explain()._repr_html_()
    tree = ElementTree.fromstring(page)
    assert "<script>&" in [name.text for name in tree.iter("mi")]
    assert not list(tree.iter("script"))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("y ~ x", "give the data"),
        ("m ~ Normal(mean(y), 1)\ny ~ Normal(m, 1)", "give its data"),
        ("a ~ Normal(b, 1)\nb ~ Normal(a, 1)\ny ~ Normal(a, 1)", "defined by each other"),
        ("a ~ Normal(0, 0)\ny ~ Normal(a, 1)", "above 0"),
    ],
)
def test_what_cannot_be_explained_is_refused(spec, message):
    with pytest.raises(bf.BayesfitError, match=message):
        bf.Model(spec).explain()
