"""The printed comparison, the notebook view and the JSON."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rich.cells import cell_len

import bayesfit as bf
from bayesfit.findings import Finding
from bayesfit.results.choices import choice_tables
from bayesfit.views.export import fit_record, to_csv, to_json
from bayesfit.views.lettering import from_log, number

MODELS = Path(__file__).parents[2] / "models"
POINTS = ("mle", "map")


def words(fit):
    """The text with its wrapping undone, once it is seen to fit 80 columns."""
    text = str(fit)
    assert max(map(cell_len, text.split("\n"))) <= 80
    return " ".join(text.split())


def record(fit):
    return json.loads(to_json(fit_record(fit)), parse_constant=pytest.fail)


@pytest.fixture(scope="module")
def coin():
    return bf.fit(MODELS / "coin.toml", seed=1)


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (1000000.2531, 0.003, "1000000.2531"),
        (64.1102, 0.114, "64.11"),
        (1234.56, 0.0996, "1234.56"),
        (-0.0004, 0.5, "0.00"),
        (1.2341e-9, 2.1e-11, "1.234e-9"),
        (6.02214e23, 3e20, "6.0221e23"),
        (123456.7, 2500, "123457"),
        (0.75, np.nan, "0.75"),
        (-np.inf, 1, "-inf"),
    ],
)
def test_digits_follow_the_standard_error(value, error, text):
    assert number(value, error) == text


def test_a_likelihood_below_the_smallest_float_keeps_its_digits():
    assert from_log(2000 * np.log(0.5)) == "8.71e-603"


def test_the_table_holds_the_three_answers_and_their_facts(coin):
    text = words(coin)
    assert "heads ~ Binomial, 1 row" in text
    # 30/100 with se sqrt(0.3 * 0.7 / 100); the mode of Beta(32, 72) is 31/102.
    assert "p 0.300 ± 0.046 0.304 ± 0.046 0.3" in text
    assert f"95% intervals. MLE: {coin.mle.interval_method}" in text
    assert "log-likelihood -2.44, AIC 6.89" in text
    assert f"The chains agree ({coin.posterior.sampler}" in text


def test_the_priors_pull_is_counted_in_standard_errors():
    # (7/12 - 3/4) / sqrt(3/4 * 1/4 / 4) = -0.77
    text = words(bf.fit(MODELS / "four_flips.toml", methods=POINTS))
    assert "moved `p` down by 0.8 standard errors" in text
    assert "posterior" not in text


def test_a_choice_gets_bayes_rule_as_a_table():
    fit = bf.fit(MODELS / "bag_of_coins.toml")
    assert "0.5 0.8 0.0625 0.05 0.743 0.6 0.2 0.0864 0.01728 0.257" in words(fit)
    assert "<td>0.01728</td>" in fit._repr_html_()


def test_each_of_several_choices_gets_its_own_prior_even_without_a_map():
    spec = "a ~ Choice({1: 0.25, 2: 0.75})\nb ~ Choice({0: 0.1, 5: 0.9})\ny ~ Poisson(a + b)"
    tables = choice_tables(bf.fit(spec, {"y": [2]}, methods="mle"))
    assert tables["a"]["prior"].to_list() == pytest.approx([0.25, 0.75])
    assert tables["b"]["prior"].to_list() == pytest.approx([0.1, 0.9])
    assert np.exp(tables["b"]["log_likelihood"]).to_list() == pytest.approx(
        [2 * np.exp(-2), 18 * np.exp(-6)]
    )


@pytest.mark.parametrize(("centre", "spread"), [(1e6, 0.01), (3e-12, 1e-14), (-4e18, 1e15)])
def test_any_units_fit_the_page_and_keep_their_digits(centre, spread):
    y = centre + spread * np.random.default_rng(0).normal(size=12)
    fit = bf.fit("y ~ 1", {"y": y}, seed=1)
    tokens = words(fit).split("Intercept ")[1].removeprefix("MLE ").split()
    assert float(tokens[0]) == pytest.approx(y.mean(), abs=y.std() / 12**0.5 / 10)


def test_long_wide_and_hostile_names_stay_text():
    rng = np.random.default_rng(0)
    levels = ["a", "키" * 60, "b\x1b[2J\u202e<script>$x$"]
    data = {"y": ["no", "yes\x07"] * 30, "g": rng.choice(levels, 60)}
    fit = bf.fit("y ~ g", data, family="bernoulli", methods=POINTS)
    text = words(fit)
    assert text.isprintable()
    assert text.count("키") >= 60
    assert r"the success is `yes\x07`" in text
    assert "<script>" not in fit._repr_html_()
    assert "&lt;script&gt;" in fit._repr_html_()


def test_an_infinite_or_missing_answer_is_marked_everywhere():
    x = np.arange(8.0)
    separated = bf.fit("y ~ x", {"x": x, "y": x > 3.5}, family="bernoulli", methods=POINTS)
    assert "x +inf" in words(separated)
    assert "! infinite:" in words(separated)
    assert record(separated)["mle"]["table"]["x"]["estimate"] == "inf"
    assert record(separated)["mle"]["table"]["x"]["status"] == "infinite"
    flat = bf.fit("a ~ Flat()\nz ~ Flat()\ny ~ Normal(a + z, 1)", {"y": x}, methods="mle")
    assert "z not identified" in words(flat)
    assert '<td class="alarm">not identified' in flat._repr_html_()
    assert record(flat)["mle"]["table"]["z"]["estimate"] is None
    assert record(flat)["mle"]["table"]["z"]["status"] == "not_identified"


@pytest.mark.parametrize("method", ["mle", "posterior"])
def test_an_answer_that_did_not_converge_is_no_ordinary_number(coin, method):
    doubted = replace(coin, findings=(Finding("not_converged", method, ("p",), "Stopped."),))
    assert words(doubted).count("?)") == 2  # `profit` is computed from `p`
    assert ("CANNOT be trusted" in words(doubted)) == (method == "posterior")
    assert doubted._repr_html_().count('<td class="alarm">') == 2
    assert not record(doubted)[method]["converged"]
    assert record(doubted)[method]["table"]["profit"]["status"] == "not_converged"


def test_many_parameters_give_a_short_summary_that_keeps_the_scalars():
    rng = np.random.default_rng(0)
    spec = "b[80] ~ Normal(0, 1)\nsigma ~ HalfNormal(1)\ny ~ Normal(X @ b, sigma)"
    fit = bf.fit(spec, {"X": rng.normal(size=(200, 80)), "y": rng.normal(size=200)}, methods="map")
    assert len(str(fit).split("\n")) < 45
    assert "of 81 rows" in words(fit)
    assert "\nsigma " in str(fit)


def test_csv_text_cannot_become_a_formula_and_numbers_stay_numbers():
    frame = pd.DataFrame({"=a": ["=1+1", "@x", " -cmd", "-3.5", "ok"], "b": [-1.5, 2, 3, 4, 5]})
    lines = ["'=a,b", "'=1+1,-1.5", "'@x,2.0", "' -cmd,3.0", "-3.5,4.0", "ok,5.0"]
    assert to_csv(frame).splitlines() == lines


def test_printing_imports_nothing_heavy():
    code = (
        "import sys, bayesfit as bf\n"
        f"fit = bf.fit({str(MODELS / 'coin.toml')!r})\n"
        "before = set(sys.modules)\n"
        "str(fit), fit._repr_html_()\n"
        "print(sorted({name.split('.')[0] for name in set(sys.modules) - before}))\n"
        "print('matplotlib.figure' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["['bayesfit']", "False"]
