"""Answers that do not exist, and answers that are hard to reach."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy import optimize, stats

import bayesfit as bf

pytestmark = pytest.mark.filterwarnings("error")
rng = np.random.default_rng(0)
X, NOISE = rng.normal(size=(2, 60))
G, T = np.repeat(list("abcd"), 15), np.linspace(0, 10, 60)
FALL = stats.chi2(1).ppf(0.95) / 2


def mle(spec, data, **options):
    fit = bf.fit(spec, data, methods="mle", **options)
    return fit.mle.table, {f.code: set(f.parameters) for f in fit.findings}


def test_a_boundary_has_the_edge_and_a_profile_interval():
    table, found = mle("p ~ Beta(2, 2)\nh ~ Binomial(4, p)\nodds = p / (1 - p)", {"h": 4})
    assert found == {"boundary": {"p"}}
    assert table.loc["p"].tolist() == approx(
        [1, np.nan, np.exp(-FALL / 4), 1], nan_ok=True, rel=1e-5
    )
    assert table.estimate["odds"] == np.inf


def test_shares_of_exactly_zero():
    table, found = mle("p ~ Dirichlet([1, 1, 1, 1])\ny ~ Multinomial(5, p)", {"y": [0, 2, 3, 0]})
    assert table.estimate.tolist() == approx([0, 0.4, 0.6, 0], abs=1e-9)
    assert found == {"boundary": {"p[0]", "p[3]"}}


def test_walls_that_the_data_sets():
    table, found = mle("a ~ Normal(0, 9)\nb ~ Normal(0, 9)\ny ~ Uniform(a, b)", {"y": [1, 2, 9.5]})
    assert table.estimate.tolist() == approx([1, 9.5], rel=1e-9)
    assert found == {"boundary": {"a", "b"}}


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_separation(link):
    fit = bf.fit("y ~ x", {"x": T, "y": T > 4}, family="bernoulli", link=link, seed=1)
    assert fit.mle.table.estimate.tolist() == [-np.inf, np.inf]
    assert [(f.code, f.method) for f in fit.findings] == [("infinite", "mle")]
    assert np.isfinite(fit.compare()[["map", "posterior_mean"]]).all(axis=None)


def test_separation_leaves_open_what_it_does_not_force():
    table, _ = mle("y ~ x + z", {"x": T, "z": NOISE / 100, "y": T > 4}, family="bernoulli")
    assert table.estimate.tolist() == approx([-np.inf, np.inf, np.nan], nan_ok=True)


def test_a_reference_level_of_zeros_keeps_the_other_limits():
    random = np.random.default_rng(1)
    data = pd.DataFrame({"g": G, "x": X, "y": random.poisson(3, 60) * (G != "a")})
    table, _ = mle("y ~ g + x", data, family="poisson")
    rest = data[G != "a"]
    expected = sm.Poisson(rest.y, pd.get_dummies(rest[["x", "g"]]).astype(float)).fit(disp=0)
    assert table.estimate.tolist() == approx(
        [-np.inf, np.inf, np.inf, np.inf, expected.params["x"]]
    )


@pytest.mark.parametrize(
    ("spec", "data", "family", "names"),
    [
        ("y ~ 1", {"y": np.linspace(0, 1, 30)}, "student_t", {"nu"}),
        ("y ~ 1", {"y": [4, 5, 4, 3, 4, 5]}, "negative_binomial", {"alpha"}),
        (
            "a ~ HalfFlat()\nb ~ HalfFlat()\ny ~ BetaBinomial(a, b, 10)",
            {"y": [5, 5, 4, 6]},
            None,
            {"a", "b"},
        ),
        ("censored(t, e) ~ 1", {"t": [1, 2, 3], "e": [0, 0, 0]}, "exponential", {"Intercept"}),
        (
            "V ~ HalfFlat()\nK ~ HalfFlat()\ny ~ Normal(V*t / (K + t), 9)",
            {"t": T, "y": 20 * T + T**2},
            None,
            {"V", "K"},
        ),
    ],
)
def test_infinite_without_separation(spec, data, family, names):
    table, found = mle(spec, data, family=family)
    assert found == {"infinite": names}
    assert (table.estimate[list(names)] == np.inf).all()


@pytest.mark.parametrize("family", ["gaussian", "bernoulli", "gamma"])
@pytest.mark.parametrize("unit", [1e-7, 1, 1e9])
def test_collinear_columns_in_any_units(family, unit):
    y = {"gaussian": X + NOISE, "bernoulli": X + NOISE > 0, "gamma": np.exp(X + NOISE)}[family]
    data = {"x": (X + 3) * unit, "z": (X + 3) * unit * 2.54, "t": T, "y": y}
    table, found = mle("y ~ x + z + t", data, family=family)
    assert found == {"not_identified": {"x", "z"}}
    assert table.loc["t"].tolist()[:2] == approx(
        mle("y ~ x + t", data, family=family)[0].loc["t"].tolist()[:2]
    )


def test_collinear_columns_beside_groups_and_wide_factors():
    random = np.random.default_rng(1)
    level = np.arange(3000) % 60
    data = {"g": level, "x": np.sin(level), "z": 2 * np.sin(level), "y": random.random(3000) < 0.5}
    assert "x" in mle("y ~ C(g) + x", data, family="bernoulli")[1]["not_identified"]
    assert mle("y ~ x + z + (1 | g)", data | {"y": random.normal(level % 7)})[1] == {
        "not_identified": {"x", "z"}
    }


def test_a_curved_ridge_keeps_its_identified_product():
    spec = "a ~ Normal(0, 1)\nb ~ Normal(0, 1)\nslope = a * b\ny ~ Normal(slope * x, 1)"
    table, found = mle(spec, {"x": X, "y": 2 * X + NOISE})
    assert found == {"not_identified": {"a", "b"}}
    assert table.loc["slope"].tolist()[:2] == approx(
        [2 + X @ NOISE / (X @ X), (X @ X) ** -0.5], rel=1e-5
    )


def test_candidates_that_tie_are_not_identified():
    assert mle("c ~ Choice([-1, 1])\ny ~ Normal(c**2, 1)", {"y": [1, 2]})[1] == {
        "not_identified": {"c"}
    }


def test_an_exact_fit_is_unbounded_and_its_posterior_improper():
    fit = bf.fit("y ~ x", {"x": X, "y": 1 + 2 * X}, seed=1)
    assert [f.code for f in fit.findings] == ["unbounded", "unbounded", "not_converged"]
    assert fit.compare().isna().all(axis=None)


def test_more_coefficients_than_rows_still_have_a_posterior():
    random = np.random.default_rng(1)
    design, y = random.normal(size=(4, 6)), random.normal(size=4)
    fit = bf.fit(
        "b[6] ~ Normal(0, 1)\ns ~ HalfNormal(1)\ny ~ Normal(X @ b, s)",
        {"X": design, "y": y},
        seed=1,
    )
    assert {"unbounded", "not_identified"} == {f.code for f in fit.findings}
    grid = np.linspace(0.005, 5, 500)
    mass = [
        stats.multivariate_normal(cov=design @ design.T + s**2 * np.eye(4)).pdf(y)
        * stats.norm.pdf(s)
        for s in grid
    ]
    assert fit.posterior.table["mean"]["s"] == approx(np.average(grid, weights=mass), abs=0.05)


@pytest.mark.parametrize(
    ("spec", "data", "options"),
    [
        (
            "y ~ x",
            {"x": T, "y": T > 4},
            {"family": "bernoulli", "priors": {"x": "Flat()", "Intercept": "Flat()"}},
        ),
        ("a ~ Flat()\nb ~ Flat()\ny ~ Normal(a + b, 1)", {"y": X}, {}),
        (
            "y ~ 1",
            {"y": [0, 9, 2, 14, 3, 1, 7]},
            {"family": "negative_binomial", "priors": {"alpha": "HalfFlat()"}},
        ),
    ],
)
def test_an_improper_posterior_is_not_summarized(spec, data, options):
    fit = bf.fit(spec, data, methods="posterior", **options)
    assert "improper" in fit.findings[0].message
    assert fit.posterior.table.isna().all(axis=None)


def test_two_modes_are_weighed_and_reported():
    fit = bf.fit("a ~ Normal(0.5, 2)\ny ~ Normal(a**2, 1)", {"y": [4, 5, 3.5]}, seed=1)
    grid = np.linspace(-4, 4, 4001)
    mass = stats.norm.pdf(grid, 0.5, 2) * stats.norm.pdf(np.c_[[4, 5, 3.5]], grid**2).prod(axis=0)
    assert (fit.posterior.draws("a") > 0).mean() == approx(
        mass[grid > 0].sum() / mass.sum(), abs=0.03
    )
    assert ("several_modes", "posterior") in [(f.code, f.method) for f in fit.findings]


def test_chains_stuck_in_different_modes_are_not_trusted():
    spec = "a ~ Normal(0.5, 2)\ny ~ Normal(a**2, 0.2)"
    fit = bf.fit(spec, {"y": [4, 5, 3.5]}, methods="posterior", sampler="nuts", ess=100, seed=1)
    assert "not_converged" in [f.code for f in fit.findings]


@pytest.mark.parametrize(("mean", "expected"), [(3.6, True), (3.1, False)])
def test_prior_conflict_begins_at_three_combined_sds(mean, expected):
    found = mle("m ~ Normal(0, 1)\ny ~ Normal(m, 1)", {"y": [mean] * 4})[1]  # 3 sds are 3.35
    assert ("prior_conflict" in found) == expected


def test_rows_dropped_counts_and_names():
    fit = bf.fit(
        "y ~ x",
        {"x": [1, 2, None, 4, 5], "y": [1, 3, 2, np.nan, 4], "z": [None] * 5},
        methods="mle",
    )
    assert set(fit.findings[0].parameters) == {"x", "y"}
    assert "2 of 5 rows" in fit.findings[0].message


def test_a_minute_of_timestamps():
    table, found = mle("y ~ x", {"x": 1.7e9 + np.arange(60), "y": NOISE})
    line = stats.linregress(np.arange(60), NOISE)
    assert table.estimate[:2].tolist() == approx([line.intercept - 1.7e9 * line.slope, line.slope])
    assert not found


@pytest.mark.parametrize(
    ("curve", "function", "truth"),
    [
        ("a * (1 - exp(-b * t))", lambda t, a, b: a * (1 - np.exp(-b * t)), (240, 0.0015)),
        ("a * t / (b + t)", lambda t, a, b: a * t / (b + t), (0.02, 130)),
        (
            "a * exp(-((t - b) / 40)**2)",
            lambda t, a, b: a * np.exp(-(((t - b) / 40) ** 2)),
            (5, 610),
        ),
    ],
)
def test_curves_need_no_start_values(curve, function, truth):
    t = 80 * T
    y = function(t, *truth) + NOISE * truth[0] / 100
    table, found = mle(
        f"a ~ Flat()\nb ~ Flat()\ns ~ HalfFlat()\ny ~ Normal({curve}, s)", {"t": t, "y": y}
    )
    assert table.estimate[:2].tolist() == approx(
        optimize.curve_fit(function, t, y, truth)[0], rel=1e-5
    )
    assert not found


def test_median_regression_reaches_its_corner():
    y = 1 + 2 * X + NOISE
    table, found = mle(
        "a ~ Flat()\nb ~ Flat()\ns ~ HalfFlat()\ny ~ Laplace(a + b*x, s)", {"x": X, "y": y}
    )
    costs = np.r_[0, 0, np.ones(120)]
    program = optimize.linprog(
        costs,
        A_eq=np.c_[np.ones(60), X, np.eye(60), -np.eye(60)],
        b_eq=y,
        bounds=[(None, None)] * 2 + [(0, None)] * 120,
    )
    assert table.estimate.tolist() == approx([*program.x[:2], program.fun / 60], rel=1e-6)
    assert set(found) == {"kink"}


def test_a_threshold_is_found_in_its_gap():
    y = 1 + 2 * (T > 7) + 0.3 * NOISE
    spec = "a ~ Flat()\nb ~ Flat()\nc ~ Uniform(0, 10)\ny ~ Normal(where(t < c, a, b), 0.3)"
    table, _ = mle(spec, {"t": T, "y": y})
    assert table.estimate[:2].tolist() == approx([y[T < 7].mean(), y[T > 7].mean()])
    assert table.loc["c", ["lower", "upper"]].tolist() == approx([T[T < 7].max(), T[T > 7].min()])


def test_a_mixture_is_labelled_as_the_start_suggests():
    spec = (
        "w ~ Beta(2, 2)\nm[2] ~ Normal(0, 9)\ns[2] ~ HalfNormal(3)\n"
        "y ~ Mixture([w, 1 - w], Normal(m, s))"
    )
    y = np.r_[X[:20] - 20, X[20:] + 20]
    table, _ = mle(spec, {"y": y}, start={"m": [5, -5]})
    assert table.estimate.tolist() == approx(
        [2 / 3, y[20:].mean(), y[:20].mean(), y[20:].std(), y[:20].std()]
    )


def test_profile_intervals_are_where_the_likelihood_falls_by_chi_square():
    y = np.array([2, 4, 1, 0, 3])
    profile = bf.fit(
        "r ~ Gamma(1, 1)\ny ~ Poisson(r)\nzero = exp(-r)", {"y": y}, methods="mle"
    ).mle.profile()

    def gap(rate):
        return stats.poisson.logpmf(y, 2).sum() - stats.poisson.logpmf(y, rate).sum() - FALL

    ends = np.array([optimize.brentq(gap, 0.1, 2), optimize.brentq(gap, 2, 9)])
    assert profile[["lower", "upper"]].to_numpy() == approx(
        np.array([ends, np.exp(-ends[::-1])]), rel=1e-5
    )


def test_walls_across_the_axes_give_the_linear_programs_answer():
    y, design = 1 + 2 * T + np.sin(9 * T), np.c_[np.ones(60), T]
    spec = "a ~ Flat()\nb ~ Flat()\nw ~ HalfFlat()\ny ~ Uniform(a + b*t - w, a + b*t + w)"
    fit = bf.fit(spec, {"t": T, "y": y}, seed=1)
    sides = np.c_[np.r_[design, -design], -np.ones(120)]
    program = optimize.linprog([0, 0, 1], sides, np.r_[y, -y], bounds=(None, None))
    assert fit.mle.table.estimate.to_numpy() == approx(program.x, rel=1e-6)
    assert {f.code for f in fit.findings} == {"boundary"}


def test_a_prior_that_leaves_an_arguments_range_meets_a_wall():
    fit = bf.fit("p ~ Normal(0.5, 100)\ny ~ Bernoulli(p)", {"y": [1, 1, 1]}, seed=1)
    assert fit.mle.table.estimate["p"] == approx(1)
    assert fit.posterior.table["mean"]["p"] == approx(0.8, abs=0.02)


def test_a_narrow_ridge_that_bends_still_has_one_peak():
    def curve(b):
        return b[0] * (b[1] + x) ** (-1 / b[2])

    x, truth = np.linspace(7, 12, 60), {"a": -2500, "b": 47, "c": 0.93}
    y = curve([*truth.values()]) + 0.002 * NOISE
    tight = {"x_scale": "jac", "xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}
    theirs = optimize.least_squares(lambda b: curve(b) - y, [*truth.values()], "cs", **tight)
    spec = "a ~ Flat()\nb ~ Flat()\nc ~ Flat()\ns ~ HalfFlat()\ny ~ Normal(a*(b + x)**(-1/c), s)"
    fit = bf.fit(spec, {"x": x, "y": y}, methods="mle", start=truth)
    assert fit.findings == ()
    assert fit.mle.table.estimate[list(truth)].to_numpy() == approx(theirs.x, rel=1e-6)


@pytest.mark.parametrize("spread", [0.0, 0.8])
@pytest.mark.parametrize(
    ("left", "family", "remedy"),
    [("count", "poisson", "negative_binomial"), ("cbind(k, 20 - k)", "binomial", "beta_binomial")],
)
def test_overdispersion_names_the_family_to_use(spread, left, family, remedy):
    rng, x = np.random.default_rng(2), np.linspace(-1, 1, 80)
    rate = np.exp(rng.normal(1 + x, spread))
    data = {"x": x, "count": rng.poisson(rate), "k": rng.binomial(20, rate / (1 + rate))}
    findings = bf.fit(f"{left} ~ x", data, family=family, methods="mle").findings
    assert [f.code for f in findings if remedy in f.message] == ["overdispersed"] * (spread > 0)
    assert len(findings) == (spread > 0)


def test_an_angles_mle_across_the_cut_from_its_map():
    """The MLE is 2.3 of the prior's standard deviations from its centre, the short way round."""
    centre = 3.23 - 2 * np.pi
    y = centre + np.linspace(-0.05, 0.05, 10)
    fit = bf.fit("mu ~ VonMises(3, 100)\ny ~ VonMises(mu, 10)", {"y": y}, methods=("mle", "map"))
    reach = np.arccos(1 - FALL / (10 * np.cos(y - centre).sum()))
    assert fit.map.table.estimate["mu"] > 3
    expected = centre + np.array([0, -reach, reach])
    assert fit.mle.profile().loc["mu"].tolist() == approx(expected, abs=1e-3)


@pytest.mark.parametrize(("sds", "expected"), [(2.7, {}), (3.3, {"prior_conflict": {"mu"}})])
def test_an_angles_prior_conflict_is_measured_the_short_way_round(sds, expected):
    """The prior and the likelihood are each nearly Normal, with a variance of 0.01."""
    y = 3 + sds * np.sqrt(0.02) - 2 * np.pi + np.linspace(-0.05, 0.05, 10)
    assert mle("mu ~ VonMises(3, 100)\ny ~ VonMises(mu, 10)", {"y": y})[1] == expected


def test_under_flat_priors_a_failed_search_is_reported_for_both_answers(monkeypatch):
    def fail(*_):
        raise np.linalg.LinAlgError("singular")

    monkeypatch.setattr("bayesfit.pipeline.estimate", fail)
    fit = bf.fit("mu ~ Flat()\ny ~ Normal(mu, 1)", {"y": X}, methods=("mle", "map"))
    assert [(f.code, f.method) for f in fit.findings] == [
        ("not_converged", "mle"),
        ("not_converged", "map"),
    ]
    assert "The MLE could not be computed (singular)" in fit.findings[0].message
