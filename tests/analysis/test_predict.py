"""Predictions, against statsmodels and algebra."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from pytest import approx
from scipy import special, stats

import bayesfit as bf
from bayesfit.analysis import lines

_random = np.random.default_rng(5)
DATA = pd.DataFrame(
    {"x": _random.normal(size=60), "g": list("abc") * 20, "t": _random.uniform(1, 4, 60)}
)
DATA["y"] = 1 + 2 * DATA.x + (DATA.g == "b") + _random.normal(size=60)
DATA["count"] = _random.poisson(DATA.t * np.exp(0.5 * DATA.x))
DATA["yes"] = (_random.random(60) < special.expit(DATA.x)).astype(int)
DATA["time"] = np.exp(DATA.y / 4)
NEW = pd.DataFrame({"x": [-1.0, 0.3, 2.0], "g": list("cab"), "t": [1, 2, 9]}, index=list("uvw"))


def mle(spec, data=DATA, **options):
    return bf.fit(spec, data, methods="mle", **options)


@pytest.fixture(scope="module")
def line():
    return bf.fit("y ~ x + g", DATA, seed=1)


@pytest.mark.parametrize(("interval", "prefix"), [("mean", "mean"), ("observation", "obs")])
def test_least_squares_matches_statsmodels(line, interval, prefix):
    theirs = smf.ols("y ~ x + g", DATA).fit().get_prediction(NEW).summary_frame(alpha=0.1)
    ours = line.predict(NEW, interval=interval, level=0.9)
    assert list(ours.columns) == ["mean", "lower", "upper"]
    assert ours.index.equals(NEW.index)
    assert_allclose(ours, theirs[["mean", f"{prefix}_ci_lower", f"{prefix}_ci_upper"]], rtol=1e-6)


def test_poisson_with_an_offset_matches_statsmodels():
    model = smf.glm("count ~ x + g", DATA, family=sm.families.Poisson(), offset=np.log(DATA.t))
    theirs = model.fit().get_prediction(NEW, offset=np.log(NEW.t)).summary_frame()
    ours = mle("count ~ x + g + offset(log(t))", family="poisson").predict(NEW)
    assert_allclose(ours, theirs.drop(columns="mean_se"), rtol=1e-5)


@pytest.mark.parametrize("link", ["Logit", "Probit", "CLogLog"])
def test_probabilities_match_statsmodels(link):
    family = sm.families.Binomial(getattr(sm.families.links, link)())
    theirs = smf.glm("yes ~ x", DATA, family=family).fit(method="newton").get_prediction(NEW)
    ours = mle("yes ~ x", family="bernoulli", link=link.lower()).predict(NEW)
    assert_allclose(ours, theirs.summary_frame().drop(columns="mean_se"), rtol=1e-4)


def test_binomial_without_trials_predicts_the_probability():
    fit = mle("cbind(s, f) ~ 1", {"s": [3, 9], "f": [7, 11]}, family="binomial")
    assert fit.predict({"other": [0, 0]})["mean"].tolist() == approx([0.4, 0.4])
    assert fit.predict({"s": [0], "f": [50]})["mean"].item() == approx(20)


def test_classes_match_statsmodels():
    fit = mle("g ~ x", family="categorical")
    ours = fit.predict(NEW, interval="observation", draws=2)
    theirs = sm.MNLogit(DATA.g, sm.add_constant(DATA.x)).fit(disp=0).predict(sm.add_constant(NEW.x))
    assert_allclose(ours[["a", "b", "c"]], theirs, rtol=1e-5)
    assert ((ours.b_lower < ours.b) & (ours.b < ours.b_upper)).all()
    assert set(ours.draw_1) <= set("abc")
    assert fit.predict(NEW[:0], interval="observation", draws=2).shape == (0, 11)


def test_a_censored_model_predicts_the_uncensored_time():
    fit = mle("censored(time, yes) ~ 1", family="exponential")
    assert fit.predict(NEW)["mean"].tolist() == approx([DATA.time.sum() / DATA.yes.sum()] * 3)


def test_posterior_matches_conjugate_algebra():
    fit = bf.fit("rate ~ Gamma(3, 1)\ny ~ Poisson(rate * t)", {"y": [2, 4, 6], "t": 1}, seed=2)
    mean = fit.predict({"t": [1, 10]}, "posterior")
    rate = stats.gamma(15, scale=1 / 4)
    assert mean.iloc[0].tolist() == approx([rate.mean(), *rate.interval(0.95)], abs=0.25)
    counts = fit.predict({"t": [1]}, "posterior", interval="observation")
    assert counts.iloc[0, 1:].tolist() == approx(stats.nbinom(15, 4 / 5).interval(0.95), abs=1)


def test_posterior_observations_are_near_the_t_interval(line):
    ours = line.predict(NEW, "posterior", interval="observation", draws=4000)
    exact = line.predict(NEW, interval="observation")
    assert_allclose(ours.iloc[:, :3], exact, atol=0.2)
    assert_allclose(
        ours.iloc[:, 3:].quantile([0.025, 0.975], axis=1).T, exact.iloc[:, 1:], atol=0.3
    )


def test_a_truncated_mean_matches_scipy():
    fit = mle("m ~ Flat()\ns ~ HalfFlat()\ntime ~ Truncated(Normal(m, s), lower=0.2)")
    m, s = fit.mle.table.estimate
    assert fit.predict({})["mean"].item() == approx(stats.truncnorm((0.2 - m) / s, 99, m, s).mean())


@pytest.mark.parametrize(
    "spec",
    [
        "y ~ bs(x, df=4) + scale(t) + g",
        "y ~ poly(x, 2) * C(g, contr.sum) + center(t)",
        "b ~ Flat()\na[g] ~ Flat()\ns ~ HalfFlat()\ny ~ Normal(a[g] + b * (x - mean(x) + t[0]), s)",
    ],
)
def test_a_row_does_not_depend_on_the_others(spec, monkeypatch):
    fit = mle(spec)
    whole = fit.predict()
    assert_allclose(fit.predict(DATA.drop(columns="y").iloc[[7]]), whole.iloc[[7]], rtol=1e-8)
    monkeypatch.setattr(lines, "_CELLS_AT_A_TIME", 400)
    assert_allclose(fit.predict(), whole, rtol=1e-8)
    assert_allclose(fit.predict(DATA), whole, rtol=1e-8)


@pytest.mark.parametrize("method", ["mle", "map", "posterior"])
def test_only_rows_with_gaps_are_nan(line, method):
    gappy = NEW.assign(x=[np.nan, 0.3, 2.0], g=["c", "a", None], y=np.nan)
    found = line.predict(gappy, method)
    assert found.isna().all(axis=1).tolist() == [True, False, True]
    assert_allclose(found.loc["v"], line.predict(NEW, method).loc["v"], rtol=1e-9)
    assert line.predict(NEW.iloc[:0], method).shape == (0, 3)
    assert len(line.predict({"x": 1, "g": "a"}, method)) == 1


def test_training_rows_keep_their_index():
    data = DATA.set_axis(DATA.index + 100).assign(x=lambda d: d.x.mask(d.index == 101))
    assert list(mle("y ~ x", data).predict().index[:2]) == [100, 102]


@pytest.mark.parametrize(
    ("new", "options", "message"),
    [
        (NEW.assign(g=["a", "zebra", "b"]), {}, "`g` holds `zebra` in row 2"),
        (NEW.drop(columns="x"), {}, "no column `x`"),
        ({"x": [1, 2], "g": ["a"]}, {}, "differ in length"),
        (NEW, {"interval": "both"}, "interval must be"),
        (NEW, {"response": "z"}, "does not observe `z`"),
        (NEW, {"draws": 0}, "draws must be"),
    ],
)
def test_bad_input_is_named(line, new, options, message):
    with pytest.raises(bf.BayesfitError, match=message):
        line.predict(new, **options)


def test_an_undetermined_prediction_is_not_passed_off():
    spec = "b[3] ~ Flat()\ns ~ HalfFlat()\ny ~ Normal(b[0] + b[1]*x + b[2]*twice, s)"
    fit = mle(spec, DATA.assign(twice=2 * DATA.x))
    with pytest.warns(UserWarning, match="1 predictions are NaN"):
        found = fit.predict({"x": [1, 1], "twice": [2, 0]})
    assert found["mean"][0] == approx(np.polyval(np.polyfit(DATA.x, DATA.y, 1), 1))
    assert found.iloc[1].isna().all()


def test_an_estimate_at_a_limit_predicts_without_bounds():
    separated = mle("y ~ x", {"x": [1, 2, 3, 4], "y": [0, 0, 1, 1]}, family="bernoulli")
    all_heads = mle("p ~ Beta(2, 2)\ny ~ Binomial(4, p)", {"y": 4})
    found = pd.concat([separated.predict({"x": [0, 5]}), all_heads.predict()])
    assert found["mean"].tolist() == approx([0, 1, 4], abs=1e-6)
    assert found[["lower", "upper"]].isna().all(axis=None)


def test_memory_is_bounded(line):
    many = pd.DataFrame({"x": np.linspace(-2, 2, 40_000), "g": "a"})
    tracemalloc.start()
    found = line.predict(many, "posterior")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40_000 * 1000 * 8 / 2  # half of one array of all the rows' draws
    assert_allclose(found.iloc[-1:], line.predict(many.iloc[-1:], "posterior"), rtol=1e-9)


def test_a_pickled_fit_still_predicts_its_classes():
    fit = bf.fit("g ~ 1", {"g": list("aabbbc")}, family="categorical", methods="mle")
    shares = pickle.loads(pickle.dumps(fit)).predict()[["a", "b", "c"]]
    assert shares.iloc[0].tolist() == pytest.approx([2 / 6, 3 / 6, 1 / 6])


def test_the_posterior_averages_over_a_discrete_parameter():
    slopes = np.array([1.8, 2.0, 2.2])
    fit = bf.fit("b ~ Choice([1.8, 2.0, 2.2])\ny ~ Normal(1 + b * x, 2)", DATA, seed=1, draws=4000)
    logs = stats.norm(1 + np.outer(slopes, DATA.x), 2).logpdf(DATA.y).sum(axis=1)
    assert_allclose(fit.predict(NEW)["mean"], 1 + slopes[logs.argmax()] * NEW.x)
    wanted = 1 + special.softmax(logs) @ slopes * NEW.x
    assert_allclose(fit.predict(NEW, method="posterior")["mean"], wanted, atol=0.015)


def test_the_mean_of_truncated_counts():
    data = DATA[DATA["count"].between(1, 6)]
    fit = mle("m ~ HalfFlat()\ncount ~ Truncated(Poisson(m * t), lower=1, upper=6)", data)
    values = np.arange(1, 7)
    masses = stats.poisson(fit.mle.table.estimate["m"] * NEW.t.to_numpy()[:, None]).pmf(values)
    assert_allclose(fit.predict(NEW)["mean"], masses @ values / masses.sum(axis=1), rtol=1e-6)


def test_the_interval_of_a_distribution_without_a_cdf():
    fit = mle("b ~ Flat()\ny ~ SkewNormal(mu=b * x, sigma=20, alpha=4)")
    found = fit.predict(NEW, interval="observation", level=0.8, seed=1)
    ends = stats.skewnorm(4, fit.mle.table.estimate["b"] * NEW.x, 20).cdf(
        found[["lower", "upper"]].T
    )
    assert_allclose(ends, [[0.1] * 3, [0.9] * 3], atol=0.04)
