"""Group effects, against dense algebra."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from scipy import optimize, special, stats

import bayesfit as bf
from bayesfit.density import precision
from bayesfit.density.marginal import Marginal
from bayesfit.optimize.peaks import Start
from bayesfit.optimize.search import Searcher
from bayesfit.results.problem import Problem
from bayesfit.sampling import sample
from bayesfit.sampling.target import MarginalPosterior
from bayesfit.sampling.whitened import Whitened

rng = np.random.default_rng(4)
GROUPS, ROWS = 40, 280
D = pd.DataFrame(
    {
        "g": rng.permutation(ROWS) % GROUPS,
        "h": rng.integers(5, size=ROWS),
        "x": rng.normal(size=ROWS),
    }
)
U = rng.normal(size=(GROUPS, 2))
ETA = 0.5 * D.x + U[D.g, 0] + 0.6 * U[D.g, 1] * D.x + 0.4 * D.h - 1
D = D.assign(
    y=ETA + rng.normal(size=ROWS), k=rng.poisson(np.exp(ETA / 2)), outer=D.g // 4, w=U[D.g, 1]
)
PRIORS = "m ~ Normal(0, 5)\nb ~ Normal(0, 5)\ns ~ HalfNormal(3)\nt ~ HalfNormal(3)\n"


def indicators(column):
    return pd.get_dummies(column).to_numpy(float)


@pytest.mark.parametrize("dense_cells", [0, 300_000], ids=["sparse", "dense"])
def test_the_marginal_likelihood_is_the_multivariate_normal(dense_cells, monkeypatch):
    monkeypatch.setattr(precision, "_DENSE_CELLS", dense_cells)
    data = D.assign(h=np.arange(ROWS) % 93)
    values = {
        "Intercept": 0.2, "x": 0.4, "sigma": 1.1, "sd(Intercept|g)": 0.9, "sd(x|g)": 0.5,
        "cor(Intercept,x|g)": -0.3, "sd(Intercept|h)": 0.7, "sd(Intercept|outer)": 0.6,
    }  # fmt: skip
    same = {name: indicators(data[name]) @ indicators(data[name]).T for name in ("g", "h", "outer")}
    x = data.x.to_numpy()
    within = 0.81 + 0.25 * np.outer(x, x) - 0.3 * 0.9 * 0.5 * (x[:, None] + x)
    covariance = 1.21 * np.eye(ROWS) + within * same["g"] + 0.49 * same["h"] + 0.36 * same["outer"]
    model = bf.Model("y ~ x + (x | g) + (1 | h) + (1 | outer)")
    assert model.loglik(data, values) == approx(
        stats.multivariate_normal(0.2 + 0.4 * x, covariance).logpdf(data.y)
    )
    assert_gradient_is_right(model, data)


@pytest.mark.parametrize(
    "noise", ["s", "s * exp(x / 3)"], ids=["one sigma", "a sigma for each row"]
)
def test_sparsely_crossed_intercepts_give_the_multivariate_normal(noise, monkeypatch):
    monkeypatch.setattr(precision, "_DENSE_CELLS", 0)
    data = D.assign(g=np.arange(ROWS) % 139, h=D.g, k=np.arange(ROWS) // 20)
    model = bf.Model(
        f's ~ HalfNormal(3)\nmu = linear("(1 | g) + (1 | h) + (1 | k)")\ny ~ Normal(mu, {noise})'
    )
    assert not Marginal(Problem(model.bind(data)).density, "mle").latent.layout.is_dense
    sds = {"g": 0.9, "h": 0.7, "k": 0.4}
    sigmas = 1.1 * np.exp(data.x / 3 * (noise != "s"))
    covariance = np.diag(sigmas**2)
    for name, sd in sds.items():
        covariance += sd**2 * indicators(data[name]) @ indicators(data[name]).T
    values = {f"mu[sd(Intercept|{name})]": sd for name, sd in sds.items()}
    assert model.loglik(data, values | {"mu[Intercept]": 0.2, "s": 1.1}) == approx(
        stats.multivariate_normal(np.full(ROWS, 0.2), covariance).logpdf(data.y)
    )
    assert_gradient_is_right(model, data)


@pytest.mark.parametrize("formula", ["y ~ x + (1 | g) + (1 | h)", "y ~ x + (x | g)"])
def test_centred_effects_have_the_right_gradient(formula):
    density = Problem(bf.Model(formula).bind(D)).density
    mode = Searcher(density, Start(density.prior.centre())).search("posterior").best
    space = Whitened(MarginalPosterior(density, mode), mode, "centred")
    u, direction = np.random.default_rng(0).normal(0, 0.5, (2, space.count))
    ahead, behind = (space.value(u + side * direction) for side in (1e-6, -1e-6))
    assert space.log_density(u)[1] @ direction == approx((ahead - behind) / 2e-6, rel=1e-5)


def test_paths_over_centred_effects_match_quadrature(monkeypatch):
    monkeypatch.setattr(sample, "_has_expensive_effects", lambda *_: True)
    y = np.random.default_rng(1).normal(0, 1.2, 60)
    spec = "t ~ HalfNormal(1)\na[g] ~ Normal(0, t)\ny ~ Normal(a[g], 0.3)"
    posterior = bf.fit(spec, {"g": np.arange(60), "y": y}, methods="posterior", seed=1).posterior
    assert posterior.sampler == "Hamiltonian Monte Carlo"
    t = np.linspace(0.5, 2.5, 1000)
    masses = special.softmax(stats.norm.logpdf(y[:, None], 0, np.hypot(t, 0.3)).sum(0) - t**2 / 2)
    means = {"t": masses @ t, "a[0]": y[0] * masses @ (t**2 / (t**2 + 0.09))}
    for row, mean in means.items():
        found = posterior.table.loc[row]
        assert found["mean"] == approx(mean, abs=4 * found.mcse_mean)
    assert posterior.table.sd["t"] == approx(np.sqrt(masses @ t**2 - means["t"] ** 2), rel=0.08)


def assert_gradient_is_right(model, data):
    objective = Marginal(Problem(model.bind(data)).density, "map")
    x = np.random.default_rng(0).uniform(-0.5, 0.5, objective.size)
    steps = 1e-5 * np.eye(len(x))
    slopes = (objective.values(x + steps) - objective.values(x - steps)) / 2e-5
    assert objective.gradient(x)[1] == approx(slopes, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize(
    ("spec", "family"),
    [
        ("k ~ x + (x | g) + (1 | h)", "negative_binomial"),
        ('mu = linear("x + (1 | g)")\nlog_s = linear("(1 | h)")\ny ~ Normal(mu, exp(log_s))', None),
        (
            "t ~ HalfNormal(1)\nX = columns(x, w, h)\nb[3] ~ Normal(0, t)\nk ~ Poisson(exp(X @ b))",
            None,
        ),
    ],
)
def test_the_gradient_of_laplaces_method(spec, family):
    assert_gradient_is_right(bf.Model(spec, family=family), D)


def test_laplaces_method_for_counts():
    def one_group(rows):
        def cost(u):
            return -stats.poisson.logpmf(
                rows.k, np.exp(0.3 * rows.x + u)
            ).sum() - stats.norm.logpdf(u, 0, 0.8)

        mode = optimize.minimize_scalar(cost, tol=1e-12).x
        curvature = np.exp(0.3 * rows.x + mode).sum() + 0.8**-2
        return -cost(mode) + np.log(2 * np.pi / curvature) / 2

    model = bf.Model("k ~ x + (1 | g)", family="poisson")
    value = model.loglik(D, {"Intercept": 0, "x": 0.3, "sd(Intercept|g)": 0.8})
    assert value == approx(sum(one_group(rows) for _, rows in D.groupby("g")))


@pytest.mark.filterwarnings("ignore")
def test_the_mle_and_the_conditional_estimates_match_statsmodels():
    expected = smf.mixedlm("y ~ x", D, groups="g", re_formula="~x").fit(
        reml=False, method="nm", maxiter=2000, xtol=1e-7, ftol=1e-10
    )
    mle = bf.fit("y ~ x + (x | g)", D, methods="mle").mle
    assert mle.loglik == approx(expected.llf, abs=1e-4)
    own = mle.effects.loc[["Intercept|g[7]", "x|g[7]"]]
    assert own.estimate.to_numpy() == approx(expected.random_effects[7], abs=2e-3)
    assert own.se.to_numpy() == approx(np.sqrt(np.diag(expected.random_effects_cov[7])), rel=2e-3)


@pytest.mark.parametrize(
    ("lines", "formula"),
    [
        ("a[g] ~ Normal(m, t)\ny ~ Normal(a[g] + b*x, s)", "(1 | g)"),
        ("z[g] ~ Normal(0, 1)\ny ~ Normal(m + z[g]*t + b*x, s)", "(1 | g)"),
        ("z[g] ~ Normal(0, 1)\na[g] = m + t*z[g]\ny ~ Normal(a[g] + b*x, s)", "(1 | g)"),
        ("c ~ Flat()\na[g] ~ Normal(m + c*w, t)\ny ~ Normal(a[g] + b*x, s)", "w + (1 | g)"),
        ("a[g, h] ~ Normal(m, t)\ny ~ Normal(a[g, h] + b*x, s)", "(1 | g:h)"),
        (
            "v ~ HalfNormal(1)\nq[outer] ~ Normal(m, v)\na[g] ~ Normal(q[outer], t)\n"
            "y ~ Normal(a[g] + b*x, s)",
            "(1 | outer/g)",
        ),
        (
            "S[2, 2] ~ Covariance(HalfNormal(1))\nu[g, 2] ~ MvNormal([m, b], S)\n"
            "y ~ Normal(u[g, 0] + u[g, 1]*x, s + 0*t)",
            "(x | g)",
        ),
        (
            "v ~ HalfNormal(1)\nu[g, 2] ~ Normal([m, b], [t, v])\n"
            "y ~ Normal(u[g, 0] + u[g, 1]*x, s)",
            "(x || g)",
        ),
    ],
)
def test_every_spelling_has_the_same_likelihood(lines, formula):
    spelt, short = (
        bf.fit(spec, D, methods="mle").mle for spec in (PRIORS + lines, f"y ~ x + {formula}")
    )
    assert spelt.loglik == approx(short.loglik)
    assert spelt.table.se["b"] == approx(short.table.se["x"], rel=1e-3)


def test_the_posterior_of_counts_in_groups_matches_quadrature():
    data = D[D.g < 6]
    spec = "t ~ HalfNormal(1)\nm ~ Normal(0, 1)\nu[g] ~ Normal(m, t)\nk ~ Poisson(exp(u[g]))"
    m, t = np.meshgrid(np.linspace(-2, 2, 81), np.linspace(0.0125, 3, 120))
    nodes, weights = special.roots_hermitenorm(120)
    u = m[..., None] + t[..., None] * nodes
    totals = data.groupby("g").k.agg(["sum", "size"]).to_numpy()
    each = [np.exp(total * u - size * np.exp(u)) * weights for total, size in totals]
    mass = stats.norm.pdf(m) * stats.norm.pdf(t) * np.prod([e.sum(axis=-1) for e in each], axis=0)
    first = (each[0] * u).sum(axis=-1) / each[0].sum(axis=-1)
    for sampler, name in (("auto", "Metropolis within Gibbs"), ("nuts", "NUTS")):
        posterior = bf.fit(
            spec, data, methods="posterior", seed=1, sampler=sampler, ess=400
        ).posterior
        assert posterior.sampler == name
        for row, grid in {"m": m, "t": t, "u[0]": first}.items():
            mean, error = posterior.table.loc[row, ["mean", "mcse_mean"]]
            assert mean == approx(np.average(grid, weights=mass), abs=4 * error)


def test_effects_that_are_not_normal_get_a_posterior_and_a_reason():
    spec = (
        "a ~ Gamma(2, 0.5)\nb ~ Gamma(2, 0.5)\np[h] ~ Beta(a, b)\nyes = y > 0\n"
        "yes ~ Bernoulli(p[h])"
    )
    fit = bf.fit(spec, D, seed=1)
    assert [(f.code, f.method) for f in fit.findings] == [
        ("no_marginal", "mle"),
        ("no_marginal", "map"),
    ]
    assert fit.mle.table.estimate.isna().all()
    assert fit.posterior.table["mean"]["p[2]"] == approx((D.y > 0)[D.h == 2].mean(), abs=0.04)


def test_a_correlation_on_its_edge_is_exactly_one():
    noise = np.random.default_rng(0).normal(size=(2, ROWS))
    data = pd.concat([D.assign(y=U[D.g, 0] * (2 + D.x) + sign * noise[0]) for sign in (1, -1)])
    fit = bf.fit("y ~ x + (x | g)", data, methods="mle")
    assert fit.mle.table.estimate["cor(Intercept,x|g)"] == 1
    assert [f.code for f in fit.findings] == ["boundary"]


@pytest.mark.parametrize(("response", "family"), [("y", "gaussian"), ("k", "poisson")])
def test_weights_equal_repeated_rows_within_groups(response, family):
    data, formula = D.assign(n=np.arange(ROWS) % 4), f"{response} ~ x + (x | outer)"
    weighted = bf.fit(formula, data, family=family, weights="n", methods="mle").mle
    repeated = bf.fit(
        formula, data.loc[data.index.repeat(data.n)], family=family, methods="mle"
    ).mle
    assert weighted.loglik == approx(repeated.loglik)
    assert weighted.table.to_numpy() == approx(repeated.table.to_numpy(), rel=1e-3)
