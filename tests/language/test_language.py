"""The model language: what it accepts, and how it refuses the rest."""

import dataclasses
import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy import special, stats

import bayesfit as bf
from bayesfit.backend.operations import OPERATIONS
from bayesfit.language.vocabulary import FUNCTIONS

DATA = {
    "x": [0.5, 1.0, 2.0, 3.5],
    "y": [1.2, 0.7, 2.9, 4.1],
    "g": ["b", "a", "b", "a"],
    "k": [0, 3, 1, 2],
}
PRIORS = "a ~ Normal(0, 1)\ns ~ HalfNormal(1)\n"


def test_an_error_shows_the_line_a_caret_and_a_suggestion():
    with pytest.raises(bf.SpecError) as caught:
        bf.fit(PRIORS + "y ~ Normal(a + hieght, s)", {"y": [1, 2], "height": [3, 4]})
    assert str(caught.value) == (
        "line 3: `hieght` is not a column or a declared parameter\n"
        "    y ~ Normal(a + hieght, s)\n"
        "                   ^^^^^^ did you mean `height`?"
    )


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("y ~ Nromal(a, s)", "did you mean `Normal`"),
        ("y ~ Normal(a, sd=s)", "did you mean `sigma`"),
        ("y ~ Normal(a & x, s)", "multiply comparisons"),
        ("y ~ Normal(a * (x, s)", "never closed"),
        ("y ~ Normal(a x, s)", "operator or a comma"),
        ("y ~ Normal(a, s, 1, 2)", "too many arguments"),
        ("y ~ Normal(a * __import__('os').getpid(), s)", r"found `\.getpid`"),
        ("y ~ Normal(a * eval('1'), s)", "`eval` is not a function"),
        ("y ~ Normal(a, s)\na ~ Flat()", "already declared on line 1"),
        ("m = m + a\ny ~ Normal(m, s)", "`m` is defined by itself"),
        ("yy ~ Normal(a * x, s)", "`yy` is not in the data.*\n.*\n.*did you mean `y`"),
        ("y ~ Normal(a, s)\nb ~ Normal(0, 1)", "`b`.*no observation depends on it"),
        ("y ~ Normal(a, s)\nx ~ HalfNormal(1)", "the data has a column `x`"),
        ("n ~ Poisson(3)\ny ~ Normal(a * n, s)", "Choice"),
        ("c ~ Choice({1: 0.5, 2: 0.2})\ny ~ Normal(a * c, s)", "sum to 1"),
        ("y ~ Normal(a * log(k), s)", "gives -inf in row 1 of `k`"),
        ("y ~ Normal(a * g, s)", "`g` is used as a number"),
        ("y ~ Poisson(exp(a) * s)", "`y` gives 1.2 in row 1.*whole number"),
        ("k ~ Gamma(exp(a), s)", "`k` gives 0 in row 1.*above 0"),
        ("k ~ Binomial(2, invlogit(a * s))", "`k` gives 3 in row 2"),
        ("y ~ Normal(a * s, x - 1)", "`x` gives -0.5 in row 1.*`sigma`"),
        ("b[2] ~ Flat()\ny ~ Normal(a + b[2], s)", "indices count from 0"),
        ("b[2] ~ Flat()\ny ~ Normal(a + b * x, s)", "do not match"),
        ("b[k] ~ Flat()\ny ~ Normal(a + b, s)", r"pick each row's own with \[k\]"),
        ("b[g] ~ Normal(a * x, 1)\ny ~ Normal(b[g], s)", "`x` varies within a level of `g`"),
        ("y ~ Normal(a * (g == 'c'), s)", "`g` never holds `c`"),
        ("y ~ Censored(SkewNormal(1, a, s), lower=0.7)", "cannot fit `Censored` of `SkewNormal`"),
        ("y ~ Gamma(exp(a) * s)", "`Gamma` cannot take these arguments"),
        ("k ~ Binomial(5, 2 + exp(a) * s)", "impossible under the model.*`k` in row 1"),
    ],
)
def test_refusals(last, message):
    with pytest.raises(bf.BayesfitError, match=message):
        bf.fit(PRIORS + last, DATA, methods="mle")


x = np.array(DATA["x"])
EXPRESSIONS = {
    "-x**2 + 2**-1 - 3/4*x": -(x**2) + 0.5 - 0.75 * x,
    "(x > 1) - (x <= 0.5) + (0.7 < x < 3)": np.array([-1, 1, 2, 1]),
    "exp(x) + log(x) + log10(x) + log1p(x) + sqrt(x)": np.exp(x)
    + np.log(x)
    + np.log10(x)
    + np.log1p(x)
    + np.sqrt(x),
    "abs(1 - x) + sin(pi * x) + cos(x) + arctan(x) + tanh(x)": abs(1 - x)
    + np.sin(np.pi * x)
    + np.cos(x)
    + np.arctan(x)
    + np.tanh(x),
    "relu(x - 1) + minimum(x, 1) + maximum(x, 2)": x + np.maximum(x, 2),
    "logit(x / 4) + invlogit(x)": special.logit(x / 4) + special.expit(x),
    "probit(x / 4) + invprobit(x)": special.ndtri(x / 4) + special.ndtr(x),
    "softmax(x) + x - mean(x) + sum(x)": special.softmax(x) + x - x.mean() + x.sum(),
    "where(x > 1, log(x - 1), 0)": np.array([0, 0, 0, np.log(2.5)]),
    "columns(x, 1) @ [2, 3] + [[1, 2], [3, 4]][1, 0]": 2 * x + 6,
    "(g == 'a') + [5, 6, 7, 8][k]": np.array([5, 9, 6, 8]),
}


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expressions_mean_what_they_do_in_numpy(expression):
    model = bf.Model(f"y ~ Normal(a + {expression}, 1)\na ~ Flat()")
    expected = stats.norm.logpdf(DATA["y"], 0.3 + EXPRESSIONS[expression]).sum()
    assert model.loglik(DATA, a=0.3) == approx(expected)


def test_every_function_is_implemented():
    assert set(FUNCTIONS) - set(OPERATIONS) == {"mean", "sum", "ordered"}


def test_any_name_can_be_a_column_or_a_parameter():
    spec = "lambda ~ Flat()\n`my y` ~ Normal(lambda * log(log) + C + 키 + Sepal.Length, 1)"
    data = {"my y": [1.0, 2], "log": [np.e, np.e], "C": [0, 1], "키": 0, "Sepal.Length": [0, 0]}
    assert bf.fit(spec, data, methods="mle").mle.table.estimate["lambda"] == approx(1)


def test_a_prior_may_use_the_response():
    fit = bf.fit("m ~ Normal(mean(y), 1)\ny ~ Normal(m, 1)", DATA, methods="map")
    assert fit.map.table.estimate["m"] == approx(np.mean(DATA["y"]))


def test_lines_that_share_no_column_keep_their_own_rows():
    data = pd.DataFrame({"u": [1, 2, 3, 4], "v": [10, 20, np.nan, np.nan]})
    fit = bf.fit("a ~ Flat()\nb ~ Flat()\nu ~ Normal(a, 1)\nv ~ Normal(b, 1)", data, methods="mle")
    assert fit.mle.table.estimate.to_dict() == approx({"a": 2.5, "b": 15})


def test_loglik_takes_levels_matrices_edges_and_formula_rows():
    by_level = bf.Model("m[g] ~ Flat()\ny ~ Normal(m[g], 2)")
    expected = stats.norm.logpdf(DATA["y"], [5, 1, 5, 1], 2).sum()
    assert (
        by_level.loglik(DATA, m={"b": 5, "a": 1})
        == by_level.loglik(DATA, m=[1, 5])
        == approx(expected)
    )
    joint = bf.Model(
        "S[2, 2] ~ Covariance(HalfNormal(1))\nY = columns(x, y)\nY ~ MvNormal([0, 0], S)"
    )
    matrix, points = [[4, 1.5], [1.5, 9]], np.column_stack([DATA["x"], DATA["y"]])
    assert joint.loglik(DATA, S=matrix) == approx(
        stats.multivariate_normal([0, 0], matrix).logpdf(points).sum()
    )
    assert bf.Model("p ~ Beta(2, 2)\nh ~ Binomial(4, p)").loglik({"h": 4}, p=1) == approx(0)
    line = bf.Model("y ~ x").loglik(DATA, Intercept=1, x=2, sigma=3)
    assert line == approx(stats.norm.logpdf(DATA["y"], 1 + 2 * x, 3).sum())
    with pytest.raises(bf.SpecError, match="give a value for `sigma`"):
        bf.Model("y ~ x").loglik(DATA, Intercept=1, x=2)
    with pytest.raises(bf.SpecError, match="does not allow"):
        bf.Model("y ~ x").loglik(DATA, Intercept=1, x=2, sigma=-1)


def test_a_model_is_immutable_and_pickles():
    model = bf.Model("y ~ x", family="gamma", priors={"x": "Normal(0, 1)"})
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.weights = "k"
    assert pickle.loads(pickle.dumps(model)) == model


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "mle"}, "did you mean `methods`"),
        ({"methods": ["mel"]}, "`mel` is not a method"),
        ({"methods": []}, "not a method"),
        ({"family": "poison"}, "did you mean `poisson`"),
        ({"link": "probit"}, "no `probit` link"),
        ({"level": 95}, "between 0 and 1"),
        ({"seed": -1}, "seed must be"),
        ({"sampler": "gibbs"}, "sampler must be"),
        ({"priors": {"xx": "Normal(0, 1)"}}, "no row or term `xx`"),
        ({"priors": {"x": "Normal(0, 1)\nz = 1"}}, "the prior for `x`"),
        ({"priors": {"x": 1}}, "must be text"),
        ({"start": {"sigam": 1}}, "did you mean `sigma`"),
        ({"start": {"sigma": 0}}, "edge of its range"),
        ({"weights": "w"}, "`w` is not a column"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(bf.BayesfitError, match=message):
        bf.fit("y ~ x", DATA, **options)


def test_an_answer_that_was_not_computed_says_how_to_get_it():
    with pytest.raises(bf.NotComputedError, match=r"methods=\('mle', 'posterior'\)"):
        _ = bf.fit("y ~ x", DATA, methods="mle").posterior


def test_spec_files(tmp_path):
    path = tmp_path / "m.toml"
    (tmp_path / "d.csv").write_text("y\n1\n3\n")
    path.write_text(
        'model = "m ~ Flat()\\ny ~ Normal(m, 1)"\ndata = "d.csv"\n[priors]\nm = "Normal(0, 1)"'
    )
    assert bf.fit(str(path), methods="map").map.table.estimate["m"] == approx(4 / 3)
    path.write_text('modle = "y ~ x"')
    with pytest.raises(bf.SpecError, match="did you mean `model`"):
        bf.Model(path)
    with pytest.raises(bf.SpecError, match="cannot read"):
        bf.Model("absent.toml")


WIDE = {
    "y": np.arange(3000.0),
    "id": [f"r{i}" for i in range(3000)],
    "g": [f"g{i % 50}" for i in range(3000)],
}


@pytest.mark.parametrize(
    "text",
    [
        "b[10**12] ~ Flat()\ny ~ Normal(b[0], 1)",
        "b[10**4, 10**4] ~ Flat()\ny ~ Normal(b[0, 0], 1)",
        "b[5000, 5000] ~ Covariance(HalfNormal(1))\ny ~ Normal(b[0, 0], 1)",
        "b[40] ~ Choice([0, 1])\ny ~ Normal(sum(b), 1)",
        "b ~ DiscreteUniform(0, 10**9)\ny ~ Normal(b, 1)",
        "a ~ Flat()\ny ~ Normal(" + "(" * 500 + "a" + ")" * 500 + ", 1)",
        "a ~ Flat()\ny ~ Normal(" + "-" * 5000 + "a, 1)",
        "a ~ Flat()\ny ~ Normal(" + "a*" * 5000 + "a, 1)",
        "a0 ~ Flat()\n"
        + "".join(f"a{i + 1} = a{i} + 1\n" for i in range(500))
        + "y ~ Normal(a500, 1)",
        "a ~ Flat()\ny ~ Normal(a, 1)\n#" + "x" * 300_000,
        "y ~ id * g",
        "y ~ " + "*".join(f"x{i}" for i in range(40)),
        "y ~ (a + b + c + d + e + f + g + h + i + j)**30",
    ],
    ids=range(13),
)
def test_input_past_a_limit_is_refused(text):
    with pytest.raises(bf.BayesfitError, match="limit"):
        bf.fit(text, WIDE)


def test_a_tower_of_powers_is_refused():
    with pytest.raises(bf.BayesfitError, match="gives inf"):
        bf.fit("a ~ Flat()\ny ~ Normal(a * 9**9**9, 1)", DATA)


def test_a_dirichlet_by_level_or_over_the_responses_levels():
    data = {"g": list("aabbbb"), "k": [0, 1, 0, 1, 1, 1]}
    each = bf.fit("p[g] ~ Dirichlet([1, 1])\nk ~ Categorical(p[g])", data, methods="mle").mle.table
    assert each.estimate[["p[a, 1]", "p[b, 1]"]].tolist() == approx([0.5, 0.75])
    over = bf.fit("p[g] ~ Dirichlet([1, 1])\ng ~ Categorical(p)", data, methods="mle").mle.table
    assert over.estimate.to_dict() == approx({"p[a]": 1 / 3, "p[b]": 2 / 3})
