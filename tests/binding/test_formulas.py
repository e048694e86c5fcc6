"""Families, links and design matrices against statsmodels; and the default priors."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx
from scipy import optimize, special, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel
from statsmodels.othermod.betareg import BetaModel
from statsmodels.tools.numdiff import approx_hess

import bayesfit as bf
from bayesfit.language.families import FAMILIES

ROWS = 300
rng = np.random.default_rng(3)
D = pd.DataFrame(
    {
        "x": rng.normal(size=ROWS),
        "t": rng.uniform(1, 5, ROWS),
        "g": rng.choice(["a", "b", "c"], ROWS),
        "n": rng.integers(1, 4, ROWS),
    }
)
ETA = 0.3 + 0.6 * D.x + 0.5 * (D.g == "b")
D = D.assign(
    y=ETA + rng.standard_t(4, ROWS),
    yes=(rng.logistic(ETA) > 0).astype(int),
    hits=rng.binomial(6, special.expit(ETA)),
    count=rng.negative_binomial(3, 3 / (3 + 3 * np.exp(ETA))) * (rng.random(ROWS) < 0.8),
    time=np.exp(ETA) * rng.gamma(3, 1 / 3, ROWS),
    seen=(rng.random(ROWS) < 0.7).astype(int),
    share=rng.beta(8 * special.expit(ETA), 8 * special.expit(-ETA)),
    rank=np.digitize(rng.logistic(ETA), [-0.5, 1]),
)
DESIGN = pd.DataFrame(
    {"Intercept": 1.0, "x": D.x, "g[T.b]": (D.g == "b") * 1.0, "g[T.c]": (D.g == "c") * 1.0}
)
links = sm.families.links
TIGHT = {"method": "bfgs", "gtol": 1e-8, "maxiter": 2000, "disp": 0}


def glm(response, family):
    return sm.GLM(response, DESIGN, family=family).fit(method="newton", tol=1e-12)


# The response, the family, the link, and statsmodels' fit of the same coefficients.
CASES = [
    ("y", "gaussian", None, lambda: sm.OLS(D.y, DESIGN).fit()),
    ("time", "gaussian", "log", lambda: glm(D.time, sm.families.Gaussian(links.Log()))),
    ("time", "lognormal", None, lambda: sm.OLS(np.log(D.time), DESIGN).fit()),
    ("yes", "bernoulli", None, lambda: sm.Logit(D.yes, DESIGN).fit(disp=0)),
    ("yes", "bernoulli", "probit", lambda: sm.Probit(D.yes, DESIGN).fit(disp=0)),
    ("yes", "bernoulli", "cloglog", lambda: glm(D.yes, sm.families.Binomial(links.CLogLog()))),
    (
        "cbind(hits, 6 - hits)",
        "binomial",
        None,
        lambda: glm(np.c_[D.hits, 6 - D.hits], sm.families.Binomial()),
    ),
    ("count", "poisson", None, lambda: sm.Poisson(D["count"], DESIGN).fit(disp=0)),
    (
        "count",
        "negative_binomial",
        None,
        lambda: sm.NegativeBinomial(D["count"], DESIGN).fit(**TIGHT),
    ),
    (
        "count",
        "zero_inflated_poisson",
        None,
        lambda: sm.ZeroInflatedPoisson(D["count"], DESIGN).fit(**TIGHT),
    ),
    (
        "count",
        "zero_inflated_negative_binomial",
        None,
        lambda: sm.ZeroInflatedNegativeBinomialP(D["count"], DESIGN).fit(**TIGHT),
    ),
    ("time", "gamma", None, lambda: glm(D.time, sm.families.Gamma(links.Log()))),
    ("time", "exponential", None, lambda: glm(D.time, sm.families.Gamma(links.Log()))),
    ("share", "beta", None, lambda: BetaModel(D.share, DESIGN).fit(**TIGHT)),
    (
        "rank",
        "ordinal",
        None,
        lambda: OrderedModel(D["rank"], DESIGN.iloc[:, 1:], distr="logit").fit(**TIGHT),
    ),
]
OWN_LIKELIHOOD = {"gamma", "exponential", "lognormal"}  # statsmodels' is of something else


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("response", "family", "link", "reference"), CASES)
def test_families_match_statsmodels(response, family, link, reference):
    fit, expected = bf.fit(f"{response} ~ x + g", D, family=family, link=link, seed=1), reference()
    names = [name for name in DESIGN if name in expected.params]
    table = fit.mle.table.loc[names]
    assert table.estimate.to_numpy() == approx(expected.params[names], rel=1e-4, abs=1e-5)
    if family not in OWN_LIKELIHOOD and (family, link) != ("gaussian", "log"):
        assert fit.mle.loglik == approx(expected.llf)
    if family not in (*OWN_LIKELIHOOD, "gaussian"):
        information = -approx_hess(expected.params.to_numpy(), expected.model.loglike)
        errors = pd.Series(np.sqrt(np.diag(np.linalg.inv(information))), expected.params.index)
        assert table.se.to_numpy() == approx(errors[names], rel=1e-4)
    assert (abs(fit.map.table.estimate[names] - table.estimate) < 0.1 * table.se).all()
    too_narrow = family in ("poisson", "zero_inflated_poisson")  # for negative binomial counts
    assert [finding.code for finding in fit.findings] == ["overdispersed"] * too_narrow


def test_the_tests_cover_the_families():
    others = {"categorical", "weibull", "student_t", "beta_binomial"}
    assert {case[1] for case in CASES} | others == set(FAMILIES)


def test_the_beta_binomial_maximizes_scipys_likelihood():
    hits = np.random.default_rng(1).binomial(6, D.share)
    mle = bf.fit("cbind(k, 6 - k) ~ x", D.assign(k=hits), family="beta_binomial", methods="mle").mle

    def loss(v):
        p, nu = special.expit(v[0] + v[1] * D.x), np.exp(v[2])
        return -stats.betabinom.logpmf(hits, 6, p * nu, (1 - p) * nu).sum()

    best = optimize.minimize(loss, [0, 0, 1], tol=1e-9)
    assert mle.loglik == pytest.approx(-best.fun)
    assert mle.table.estimate.tolist() == pytest.approx([*best.x[:2], np.exp(best.x[2])], rel=1e-3)


def test_categorical_matches_statsmodels():
    mle = bf.fit("rank ~ x + g", D, family="categorical", methods="mle").mle
    expected = sm.MNLogit(D["rank"], DESIGN).fit(disp=0)
    assert mle.table.estimate[["1[x]", "2[x]"]].to_numpy() == approx(expected.params.loc["x"])
    assert mle.loglik == approx(expected.llf)


def test_weibull_and_student_t_match_scipy():
    weibull = bf.fit(
        "censored(time, seen) ~ 1", D, family="weibull", methods="mle"
    ).mle.table.estimate
    shape, _, scale = stats.weibull_min.fit(
        stats.CensoredData.right_censored(D.time, D.seen == 0), floc=0
    )
    assert weibull.to_numpy() == approx([np.log(scale), shape], rel=1e-3)
    nu, mu, sigma = stats.t.fit(D.y)
    student = bf.fit("y ~ 1", D, family="student_t", methods="mle").mle.table.estimate
    assert student.to_numpy() == approx([mu, sigma, nu], rel=1e-3)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("x * g", None),
        ("0 + g + g:x", None),
        ("(x + t + g)**2 - x:t", None),
        ("C(n) + log(t) + I(x**2)", "C(n) + np.log(t) + I(x**2)"),
        ("C(g, Sum) + x", None),
        ("C(g, contr.treatment('b'))", "C(g, Treatment('b'))"),
        ("scale(t) + center(x)", "standardize(t, ddof=1) + center(x)"),
        ("bs(t, df=5)", None),
    ],
)
def test_designs_match_statsmodels(ours, theirs):
    mle, expected = (
        bf.fit(f"y ~ {ours}", D, methods="mle").mle,
        smf.ols(f"y ~ {theirs or ours}", D).fit(),
    )
    assert sorted(mle.table.estimate.drop("sigma")) == approx(sorted(expected.params))
    assert mle.loglik == approx(expected.llf)


def test_a_wide_factor_is_held_sparse_and_fits_alike():
    data = D.assign(site=[f"s{i % 40}" for i in range(ROWS)])
    table = bf.fit("y ~ site + x", data, methods="mle").mle.table
    expected = smf.ols("y ~ site + x", data).fit()
    assert table.lower.drop("sigma").to_dict() == approx(expected.conf_int()[0].to_dict())


def test_a_dot_stands_for_the_other_columns():
    fit = bf.fit("y ~ . - t", D[["y", "x", "t"]], methods="mle")
    assert list(fit.mle.table.index) == ["Intercept", "x", "sigma"]


def test_a_predictor_called_sigma_does_not_hide_the_noise():
    fit = bf.fit("y ~ sigma", D.assign(sigma=D.x), methods="mle")
    assert list(fit.mle.table.index) == ["Intercept", "sigma", "sigma_"]


def test_the_later_label_is_the_success():
    data = D.assign(outcome=np.where(D.yes, "won", "lost"))
    fit = bf.fit("outcome ~ 1", data, family="bernoulli", methods="mle")
    assert fit.mle.table.estimate["Intercept"] == approx(special.logit(D.yes.mean()))
    assert '["lost", "won"]' in str(fit.model)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ I(x * eval('2'))",
        "y ~ x.__class__()",
        "y ~ {open('f')}",
        "y ~ C(g, exit())",
        "y ~ I([c for c in x])",
        "y ~ bs(x, df=quit())",
    ],
)
def test_a_formula_runs_no_code(formula, monkeypatch):
    monkeypatch.setattr(
        "formulaic.materializers.base.stateful_eval", lambda *_, **__: pytest.fail("eval")
    )
    with pytest.raises(bf.SpecError):
        bf.fit(formula, D)
    assert bf.fit("y ~ I(x**2) + poly(t, 2) + C(n)", D, methods="mle").mle.loglik < 0


def test_a_users_intercept_prior_is_on_the_reported_intercept():
    data = D.assign(x=D.x + 50)
    priors = {"Intercept": "Normal(0, 1)", "x": "Normal(0, 2)"}
    estimate = bf.fit("y ~ x", data, priors=priors, methods="map").map.table.estimate
    design = np.c_[np.ones(ROWS), data.x]
    ridge = design.T @ design + estimate["sigma"] ** 2 * np.diag([1, 0.25])
    assert estimate.to_numpy()[:2] == approx(np.linalg.solve(ridge, design.T @ data.y))


def test_linear_puts_a_regression_on_an_asymptote():
    top = np.where(D.g == "a", 100, 140)
    data = D.assign(size=top * (1 - np.exp(-0.7 * D.t)) + D.x)
    spec = (
        'top = linear("g")\nk ~ HalfNormal(2)\ns ~ HalfNormal(5)\n'
        "size ~ Normal(top * (1 - exp(-k * t)), s)"
    )
    fit = bf.fit(spec, data, priors={"top[g[T.c]]": "Normal(0, 0.01)"}, methods="mle,map")
    assert fit.mle.table.estimate[["top[Intercept]", "top[g[T.c]]", "k"]].to_numpy() == approx(
        [100, 40, 0.7], rel=0.02
    )
    assert abs(fit.map.table.estimate["top[g[T.c]]"]) < 0.1


@pytest.mark.parametrize(
    ("response", "family"), [("y", "gaussian"), ("yes", "bernoulli"), ("count", "poisson")]
)
def test_default_priors_leave_correlated_columns_alone(response, family):
    data = D.assign(year=2000 + 5 * D.x)
    fit = bf.fit(f"{response} ~ year + I(year**2) + g", data, family=family, methods="mle,map")
    assert (abs(fit.map.table.estimate - fit.mle.table.estimate) < 0.1 * fit.mle.table.se).all()


def test_default_priors_do_not_overflow_a_log_link():
    random = np.random.default_rng(1)
    skewed = {f"x{j}": np.exp(2 * random.normal(size=ROWS)) for j in range(15)}
    model = bf.Model(f"count ~ {' + '.join(skewed)} + (1 | g)", family="poisson")
    assert model.simulate(D.assign(**skewed), draws=300, seed=1)["count"].max() < 1e15
