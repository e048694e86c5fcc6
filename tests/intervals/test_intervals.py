"""The MLE's intervals against the ANOVA table, lmerTest and profiles found by SciPy."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import optimize, special, stats

import bayesfit as bf

Z = stats.norm.ppf(0.975)


def mle(spec, data, **options):
    return bf.fit(spec, data, methods="mle", **options).mle


def ends(answer, row):
    return answer.table.loc[row, ["lower", "upper"]].tolist()


def half_width(answer, row):
    return np.diff(ends(answer, row)).item() / 2


def crossings(fall, estimate, reach):
    """Where twice the fall is the chi-square's cutoff."""
    return [optimize.brentq(lambda v: fall(v) - Z**2, estimate, estimate + r) for r in reach]


def test_each_row_of_a_split_plot_has_its_own_stratum():
    rng, row = np.random.default_rng(0), np.arange(60)
    d = pd.DataFrame({"block": row // 20, "plot": row // 5, "x": row // 5 % 2 - 0.5})
    d["z"] = row % 5 - 2
    d["y"] = np.array([-3, 0, 4])[d.block] + rng.normal(size=12)[d["plot"]] + rng.normal(size=60)
    found = mle("y ~ x + z + (1 | block/plot)", d)
    blocks, plots = (d.groupby(name).y.transform("mean") for name in ("block", "plot"))
    strata = {
        "Intercept": (np.ones(60), blocks, 2),
        "x": (d.x, plots - blocks, 8),
        "z": (d.z, d.y - plots, 47),
    }
    for name, (column, part, freedom) in strata.items():
        squares = part @ part - (column @ part) ** 2 / (column @ column)
        error = np.sqrt(squares / freedom / (column @ column))
        assert half_width(found, name) == approx(stats.t.ppf(0.975, freedom) * error, rel=1e-3)
    assert found.interval_method.startswith("t with Satterthwaite's degrees of freedom")


def test_an_unbalanced_crossed_design_matches_lmertest():
    rng, row = np.random.default_rng(4), np.flatnonzero(np.arange(70) % 9 > 1)
    g, h = row // 7, row % 7
    d = pd.DataFrame({"g": g, "h": h, "x": g % 2, "z": rng.normal(size=len(g))})
    d["y"] = rng.normal(size=10)[g] + rng.normal(size=7)[h] + rng.normal(size=len(g))
    found = mle("y ~ x + z + (1 | g) + (1 | h)", d)
    by_reml = [1.2639108, 1.0202725, 0.2630601]
    assert [half_width(found, n) for n in ("Intercept", "x", "z")] == approx(by_reml, rel=0.04)


def test_a_variance_of_zero_still_rests_on_few_groups():
    y = np.random.default_rng(1).normal(size=(4, 10))
    y += np.array([-0.3, -0.1, 0.15, 0.25])[:, None] - y.mean(axis=1, keepdims=True)
    found = mle("y ~ 1 + (1 | g)", {"y": y.ravel(), "g": np.repeat(range(4), 10)})
    assert found.table.estimate["sd(Intercept|g)"] == 0
    t = stats.t.ppf(0.975, 3)
    by_anova, by_kenward_roger = t * stats.sem(y.mean(axis=1)), t * stats.sem(y.ravel())
    assert 0.98 * by_anova < half_width(found, "Intercept") < by_kenward_roger


def test_a_variance_that_only_just_reaches_zero_has_the_anova_tables_interval():
    y = stats.zscore(np.random.default_rng(1).normal(size=(3, 12)), axis=1, ddof=1)
    y += np.array([[-0.34], [0], [0.34]])
    found = mle("y ~ 1 + (1 | g)", {"y": y.ravel(), "g": np.repeat(range(3), 12)})
    assert found.table.estimate["sd(Intercept|g)"] == 0
    by_anova = stats.t.ppf(0.975, 2) * stats.sem(y.mean(axis=1))
    assert half_width(found, "Intercept") == approx(by_anova, rel=0.1)


def test_a_slope_that_does_not_vary_has_the_profile_of_the_marginal_likelihood():
    rng, x = np.random.default_rng(5), np.linspace(-1, 1, 5)
    y = rng.normal(size=(8, 1)) + rng.normal(size=(8, 5))
    y += np.outer(0.5 + rng.normal(0, 0.1, 8) - y @ x / (x @ x), x)
    found = mle("y ~ x + (x | g)", {"y": y.ravel(), "x": np.tile(x, 8), "g": np.arange(40) // 5})
    design = np.column_stack([np.ones(5), x])

    def fall(slope):
        def loss(v):
            loadings = design @ [[v[0], 0], [v[1], v[2]]]
            cov = loadings @ loadings.T + np.exp(v[3]) * np.eye(5)
            residuals = y - y.mean() - slope * x
            squares = (residuals.T * np.linalg.solve(cov, residuals.T)).sum()
            return 8 * np.linalg.slogdet(2 * np.pi * cov)[1] + squares

        return optimize.minimize(loss, [1, 0.1, 0.3, 0]).fun + 2 * found.loglik

    expected = crossings(fall, found.table.estimate["x"], (-2, 2))
    assert found.profile("x").iloc[0, 1:].tolist() == approx(expected, abs=0.005)
    assert found.table.upper["sd(Intercept|g)"] > 1.3 * found.table.estimate["sd(Intercept|g)"]


def test_each_groups_own_spread_gives_its_mean_its_own_t():
    y = np.random.default_rng(2).normal(size=44)
    spec = "mu[g] ~ Normal(0, 9)\ns[g] ~ HalfNormal(9)\ny ~ Normal(mu[g], s[g])"
    found = mle(spec, {"y": y, "g": ["few"] * 4 + ["many"] * 40})
    for name, own in (("few", y[:4]), ("many", y[4:])):
        expected = stats.ttest_1samp(own, 0).confidence_interval()
        assert ends(found, f"mu[{name}]") == approx(expected, rel=2e-3)
    exact = y[:4].std() * np.sqrt(4 / stats.chi2.ppf(0.025, 3))
    assert found.table.upper["s[few]"] == approx(exact, rel=5e-3)


def test_a_curve_has_the_f_tests_interval():
    x = np.arange(1.0, 9)
    y = 5 * np.exp(-0.3 * x) + np.random.default_rng(3).normal(0, 0.2, 8)
    spec = "a ~ Normal(0, 9)\nk ~ Normal(0, 1)\ns ~ HalfNormal(1)\ny ~ Normal(a*exp(-k*x), s)"
    found = mle(spec, {"x": x, "y": y})

    def squares(k):
        return np.linalg.lstsq(np.exp(-k * x)[:, None], y)[1].item()

    least = squares(found.table.estimate["k"])
    ratios = [6 * (squares(end) / least - 1) for end in ends(found, "k")]
    assert ratios == approx([stats.f.ppf(0.95, 1, 6)] * 2, rel=0.02)


def test_many_nuisance_parameters_widen_an_interval_toward_the_conditional_estimate():
    """In matched pairs the MLE is twice the conditional estimate, log(discordant ratio)."""
    y = np.array([[0, 1]] * 36 + [[1, 0]] * 9)
    data = {"y": y.ravel(), "x": np.tile([0, 1], 45), "pair": np.arange(90) // 2}
    found = mle("y ~ x + C(pair)", data, family="bernoulli")
    assert found.table.estimate["x"] == approx(2 * np.log(4))
    assert found.table.lower["x"] < np.log(4) < found.profile("x").lower.item()
    assert found.interval_method == "adjusted profile likelihood"


def test_a_rare_level_in_large_data_is_profiled():
    count = np.random.default_rng(4).poisson(3, 200_000)
    count[:3] = 1, 0, 1
    data = {"count": count, "g": np.where(np.arange(200_000) < 3, "rare", "usual")}
    found = mle("count ~ 0 + g", data, family="poisson")

    def fall(b):
        return 2 * (2 * (np.log(2 / 3) - b) - 2 + 3 * np.exp(b))

    assert ends(found, "g[rare]") == approx(crossings(fall, np.log(2 / 3), (-5, 5)), abs=1e-3)
    assert found.interval_method.endswith("or profile likelihood where that differs")


def test_beside_an_infinite_estimate_the_end_is_the_exact_tests():
    found = mle("count ~ 1", {"count": [0] * 5}, family="poisson")
    assert ends(found, "Intercept") == approx([-np.inf, np.log(-np.log(0.025) / 5)], abs=1e-3)


def test_the_end_of_a_uniform_has_its_exact_interval():
    found = mle("top ~ HalfNormal(9)\ny ~ Uniform(0, top)", {"y": [1, 4, 2.5, 3, 0.5]})
    assert ends(found, "top") == approx([4, 4 / 0.05 ** (1 / 5)], rel=1e-3)


TWO_MEANS = "a ~ Flat()\nb ~ Flat()\nx ~ Normal(a, 1)\ny ~ Normal(b, 2)\n"


@pytest.mark.parametrize("method", ["mle", "map"])
def test_ratios_and_maxima_have_the_ends_of_their_regions(method):
    spec = TWO_MEANS + "ratio = a / b\nmost = maximum(a, b)"
    near, far = (bf.fit(spec, {"x": [3], "y": [y]}, methods=method).answer(method) for y in (2, 9))
    assert ends(near, "ratio") == [-np.inf, np.inf]
    assert near.table.upper["most"] == approx(2 + 2 * Z, rel=1e-3)
    if method == "mle":
        fieller = np.sort(np.roots([81 - 4 * Z**2, -2 * 27, 9 - Z**2]))
        assert ends(far, "ratio") == approx(fieller, rel=1e-3)


def test_the_last_share_of_a_dirichlet_is_a_binomials_proportion():
    sums = ["w[0]", "w[0] + w[1]", "w[0] + w[1] + w[2]"]
    lines = [f"k{i} ~ Binomial(80, {total})" for i, total in enumerate(sums)]
    spec = "\n".join(["w ~ Dirichlet([2, 3, 2, 2])", *lines])
    found = mle(spec, {"k0": [10], "k1": [35], "k2": [68]})

    def fall(p):
        return 2 * (stats.binom.logpmf(12, 80, 0.15) - stats.binom.logpmf(12, 80, p))

    assert ends(found, "w[3]") == approx(crossings(fall, 0.15, (-0.14, 0.5)), abs=1e-3)


def test_an_error_allows_for_a_discrete_parameter():
    k, n = np.array([12, 15, 17, 19]), np.arange(19, 61)
    found = mle("n ~ DiscreteUniform(1, 60)\np ~ Beta(1, 1)\nk ~ Binomial(n, p)", {"k": k})
    p = k.mean() / n
    weights = special.softmax(stats.binom.logpmf(k[:, None], n, p).sum(axis=0))
    squares = p * (1 - p) / (4 * n) + (p - p[weights.argmax()]) ** 2
    assert found.table.se["p"] == approx(np.sqrt(weights @ squares), rel=0.01)


@settings(max_examples=12)
@given(st.floats(-6, 6), st.floats(-6, 6))
def test_an_interval_holds_its_estimate_strictly(x, y):
    spec = TWO_MEANS + "product = a * b\nleast = minimum(a, b)\nchance = invlogit(a - b)"
    fit = bf.fit(spec, {"x": [x], "y": [y]}, methods=("mle", "map"))
    for table in (fit.mle.table, fit.map.table):
        assert ((table.lower < table.estimate) & (table.estimate < table.upper)).all()


@pytest.mark.parametrize("law", ["TruncatedNormal(m, s, ", "Truncated(Normal(m, s), "])
def test_a_truncated_normal_ends_as_a_uniform(law):
    spec = f"m ~ Normal(0, 99)\ns ~ HalfNormal(99)\ny ~ {law}lower=0, upper=2)"
    fit = bf.fit(spec, {"y": np.linspace(0, 2, 60)}, methods="mle")
    assert fit.mle.loglik == approx(-60 * np.log(2))
    assert [finding.code for finding in fit.findings] == ["infinite"]


def test_a_shape_keeps_its_interval_beside_a_variance_of_zero():
    data = {"y": [0, 1, 2, 2, 3, 4, 7, 1, 5, 2] * 4, "g": np.arange(40) // 10}
    mixed, plain = (mle(f, data, family="negative_binomial") for f in ("y ~ (1 | g)", "y ~ 1"))
    assert mixed.profile("alpha").to_numpy() == approx(plain.profile("alpha").to_numpy(), rel=0.01)
