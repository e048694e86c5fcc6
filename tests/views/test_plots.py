"""Each plot draws the right numbers, for any names and any subset of the answers."""

import io
import sys
from dataclasses import replace
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from scipy import stats

import bayesfit as bf
from bayesfit.findings import Finding
from bayesfit.views.plots import KINDS

MODELS = Path(__file__).parents[2] / "models"
GALTON = pd.read_csv(MODELS / "galton.csv")
X = "$x^$"

pytestmark = pytest.mark.filterwarnings("error")


def drawn(figure, name, panel=0):
    (line,) = [line for line in figure.axes[panel].lines if line.get_label() == name]
    return line.get_xydata().T


def texts(figure):
    """Rendering is what fails on a name that is read as mathematics."""
    figure.savefig(io.BytesIO(), format="png", dpi=20)
    return " ".join(text.get_text() for text in figure.findobj(Text))


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, site = rng.normal(size=60), np.repeat(np.arange(6), 10)
    return {
        X: x,
        "g": np.tile(["_a", "키$^$"], 30),
        "site": [f"${i}^$" for i in site],
        "y": x + site + rng.normal(size=60),
        "count": rng.poisson(np.exp(1 + x / 2)),
        "label": np.array(["lo", "mid", X])[np.digitize(x + rng.logistic(size=60), [-1, 1])],
        "seen": rng.random(60) < 0.7,
        "time": rng.exponential(np.exp(x)),
    }


@pytest.fixture(scope="module")
def mixed(data):
    return bf.fit(f"y ~ `{X}` + g + (1 | site)", data, seed=1)


@pytest.fixture(scope="module")
def coin():
    return bf.fit(MODELS / "coin.toml", seed=1, sampler="nuts")


@pytest.fixture(scope="module")
def heights():
    return bf.fit(MODELS / "height.toml", methods="mle", seed=1)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in ("energy", "convergence")])
def test_each_kind_draws_hostile_names_and_leaves_no_trace(mixed, kind):
    settings = dict(dict.items(mpl.rcParams))
    figure = mixed.plot(kind)
    assert any(axes.has_data() for axes in figure.axes)
    assert "Warning" not in texts(figure)
    assert dict(dict.items(mpl.rcParams)) == settings
    assert "matplotlib.pyplot" not in sys.modules or figure.canvas.manager is None


def test_the_comparison_draws_the_conjugate_curves(coin):
    figure = coin.plot("compare", "p")
    p, height = drawn(figure, "likelihood")
    assert height == pytest.approx((p / 0.3) ** 30 * ((1 - p) / 0.7) ** 70, abs=0.002)
    p, height = drawn(figure, "prior")
    assert height / height.max() == pytest.approx(stats.beta.pdf(p, 2, 2) / 1.5, abs=0.001)
    p, height = drawn(figure, "posterior")
    exact = stats.beta(32, 72)
    assert height == pytest.approx(exact.pdf(p) / exact.pdf(31 / 102), abs=0.12)
    assert drawn(figure, "MLE")[0] == pytest.approx([0.3])
    assert drawn(figure, "MAP")[0] == pytest.approx([31 / 102])
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_without_draws_the_posterior_is_profiled():
    figure = bf.fit(MODELS / "four_flips.toml", methods="map").plot()
    p, height = drawn(figure, "posterior, profiled")
    assert height == pytest.approx(
        stats.beta.pdf(p, 8, 6) / stats.beta.pdf(7 / 12, 8, 6), abs=0.005
    )


def test_a_choice_is_drawn_as_bars():
    bars = bf.fit(MODELS / "bag_of_coins.toml").plot().axes[0].containers
    found = {group.get_label(): list(group.datavalues) for group in bars}
    assert found["prior"] == pytest.approx([0.8, 0.2])
    assert found["likelihood"] == pytest.approx(np.array([0.0625, 0.0864]) / 0.1489)
    assert found["posterior"] == pytest.approx(np.array([0.05, 0.01728]) / 0.06728)


def test_energy_needs_nuts(coin, mixed):
    assert "BFMI" in texts(coin.plot("energy"))
    with pytest.raises(bf.NotComputedError, match='sampler="nuts"'):
        mixed.plot("energy")


def test_many_parameters_become_a_forest():
    y = np.random.default_rng(0).normal(size=30)
    fit = bf.fit("b[30] ~ Normal(0, 1)\ny ~ Normal(b, 1)", {"y": y}, methods=("mle", "map"))
    assert drawn(fit.plot(), "MAP")[0] == pytest.approx(y / 2, abs=1e-5)


def test_the_curve_is_least_squares_in_each_panel():
    figure = bf.fit("height ~ father * sex", GALTON, methods="mle").plot("curve", "father")
    for panel, (_, rows) in enumerate(GALTON.groupby("sex")):
        x, y = drawn(figure, "MLE", panel)
        assert y == pytest.approx(np.polyval(np.polyfit(rows["father"], rows["height"], 1), x))


def test_points_are_moved_to_the_level_that_the_line_is_for():
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 90)
    deck = np.array(list("abcde") * 18)
    y = x + 10 * pd.factorize(deck)[0] + rng.normal(0, 0.1, 90)
    figure = bf.fit("y ~ x + deck", {"x": x, "deck": deck, "y": y}, methods="mle").plot(
        "curve", "x"
    )
    at, points = drawn(figure, "data, adjusted")
    assert np.std(points - np.interp(at, *drawn(figure, "MLE"))) == pytest.approx(0.1, rel=0.2)


def test_a_binomial_curve_is_of_shares():
    counts = {"g": ["a", "b"], "s": [3, 30], "f": [9, 10]}
    figure = bf.fit("cbind(s, f) ~ g", counts, family="binomial", methods="mle").plot("curve")
    assert drawn(figure, "MLE")[1] == pytest.approx([0.25, 0.75])
    assert drawn(figure, "data")[1] == pytest.approx([0.25, 0.75])


def test_class_densities_are_the_fitted_normals_times_their_shares(heights):
    men = GALTON.query("sex == 'M'")["height"]
    x, density = drawn(heights.plot("classes"), "sex = M")
    exact = stats.norm.pdf(x, men.mean(), men.std(ddof=0)) * len(men) / len(GALTON)
    assert density == pytest.approx(exact, abs=0.04 * exact.max())


def test_normal_residuals_are_the_standardized_values(heights):
    scores = GALTON.groupby("sex")["height"].transform(stats.zscore)
    points = heights.plot("residuals").axes[1].lines[0].get_ydata()
    assert points == pytest.approx(np.sort(scores), abs=1e-4)


def test_convergence_follows_the_conjugate_mode():
    fit = bf.fit("m ~ Normal(0, 1)\ny ~ Normal(m, 1)", {"y": [2.0] * 40}, methods=("mle", "map"))
    rows, mode = drawn(fit.plot("convergence"), "MAP")
    assert len(rows) > 5
    assert mode == pytest.approx(2 * rows / (rows + 1))


def test_convergence_keeps_subsets_that_miss_a_group():
    groups, noise = np.repeat(np.arange(40), 4), np.random.default_rng(0).normal(size=200)
    data = {"g": groups, "y": noise[groups] + noise[40:]}
    fit = bf.fit("y ~ 1 + (1 | g)", data, methods="mle", seed=1)
    rows, estimates = drawn(fit.plot("convergence", "Intercept"), "MLE")
    assert (len(rows), rows[0]) == (8, 40)
    assert estimates[-1] == pytest.approx(data["y"].mean())  # the groups are balanced


@pytest.mark.parametrize(
    ("response", "family", "sign"),
    [
        ("count", "poisson", "square-root scale"),
        ("seen", "bernoulli", "predicted P(seen = "),
        ("label", "categorical", "predicted P(label = mid)"),
        ("censored(time, seen)", "exponential", "Kaplan-Meier"),
    ],
)
def test_the_predictive_check_suits_the_response(data, response, family, sign):
    fit = bf.fit(f"{response} ~ `{X}`", data, family=family, methods="posterior", ess=100, seed=1)
    assert sign in texts(fit.plot("posterior_predictive"))


def test_weights_count_as_repeats_in_a_check():
    fit = bf.fit("y ~ 1", {"y": [0, 1, 2], "w": [5, 9, 2]}, family="poisson", weights="w", seed=1)
    marks = fit.plot("posterior_predictive").axes[0].collections[-1].get_offsets()
    assert marks.tolist() == [[0, 5], [1, 9], [2, 2]]


def test_findings_that_are_no_alarm_are_a_note():
    fit = bf.fit("mu ~ Normal(0, 1)\ny ~ Normal(mu, 2)", {"y": [19, 22, None]}, methods="mle")
    assert "Note: rows dropped (y); prior conflict (mu)" in texts(fit.plot())


def test_missing_and_doubtful_answers_are_marked(coin):
    x = np.arange(8.0)
    separated = bf.fit("y ~ x", {"x": x, "y": x > 3.5}, family="bernoulli", methods="mle")
    assert "MLE: infinite" in texts(separated.plot())
    assert "Warning: MLE infinite" in texts(separated.plot("forest"))
    exact = bf.fit("y ~ 1", {"y": [1.0]}, methods="mle")
    assert "no maximum" in texts(exact.plot())
    doubted = replace(coin, findings=(Finding("not_converged", "posterior", ("p",), "Stopped."),))
    assert "Warning: posterior not converged" in texts(doubted.plot("posterior_predictive"))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (["trase"], {}, "did you mean `trace`"),
        (["trace"], {}, "has no posterior"),
        (["compare", "sgima"], {}, "did you mean `sigma`"),
        (["compare"], {"colour": "red"}, "colour"),
        (["effects"], {}, "no group effects"),
        (["curve", "father"], {}, "not a predictor"),
    ],
)
def test_a_plot_that_does_not_apply_says_why(heights, arguments, options, message):
    with pytest.raises(bf.BayesfitError, match=message):
        heights.plot(*arguments, **options)
