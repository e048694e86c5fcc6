"""The highest peak and the whole posterior, whatever the seed or the methods asked for."""

import warnings

import numpy as np
import peaks
import pytest
from pytest import approx
from scipy import integrate, optimize, special, stats

import bayesfit as bf
from bayesfit.optimize import multistart
from bayesfit.results.problem import Problem
from bayesfit.sampling import sample
from bayesfit.sampling.metropolis import Metropolis
from bayesfit.sampling.tails import has_no_mean

LABS = {
    "lab": np.repeat(list("abc"), 4),
    "y": [3.1, 2.6, 3.5, 2.9, 7.7, 7.1, 7.4, 8.0, 9.52, 9.5, 9.47, 9.55],
}
LAB_SPEC = "mu ~ Normal(5, 10)\ns[lab] ~ HalfNormal(5)\ny ~ Normal(mu, s[lab])"
SQUARE = "a ~ Normal(1, 3)\ny ~ Normal(a**2, 0.3)"


def codes(fit):
    return {(finding.code, finding.method) for finding in fit.findings}


def words(fit):
    return " ".join(str(fit).split())


@pytest.mark.parametrize(
    "name", ["log_link_plateau", "cauchy_location", "meta_analysis", "quotient"]
)
def test_a_slice_of_the_study_against_quadrature(name):
    run = peaks.replicate(name, 100)
    assert (run["silent"], run["gave_up"]) == ({}, [])


def test_no_answer_depends_on_the_methods_or_the_seed():
    groups = np.reshape(LABS["y"], (3, 4))
    grid = np.linspace(9, 10, 20_001)
    profile = -np.log(((groups - grid[:, None, None]) ** 2).mean(axis=2)).sum(axis=1)
    whole = bf.fit(LAB_SPEC, LABS, seed=1)
    assert whole.mle.table.estimate["mu"] == approx(grid[profile.argmax()], abs=1e-4)
    for method in ("mle", "map"):
        alone = bf.fit(LAB_SPEC, LABS, methods=method, seed=2)
        assert alone.answer(method).table.equals(whole.answer(method).table)


def test_the_mle_is_found_far_outside_the_prior():
    x = np.random.default_rng(1).uniform(0, 20, 40)
    spec = "w ~ LogNormal(0, 0.05)\ny ~ Normal(sin(w * x), 0.3)"
    fit = bf.fit(spec, {"x": x, "y": np.sin(3 * x)}, methods="mle")
    assert fit.mle.table.estimate["w"] == approx(3)


def test_a_robust_regression_finds_the_peak_that_ignores_the_outliers():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(60, 5))
    y = x.sum(axis=1) + rng.normal(0, 0.2, 60) + 6 * (np.arange(60) < 18)
    data = dict(zip("abcde", x.T, strict=True), y=y)
    fit = bf.fit("y ~ .", data, family="student_t", methods="mle")
    best = optimize.minimize(
        lambda p: -stats.t.logpdf(y, np.exp(p[7]), p[0] + x @ p[1:6], np.exp(p[6])).sum(),
        [0, 1, 1, 1, 1, 1, -2, 0],
    )
    assert fit.mle.loglik == approx(-best.fun, abs=1e-4)


def test_a_spike_on_one_row_is_no_maximum():
    data = {"lab": [*"aaaaa", "b"], "y": [1.0, 1.2, 0.9, 1.1, 0.8, 4.0]}
    fit = bf.fit(LAB_SPEC, data, methods="mle")
    best = optimize.minimize_scalar(
        lambda mu: 5 * np.log(0.02 + (1 - mu) ** 2) + 2 * np.log(4 - mu), bounds=(0.5, 1.5)
    )
    assert fit.mle.table.estimate["mu"] == approx(best.x, abs=1e-4)


def test_a_search_that_keeps_finding_higher_peaks_says_so(monkeypatch):
    monkeypatch.setattr(multistart, "REAL_CHANGE", -1.0)
    monkeypatch.setattr(multistart, "_EFFORTS", (1,))
    monkeypatch.setattr(multistart, "_CONFIRMING_EFFORT", 2)
    assert ("not_converged", "mle") in codes(bf.fit(SQUARE, {"y": [4.0]}, methods="mle"))


def test_a_ridge_that_creeps_to_infinity_is_no_peak():
    t = np.arange(8.0)  # faster than exponential growth, which a Gompertz curve only approaches
    spec = (
        "top ~ Normal(0, 99)\nlag ~ LogNormal(1, 2)\nk ~ HalfNormal(1)\n"
        "y ~ Normal(top * exp(-lag * exp(-k * t)), 0.3)"
    )
    fit = bf.fit(spec, {"t": t, "y": np.exp(0.3 * t + 0.002 * t**2)}, methods="mle")
    assert codes(fit) & {("not_converged", "mle"), ("infinite", "mle")}


def test_the_walk_weighs_separate_peaks(monkeypatch):
    monkeypatch.setattr(Metropolis, "is_safe", False)
    posterior = bf.fit(SQUARE, {"y": [4.0]}, methods="posterior", seed=1).posterior
    assert posterior.sampler == "random-walk Metropolis"
    assert (posterior.draws("a") > 0).mean() == approx(special.expit(4 / 9), abs=0.04)


def test_every_labelling_gets_its_share_even_under_nuts():
    spec = "m[3] ~ Normal(0, 9)\ny ~ NormalMixture([1/3, 1/3, 1/3], m, 1)"
    y = [-8.2, -7.5, 0.3, 0.1, 9.0, 8.1]
    fit = bf.fit(spec, {"y": y}, methods="posterior", sampler="nuts", ess=100, seed=1)
    draws = np.array([fit.posterior.draws(f"m[{k}]").ravel() for k in range(3)])
    counts = np.unique(np.argsort(draws, axis=0), axis=1, return_counts=True)[1]
    assert len(counts) == 6
    assert stats.chisquare(counts).pvalue > 0.001


def test_chains_that_miss_a_region_are_doubted(monkeypatch):
    class OneSided(sample.Nuts):
        def __init__(self, target, modes, _, *rest):
            super().__init__(target, modes[:1], None, *rest)

    monkeypatch.setattr(sample, "Nuts", OneSided)
    fit = bf.fit(SQUARE, {"y": [9.0]}, methods="posterior", sampler="nuts", ess=50, seed=1)
    assert "never went there" in words(fit)
    assert "CANNOT be trusted" in words(fit)


@pytest.mark.parametrize(
    ("spec", "concave"),
    [
        ("b ~ Laplace(0, 1)\ny ~ Poisson(x * exp(b * x))", {"b"}),
        ("b ~ HalfNormal(1)\ns ~ HalfCauchy(1)\ny ~ Normal(b * x, s)", {"b"}),
        ("b ~ Flat()\nk ~ Gamma(2, 1)\ny ~ Censored(Gamma(k, k / exp(b * x)), upper=5)", {"b"}),
        ("b ~ Cauchy(0, 1)\ny ~ Poisson(exp(b * x))", None),
        ("b ~ Normal(0, 1)\ny ~ Normal(exp(b), 1)", None),
        ("b ~ Normal(0, 1)\ny ~ StudentT(3, b * x, 1)", None),
        ("b ~ Normal(0, 1)\ns ~ HalfNormal(1)\ny ~ Normal(b * s, s)", None),
        ("b ~ Normal(0, 1)\ny ~ Truncated(Logistic(b, 1), lower=0)", None),
        ("a ~ Normal(0, 1)\nb ~ Normal(0, 1)\ny ~ Poisson(exp(a * b))", None),
        ("a ~ Normal(0, 1)\nb ~ Normal(0, 1)\ny ~ Poisson(exp(a) + exp(b))", None),
    ],
)
def test_the_theorem_is_claimed_only_where_it_holds(spec, concave):
    density = Problem(bf.Model(spec).bind({"x": [1, 2, 3], "y": [2, 1, 4]})).density
    assert density.traits.concave == concave


def test_the_closing_sentence_says_what_was_checked(tmp_path):
    y = np.random.default_rng(1).normal(size=1000)
    assert "form allows no other peak" in words(bf.fit("y ~ 1", {"y": y[:100]}, seed=1))
    spec = "m ~ Normal(0, 5)\ny ~ Logistic(m**3 + m, 1)"
    assert "A partial search" in words(bf.fit(spec, {"y": y}, methods="posterior", seed=1))
    bf.fit(spec, {"y": y[:20]}, methods="posterior", seed=1).save(tmp_path / "fit.nc")
    assert "A search of the whole prior" in words(bf.load(tmp_path / "fit.nc"))


@pytest.mark.parametrize(
    ("priors", "exists"),
    [("top ~ Flat()\nk ~ HalfFlat()", False), ("top ~ Flat()\nk ~ Uniform(0, 50)", True)],
)
def test_a_ridge_of_infinite_mass_is_a_finding_however_sharp_the_peak(priors, exists):
    x = np.array([1.0, 2, 5, 10, 20])
    spec = f"{priors}\ny ~ Normal(top * x / (k + x), 0.05)"
    fit = bf.fit(spec, {"x": x, "y": 8 * x / (3 + x)}, seed=1)
    assert fit.mle.table.estimate.tolist() == approx([8, 3])
    assert ("improper" in words(fit)) != exists
    assert fit.posterior.table["mean"].notna().all() == exists


@pytest.mark.parametrize(
    ("curve", "function"),
    [
        ("1 / (1 + (x / a)**b)", lambda x, a, b: 1 / (1 + (x / a) ** b)),
        ("1 / (1 + (a / x)**b)", lambda x, a, b: x**b / (x**b + a**b)),
        ("b * sqrt(a * x + x**2)", lambda x, a, b: b * np.sqrt(a * x + x**2)),
    ],
)
def test_a_power_of_zero_has_derivatives(curve, function):
    x = np.array([0, 0, 0.3, 1, 2, 4, 9])
    spec = f"a ~ LogNormal(0, 1)\nb ~ LogNormal(0, 1)\ny ~ Normal({curve}, 0.05)"
    fit = bf.fit(spec, {"x": x, "y": function(x, 2, 0.7)}, methods="mle")
    covariance = optimize.curve_fit(
        function, x, function(x, 2, 0.7), [2, 0.7], np.full(7, 0.05), absolute_sigma=True
    )[1]
    assert fit.findings == ()
    assert fit.mle.table.se.to_numpy() == approx(np.sqrt(np.diag(covariance)), rel=1e-4)


class TestAngles:
    y = np.random.default_rng(3).vonmises(3.13, 4, 30)
    resultant = np.exp(1j * y).sum()

    def test_one_peak_across_the_cut(self, tmp_path):
        fit = bf.fit("mu ~ Uniform(-pi, pi)\ny ~ VonMises(mu, 4)", {"y": self.y}, seed=1)
        centre, kappa = np.angle(self.resultant), 4 * abs(self.resultant)
        reach = np.arccos(1 - stats.chi2(1).ppf(0.95) / 2 / kappa)
        assert fit.findings == ()
        assert fit.mle.profile().loc["mu"].tolist() == approx(centre + np.array([0, -reach, reach]))
        row = fit.posterior.table.loc["mu"]
        assert np.exp(1j * row["mean"]) == approx(np.exp(1j * centre), abs=0.01)
        assert row.sd == approx(kappa**-0.5, rel=0.06)
        draws = fit.posterior.draws("mu")
        above = integrate.quad(stats.vonmises(kappa, centre).pdf, 0, np.pi)[0]
        assert np.abs(draws).max() <= np.pi
        assert (draws > 0).mean() == approx(above, abs=0.04)
        assert np.array_equal(fit.posterior.idata.posterior["mu"], draws)
        fit.save(tmp_path / "fit.nc")
        assert np.array_equal(bf.load(tmp_path / "fit.nc").posterior.draws("mu"), draws)

    def test_a_prior_across_the_cut_and_a_start_on_the_far_side(self):
        spec = "mu ~ VonMises(-2, 30)\ny ~ VonMises(mu, 4)"
        fit = bf.fit(spec, {"y": self.y}, methods="mle,map", start={"mu": 2.5})
        pulled = 4 * self.resultant + 30 * np.exp(-2j)
        assert fit.mle.table.estimate["mu"] == approx(np.angle(self.resultant))
        assert fit.map.table.estimate["mu"] == approx(np.angle(pulled))
        assert abs(fit.sensitivity()["shift"]["mu"]) < 4

    def test_a_range_that_is_no_circle_keeps_its_edges(self):
        spec = "a ~ Uniform(0, 1)\ny ~ Normal(sin(a), 1)"
        assert codes(bf.fit(spec, {"y": [2.0]}, methods="mle")) == {("boundary", "mle")}


class TestHeavyTails:
    def test_the_rule_on_known_distributions(self):
        rng = np.random.default_rng(0)

        def share(law):
            return has_no_mean(np.sort(law.rvs((100, 4000), random_state=rng))).mean()

        assert min(map(share, [stats.cauchy(), stats.invgamma(1), stats.lognorm(3)])) > 0.97
        light = [stats.norm(), stats.t(4), stats.expon(), stats.gamma(0.2), stats.bernoulli(0.01)]
        assert max(map(share, light)) < 0.03

    def test_a_ratio_has_a_median_and_no_mean(self):
        spec = "a ~ Flat()\nb ~ Flat()\nx ~ Normal(a, 1)\ny ~ Normal(b, 1)\nratio = 5 + a / b"
        fit = bf.fit(spec, {"x": [0.0], "y": [0.0]}, methods="posterior", seed=1)
        row = fit.posterior.table.loc["ratio"]
        assert [finding.parameters for finding in fit.findings] == [("ratio",)]
        assert row[["mean", "sd", "mcse_mean"]].isna().all()
        cdf = stats.cauchy(5).cdf(row[["lower", "median", "upper"]].to_numpy(float))
        assert cdf == approx([0.025, 0.5, 0.975], abs=0.025)
        assert fit.compare().loc["ratio", "posterior_median"] == row["median"]
        assert "(median)" in str(fit)

    def test_a_prediction_without_a_mean_is_its_median(self):
        spec = "m ~ Flat()\nv ~ LogNormal(m, 1)\ns ~ HalfNormal(4)\ny ~ LogNormal(m, s)"
        fit = bf.fit(spec, {"y": [1.0], "v": [1.0]}, methods="posterior", seed=1)
        with pytest.warns(UserWarning, match="holds the median"):
            row = fit.predict(None, "posterior", response="y").iloc[0]
        means = np.exp(fit.posterior.draws("m") + fit.posterior.draws("s") ** 2 / 2)
        assert (means < row["mean"]).mean() == approx(0.5, abs=0.04)
        with warnings.catch_warnings(action="error"):
            fit.predict(None, "posterior", response="v")
