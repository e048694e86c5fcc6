"""Every row of the distribution table, against PyMC on PyTensor's own evaluator, and SciPy."""

import numpy as np
import pymc as pm
import pytest
from pytest import approx
from scipy import optimize, stats

import bayesfit as bf
from bayesfit.backend import kernels, program
from bayesfit.density.objective import Objective
from bayesfit.language.distributions import DISTRIBUTIONS, REFUSED
from bayesfit.results.problem import Problem

# In each call `m` is any number, `s` and `t` are positive, and `p` is a probability.
PRIORS = {"m": "Normal(0, 2)", "s": "Gamma(3, 2)", "t": "LogNormal(1, 1)", "p": "Beta(2, 3)"}
REAL = [-1.3, 0.2, 0.9, 2.4, 0.5]
POSITIVE = [0.3, 1.2, 0.9, 2.4, 4.5]
UNIT = [0.1, 0.35, 0.5, 0.8, 0.62]
COUNTS = [0, 2, 1, 5, 0]
CALLS = {
    "AsymmetricLaplace(s, m + x, t)": REAL,
    "Beta(s + x, t)": UNIT,
    "Beta(mu=p, nu=t + x)": UNIT,
    "Cauchy(m * x, s)": REAL,
    "ChiSquared(s + x)": POSITIVE,
    "ExGaussian(m * x, s, t)": REAL,
    "Exponential(s * x)": POSITIVE,
    "Gamma(s, t * x)": POSITIVE,
    "Gamma(mu=s * x, sigma=t)": POSITIVE,
    "Gumbel(m * x, s)": REAL,
    "HalfCauchy(s * x)": POSITIVE,
    "HalfNormal(s * x)": POSITIVE,
    "HalfStudentT(t, s * x)": POSITIVE,
    "InverseGamma(s, t * x)": POSITIVE,
    "Kumaraswamy(s * x, t)": UNIT,
    "Laplace(m * x, s)": REAL,
    "LogNormal(m * x, s)": POSITIVE,
    "Logistic(m * x, s)": REAL,
    "LogitNormal(m * x, s)": UNIT,
    "Moyal(m * x, s)": REAL,
    "Normal(m * x, s)": REAL,
    "Normal(m * x, tau=s)": REAL,
    "Pareto(s * x, 0.2)": POSITIVE,
    "Rice(s * x, t)": POSITIVE,
    "SkewNormal(s, m * x, t)": REAL,
    "SkewStudentT(s, t, m * x, 1.5)": REAL,
    "StudentT(t, m * x, s)": REAL,
    "Triangular(-3, 3 + s, m * x)": REAL,
    "TruncatedNormal(m * x, s, lower=-2, upper=3)": REAL,
    "Uniform(-2 - s, 3 + t * x)": REAL,
    "VonMises(m * x, s)": REAL,
    "Wald(s * x, t)": POSITIVE,
    "Weibull(s, t * x)": POSITIVE,
    "Bernoulli(logit_p=m * x)": [0, 1, 1, 0, 1],
    "Bernoulli(invcloglog(m * x))": [0, 1, 1, 0, 1],
    "BetaBinomial(s * x, t, 6)": COUNTS,
    "Binomial(6, invprobit(m * x))": COUNTS,
    "Categorical(logit_p=columns(0, m * x, s))": [0, 2, 1, 1, 0],
    "Categorical([p / 2, p / 2, 1 - p])": [0, 2, 1, 1, 0],
    "DiscreteWeibull(p, s * x)": COUNTS,
    "Geometric(p ** x)": [1, 2, 1, 5, 3],
    "NegativeBinomial(exp(m * x), s)": COUNTS,
    "OrderedLogistic(m * x, [-s, t])": [0, 2, 1, 1, 0],
    "OrderedProbit(m * x, [-s, t])": [0, 2, 1, 1, 0],
    "Poisson(exp(m * x))": COUNTS,
    "HurdleGamma(p, s, t * x)": [0, 1.2, 0.9, 0, 4.5],
    "HurdleLogNormal(p, m * x, s)": [0, 1.2, 0.9, 0, 4.5],
    "HurdleNegativeBinomial(p, s * x, t)": COUNTS,
    "HurdlePoisson(p, s * x)": COUNTS,
    "ZeroInflatedBinomial(p, 6, invlogit(m * x))": COUNTS,
    "ZeroInflatedNegativeBinomial(p, s * x, t)": COUNTS,
    "ZeroInflatedPoisson(p, s * x)": COUNTS,
    "NormalMixture([p, 1 - p], [m, -1], [s, t])": REAL,
    "Mixture([p, 1 - p], [Normal(m * x, s), StudentT(4, 0, t)])": REAL,
    "Mixture([p, 1 - p], Poisson([s, t]))": COUNTS,
    "Dirichlet([s, t])": [[0.2, 0.8], [0.5, 0.5], [0.9, 0.1], [0.3, 0.7], [0.6, 0.4]],
    "Multinomial(4, softmax(columns(0, m * x)))": [[1, 3], [2, 2], [4, 0], [0, 4], [3, 1]],
    "MvNormal(columns(m * x, 0), [[s + 1, p], [p, t + 1]])": [
        [0.2, 1],
        [5, 2],
        [9, 1],
        [3, 7],
        [6, 4],
    ],
    "Truncated(Gamma(s, t * x), lower=0.1, upper=6)": POSITIVE,
    "Truncated(Poisson(s * x), lower=1)": [1, 2, 1, 5, 3],
    "Truncated(StudentT(t, m * x, s), lower=-2)": REAL,
    "Censored(Normal(m * x, s), lower=-1.3, upper=2.4)": REAL,
    "Censored(Weibull(s, t * x), event=x > 0.7)": POSITIVE,
    "Censored(Gamma(s, t * x), event=x > 0.7)": POSITIVE,
    "Censored(Exponential(s * x), event=x > 0.7)": POSITIVE,
    "Censored(NegativeBinomial(s * x, t), upper=5)": COUNTS,
}
ONLY_WITH_CHOICES = {"DiscreteUniform", "HyperGeometric"}


def model_for(call):
    used = [name for name in PRIORS if any(token == name for token in _words(call))]
    return bf.Model("\n".join([*(f"{name} ~ {PRIORS[name]}" for name in used), f"y ~ {call}"]))


def _words(call):
    return "".join(c if c.isalnum() or c == "_" else " " for c in call).split()


def test_the_calls_cover_the_table():
    covered = {call.partition("(")[0] for call in CALLS} | ONLY_WITH_CHOICES
    declarations = [name for name, row in DISTRIBUTIONS.items() if row.declaration]
    assert covered | {"Flat", "HalfFlat", *declarations} == set(DISTRIBUTIONS)


def test_every_distribution_of_pymc_is_in_the_table_or_refused_by_name():
    from pymc.distributions import continuous, discrete

    names = [
        n for n in (*continuous.__all__, *discrete.__all__) if hasattr(getattr(pm, n, None), "dist")
    ]
    assert set(names) <= set(DISTRIBUTIONS) | set(REFUSED)
    with pytest.raises(bf.SpecError, match="has no `PolyaGamma`"):
        bf.Model("h ~ HalfNormal(1)\ny ~ PolyaGamma(h)")


@pytest.mark.parametrize("call", CALLS)
def test_value_and_derivatives_match_pymc_without_loops(call, monkeypatch):
    def array_kernel_only(node, examples):
        kernel = kernels.array_kernel(node, examples)
        constant = type(getattr(node.op, "core_op", node.op)).__name__ in (
            "ARange",
            "Eye",
            "Nonzero",
            "Tri",
        )
        assert kernel or constant, f"{node.op} would run one point at a time"
        return kernel

    monkeypatch.setattr(program, "array_kernel", array_kernel_only)
    model, data = model_for(call), {"x": [0.5, 0.8, 1.0, 1.3, 0.6], "y": CALLS[call]}
    density = Problem(model.bind(data)).density
    objective = Objective(density, "posterior")
    points = np.random.default_rng(1).uniform(0.1, 0.6, (3, density.size))
    reference = model.to_pymc(data)
    names = [variable.name for variable in reference.value_vars]
    logp = reference.compile_logp(mode="FAST_COMPILE")

    def expected(x):
        return float(logp(dict(zip(names, x, strict=True))))

    x, steps = points[0], 1e-5 * np.eye(density.size)
    with np.errstate(all="ignore"):
        value, gradient = objective.gradient(x)
        assert objective.values(points) == approx([expected(p) for p in points], rel=1e-7)
        assert value == approx(expected(x), rel=1e-7)
        slopes = [(expected(x + step) - expected(x - step)) / 2e-5 for step in steps]
        assert gradient == approx(slopes, rel=1e-5, abs=1e-6)
        bends = [
            (objective.gradient(x + s)[1] - objective.gradient(x - s)[1]) / 2e-5 for s in steps
        ]
        curvature = objective.curvature(x)
    inverse = np.linalg.inv(curvature.axes)
    assert -inverse.T @ curvature.matrix @ inverse == approx(np.array(bends), rel=1e-4, abs=1e-4)


def test_the_back_end_agrees_with_pytensors_default_one():
    text = "a ~ Normal(0, 1)\nk ~ Gamma(2, 1)\ny ~ NegativeBinomial(exp(a * x), k)"
    model, data = bf.Model(text), {"x": [0.5, 0.8, 1.0, 1.3, 0.6], "y": COUNTS}
    reference = model.to_pymc(data)
    both = reference.compile_fn(
        [reference.logp(), reference.dlogp()], inputs=reference.value_vars, point_fn=False
    )
    value, gradient = Objective(Problem(model.bind(data)).density, "posterior").gradient(
        np.array([0.3, -0.2])
    )
    assert (value, *gradient) == approx(np.hstack(both(np.array(0.3), np.array(-0.2))))


SCIPY = {
    "Gumbel(m, s)": lambda m, s: stats.gumbel_r(m, s),
    "Logistic(m, s)": lambda m, s: stats.logistic(m, s),
    "Cauchy(m, s)": lambda m, s: stats.cauchy(m, s),
    "Moyal(m, s)": lambda m, s: stats.moyal(m, s),
    "Weibull(s, t)": lambda s, t: stats.weibull_min(s, scale=t),
    "InverseGamma(s, t)": lambda s, t: stats.invgamma(s, scale=t),
    "Wald(s, t)": lambda s, t: stats.invgauss(s / t, scale=t),
    "Rice(s, t)": lambda s, t: stats.rice(s / t, scale=t),
    "BetaBinomial(s, t, 20)": lambda s, t: stats.betabinom(20, s, t),
    "Truncated(Gamma(s, 1 / t), upper=9)": lambda s, t: stats.truncate(
        stats.make_distribution(stats.gamma)(a=s) * t, ub=9
    ),
}


@pytest.mark.parametrize("call", SCIPY)
def test_the_mle_is_scipys(call):
    make, truth = SCIPY[call], (3.0, 1.5)
    frozen, generator = make(*truth), np.random.default_rng(2)
    y = (
        frozen.rvs(200, random_state=generator)
        if hasattr(frozen, "rvs")
        else frozen.sample(200, rng=generator)
    )
    log_density = "logpmf" if "Binomial" in call else "logpdf"
    found = optimize.minimize(
        lambda v: -getattr(make(*v), log_density)(y).sum(),
        truth,
        method="Nelder-Mead",
        options={"xatol": 1e-7, "fatol": 1e-9},
    )
    mle = model_for(call).fit({"y": y}, methods="mle").mle
    assert mle.table.estimate.to_numpy() == approx(found.x, rel=1e-5)
    assert mle.loglik == approx(-found.fun)


@pytest.mark.parametrize(
    ("call", "survival"),
    [
        ("Weibull(2, s)", stats.weibull_min(2).logsf),
        ("Exponential(s)", stats.expon().logsf),
        ("Gamma(2, s)", stats.gamma(2).logsf),
        ("Logistic(0, s)", stats.logistic().logsf),
        ("HalfNormal(s)", stats.halfnorm().logsf),
        ("Gumbel(0, s)", stats.gumbel_r().logsf),
        ("Laplace(0, s)", stats.laplace().logsf),
        ("StudentT(30, 0, s)", stats.t(30).logsf),
    ],
)
def test_censoring_far_in_the_tail_keeps_its_digits(call, survival):
    model = bf.Model(f"s ~ HalfFlat()\ny ~ Censored({call}, upper=35)")
    assert model.loglik({"y": [35.0]}, s=1) == approx(survival(35.0), rel=1e-6)


@pytest.mark.parametrize(
    ("prior", "edge"),
    [
        ("Truncated(Gamma(2, 1), upper=5)", 0),
        ("Pareto(2, 1.5)", 1.5),
        ("Triangular(1, 4, 2)", 1),
        ("LogitNormal(0, 1)", 0),
        ("ChiSquared(3)", 0),
        ("TruncatedNormal(0, 1, lower=-2)", -2),
        ("Mixture([0.5, 0.5], [Gamma(2, 1), Beta(2, 2)])", 0),
    ],
)
def test_the_mle_stays_in_the_priors_support(prior, edge):
    fit = bf.fit(f"m ~ {prior}\ny ~ Normal(m, 1)", {"y": [-4, -5, -3]}, methods="mle")
    assert fit.mle.table.estimate["m"] == edge
    assert "boundary" in [finding.code for finding in fit.findings]


def test_a_hypergeometric_count_gives_the_capture_recapture_estimate():
    candidates = ", ".join(str(n) for n in range(30, 120))
    spec = f"N ~ Choice([{candidates}])\nmarked ~ HyperGeometric(N, 20, 15)"
    assert bf.fit(spec, {"marked": 7}, methods="mle").mle.table.estimate["N"] == 20 * 15 // 7


def test_a_mixture_that_ends_at_zero_refuses_a_value_above_it():
    spec = "w ~ Beta(2, 2)\ny ~ Mixture([w, 1 - w], [Uniform(-1, 0), Uniform(-3, 0)])"
    with pytest.raises(bf.DataError, match=r"0\.25 in row 3.*a component's range"):
        bf.Model(spec).loglik({"y": [-0.5, -2, 0.25]}, w=0.4)
    expected = np.log(0.4 + 0.6 / 3) + np.log(0.6 / 3)
    assert bf.Model(spec).loglik({"y": [-0.5, -2]}, w=0.4) == pytest.approx(expected)
