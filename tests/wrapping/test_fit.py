"""`bayesfit.fit` of a PyMC model, against algebra, SciPy, statsmodels and the same spec."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from pytensor.compile.ops import wrap_py
from pytest import approx
from scipy import linalg, optimize, signal, sparse, stats

import bayesfit as bf
from bayesfit.backend import kernels
from bayesfit.density.objective import Objective
from bayesfit.results.problem import Problem
from bayesfit.wrapping.wrapped import wrap

pytestmark = pytest.mark.filterwarnings(
    "ignore::pymc.exceptions.ImputationWarning", "ignore:invalid value encountered in cast"
)
_random = np.random.default_rng(11)
G, X = np.repeat(np.arange(12), 6), _random.normal(size=72)
Y = (
    1
    + X * (0.5 + _random.normal(0, 0.6, 12)[G])
    + _random.normal(size=12)[G]
    + _random.normal(0, 0.5, 72)
)
COUNTS = _random.poisson(np.exp(0.5 + 0.6 * _random.normal(size=12)[G]))


def codes(fit):
    return {finding.code for finding in fit.findings}


def assert_is_the_maximum(point, loglik):
    """By another implementation of the same function."""
    found, errors = point.table.estimate.to_numpy(), point.table.se.to_numpy()
    assert point.loglik == approx(loglik(*found), abs=1e-6)
    slopes = optimize.approx_fprime(
        np.zeros(len(found)), lambda u: loglik(*(found + u * errors)), 1e-5
    )
    assert slopes == approx(np.zeros(len(found)), abs=2e-3)


def line():
    with pm.Model(coords={"term": ["level", "slope"], "row": range(72)}) as model:
        b = pm.Normal("b", 0, 2, dims="term")
        sigma = pm.HalfNormal("sigma", 2)
        pm.Deterministic("at_two", b[0] + 2 * b[1])
        mean = pm.Deterministic("mean", b[0] + b[1] * pm.Data("x", X, dims="row"), dims="row")
        pm.Normal("y", mean, sigma, observed=Y, dims="row")
    return model


@pytest.fixture(scope="module")
def fitted():
    return bf.fit(line(), seed=1)


def test_a_regression_has_least_squares_and_its_exact_intervals(fitted):
    expected, table = sm.OLS(Y, sm.add_constant(X)).fit(), fitted.mle.table
    assert list(table.index) == ["b[level]", "b[slope]", "sigma", "at_two"]
    assert_allclose(table.iloc[:2][["lower", "upper"]], expected.conf_int())
    ends = expected.t_test([1, 2]).conf_int()[0]
    assert table.loc["at_two", ["lower", "upper"]].tolist() == approx(ends, rel=1e-3)
    assert fitted.mle.loglik == approx(expected.llf)


def test_the_map_is_that_of_plain_find_map(fitted):
    options = {"progressbar": False, "jitter": False, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    with pytest.warns(FutureWarning):
        point = pm.find_MAP(model=line(), **options)
    assert fitted.map.table.estimate[:3].tolist() == approx(
        np.append(point["b"], point["sigma"]), rel=1e-4
    )


def test_a_conjugate_posterior():
    with pm.Model() as model:
        pm.Binomial("heads", 9, pm.Beta("p", 2, 3), observed=7)
    fit, exact = bf.fit(model, seed=1), stats.beta(9, 5)
    assert fit.compare().loc["p", ["mle", "map"]].tolist() == approx([7 / 9, 8 / 12])
    assert stats.kstest(fit.posterior.draws("p")[:, ::3].ravel(), exact.cdf).pvalue > 0.001


def test_the_model_is_left_as_it_was_and_later_changes_do_not_reach_the_fit():
    model = line()

    def state():
        generators = [v.owner.inputs[0].get_value().bit_generator.state for v in model.basic_RVs]
        graph = pytensor.dprint([*model.basic_RVs, *model.deterministics], file="str")
        return generators, graph, dict(model.named_vars), dict(model.rvs_to_transforms)

    before = state()
    with model:  # as users often call it
        fit = bf.fit(model, methods=("mle", "posterior"), seed=1, ess=100)
        fit.to_arviz(draws=5)
    assert state() == before
    assert fit.to_pymc() is model
    pm.set_data({"x": 10 * X}, model=model)
    assert_allclose(
        fit.mle.profile("b[slope]").iloc[0], fit.mle.table.iloc[1, [0, 2, 3]], rtol=0.05
    )


def test_pymc_and_arviz_take_the_draws(fitted):
    ours = fitted.to_arviz(draws=10)
    assert {"log_likelihood", "log_prior", "prior", "posterior_predictive"} <= set(ours.children)
    assert ours["posterior"]["b"].coords["term"].values.tolist() == ["level", "slope"]
    with pytensor.config.change_flags(mode="FAST_COMPILE"), fitted.to_pymc():
        theirs = pm.compute_log_likelihood(ours, extend_inferencedata=False, progressbar=False)
    assert_allclose(theirs["y"], ours["log_likelihood"]["y"])


def test_the_analyses_agree_with_those_of_the_same_spec(fitted):
    spec = "b[2] ~ Normal(0, 2)\nsigma ~ HalfNormal(2)\ny ~ Normal(b[0] + b[1] * x, sigma)"
    same = bf.fit(spec, {"x": X, "y": Y}, seed=2)
    table = bf.compare({"model": fitted, "spec": same})
    assert table.loc["model", "bic"] == approx(table.loc["spec", "bic"])
    assert table.loc["model", "elpd_loo"] == approx(table.loc["spec", "elpd_loo"], abs=0.3)
    columns = ["shift", "likelihood"]
    assert_allclose(fitted.sensitivity()[columns][:3], same.sensitivity()[columns], atol=0.03)
    with pytest.raises(bf.DataError, match="different values"):
        bf.compare({"model": fitted, "other": bf.fit("y ~ 1", {"y": X}, methods="mle")})


def test_the_report_has_what_needs_no_spec(fitted, tmp_path):
    fitted.report(tmp_path / "fit.html")
    page = (tmp_path / "fit.html").read_text(encoding="utf-8")
    for title in ("Likelihood, prior and posterior", "Posterior predictive check", "Traces"):
        assert f"<h3>{title}</h3>" in page
    with pytest.raises(bf.NotComputedError, match=r"pm\.sample_posterior_predictive"):
        fitted.predict({"x": [1]})


def grouped(form):
    with pm.Model(coords={"g": range(12)}) as model:
        m, tau = pm.Normal("m", 0, 2), pm.HalfNormal("tau", 1)
        if form == "centred":
            a = pm.Normal("a", m, tau, dims="g")
        else:
            a = pm.Deterministic("a", m + tau * pm.Normal("z", 0, 1, dims="g"), dims="g")
        pm.Poisson("y", pt.exp(a[G]), observed=COUNTS)
    return model


@pytest.mark.parametrize("form", ["centred", "non-centred"])
def test_group_effects_are_integrated_out_as_in_a_spec(form):
    spec = "m ~ Normal(0, 2)\ntau ~ HalfNormal(1)\na[g] ~ Normal(m, tau)\ny ~ Poisson(exp(a[g]))"
    same = bf.fit(spec, {"g": G, "y": COUNTS}, methods=("mle", "map"))
    fit = bf.fit(grouped(form), methods=("mle", "map"))
    for ours, theirs in ((fit.mle, same.mle), (fit.map, same.map)):
        assert_allclose(ours.table, theirs.table, rtol=2e-3)
        assert_allclose(ours.effects.loc[theirs.effects.index], theirs.effects, atol=1e-5)
        assert ours.loglik == approx(theirs.loglik)


def test_the_posterior_of_counts_in_groups_matches_quadrature():
    m, tau, z = np.linspace(-1, 2, 61), np.linspace(0.01, 2.2, 80), np.linspace(-6, 6, 121)
    eta = m[:, None, None] + tau[:, None] * z
    each = [
        np.exp(total * eta - 6 * np.exp(eta) - z**2 / 2).sum(-1) for total in np.bincount(G, COUNTS)
    ]
    logs = np.log(each).sum(axis=0) - m[:, None] ** 2 / 8 - tau**2 / 2
    mass = np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()
    table = bf.fit(grouped("centred"), methods="posterior", seed=1, ess=400).posterior.table
    for name, mean in (("m", mass.sum(1) @ m), ("tau", mass.sum(0) @ tau)):
        assert table["mean"][name] == approx(mean, abs=4 * table.mcse_mean[name])


def test_a_variance_of_zero_is_an_edge_and_a_difference_of_effects_has_its_error():
    def schools(y):
        with pm.Model() as model:
            theta = pm.Normal("theta", pm.Flat("mu"), pm.HalfNormal("tau", 5), shape=4)
            pm.Deterministic("gap", theta[0] - theta[1])
            pm.Normal("y", theta, 2, observed=y)
        return bf.fit(model, methods="mle")

    fit = schools([1.0, 2.0, 0.5, 1.5])
    assert fit.mle.table.estimate.tolist() == approx([1.25, 0])
    assert codes(fit) == {"boundary"}
    mle = schools([1.0, 9.0, -4.0, 5.0]).mle
    assert mle.effects.se["gap"] == approx(np.sqrt(2 / (1 / 4 + mle.table.estimate["tau"] ** -2)))


def test_correlated_slopes_by_an_lkj_factor():
    with pm.Model() as model:
        factor, *_ = pm.LKJCholeskyCov("L", n=2, eta=2, sd_dist=pm.HalfNormal.dist(2))
        u = pt.dot(factor, pm.Normal("z", 0, 1, shape=(2, 12))) + pm.Normal("b", 0, 5, shape=(2, 1))
        pm.Normal("y", u[0, G] + u[1, G] * X, pm.HalfNormal("sigma", 2), observed=Y)
    spec = """
    cov[2, 2] ~ Covariance(sd=HalfNormal(2), eta=2)
    b[2] ~ Normal(0, 5)
    sigma ~ HalfNormal(2)
    u[g, 2] ~ MvNormal(b, cov)
    y ~ Normal(u[g, 0] + u[g, 1] * x, sigma)
    """
    ours = bf.fit(model, methods="map").map.table.estimate
    theirs = bf.fit(spec, {"g": G, "x": X, "y": Y}, methods="map").map.table.estimate
    assert (ours[["L_stds[0]", "L_stds[1]"]] ** 2).tolist() == approx(
        theirs[["cov[0, 0]", "cov[1, 1]"]].tolist(), rel=1e-5
    )


def test_an_lkj_factor_of_the_data_keeps_pymcs_own_density():
    with pm.Model() as model:
        factor, *_ = pm.LKJCholeskyCov("L", n=3, eta=2.5, sd_dist=pm.Gamma.dist(2, 1))
        pm.MvNormal("y", np.zeros(3), chol=factor, observed=Y.reshape(-1, 3))
    density, x = Problem(wrap(model)).density, np.random.default_rng(11).normal(0, 0.5, 6)
    packed, diagonal = density.parameters(x)["L"], [0, 2, 5]
    assert_allclose(density.prior.start({"L": packed}), x)
    jacobian = optimize.approx_fprime(x, lambda x: density.parameters(x)["L"])
    values = [Objective(density, target).value(x) for target in ("map", "posterior")]
    assert values[1] - values[0] == approx(np.linalg.slogdet(jacobian)[1], abs=1e-5)
    packed[diagonal] = np.log(packed[diagonal])
    logp = model.compile_logp(jacobian=False, mode="FAST_COMPILE")
    assert values[0] == approx(logp({model.value_vars[0].name: packed}))


def test_a_latent_random_walk_has_the_kalman_likelihood():
    random = np.random.default_rng(11)
    y = np.cumsum(random.normal(0, 0.5, 120)) + random.normal(size=120)
    with pm.Model() as model:
        step, noise = pm.HalfNormal("step", 1), pm.HalfNormal("noise", 2)
        level = pm.GaussianRandomWalk(
            "level", sigma=step, init_dist=pm.Normal.dist(0, 5), shape=120
        )
        pm.Normal("y", level, noise, observed=y)
    steps = np.minimum.outer(np.arange(120), np.arange(120))
    assert_is_the_maximum(
        bf.fit(model, methods="mle").mle,
        lambda q, s: stats.multivariate_normal(cov=25 + q**2 * steps + s**2 * np.eye(120)).logpdf(
            y
        ),
    )


def test_a_recursion_by_scan():
    y = signal.lfilter([1, 0.5], [1], np.random.default_rng(11).normal(size=60))
    with pm.Model() as model:
        theta, sigma = pm.Uniform("theta", -1, 1), pm.HalfNormal("sigma", 2)
        errors = pytensor.scan(
            lambda now, last, theta: now - theta * last,
            sequences=[y],
            outputs_info=[pt.zeros(())],
            non_sequences=[theta],
            return_updates=False,
        )
        pm.Potential("errors", pm.logp(pm.Normal.dist(0, sigma), errors))
    assert_is_the_maximum(
        bf.fit(model, methods="mle").mle,
        lambda theta, s: stats.norm(0, s).logpdf(signal.lfilter([1], [1, theta], y)).sum(),
    )


def test_a_gaussian_process():
    x = np.linspace(0, 8, 25)
    y = np.sin(x) + np.random.default_rng(11).normal(0, 0.2, 25)
    with pm.Model() as model:
        length, sigma = pm.Gamma("length", 4, 2), pm.HalfNormal("sigma", 1)
        gp = pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, length))
        gp.marginal_likelihood("y", x[:, None], y, sigma, jitter=0)
    fit = bf.fit(model, methods="mle")
    assert_is_the_maximum(
        fit.mle,
        lambda length, s: stats.multivariate_normal(
            cov=linalg.toeplitz(np.exp(-((x / length) ** 2) / 2)) + s**2 * np.eye(25)
        ).logpdf(y),
    )
    assert not fit.problem.outline.likelihoods[0].independent_rows


def test_a_custom_density():
    y = np.random.default_rng(11).gumbel(2, 1.5, 50)
    with pm.Model() as model:
        arguments = pm.Normal("mu", 0, 5), pm.HalfNormal("b", 3)
        pm.CustomDist(
            "y",
            *arguments,
            logp=lambda y, m, b: (m - y) / b - pt.exp((m - y) / b) - pt.log(b),
            observed=y,
        )
    assert bf.fit(model, methods="mle").mle.table.estimate.tolist() == approx(stats.gumbel_r.fit(y))


def test_a_python_function_without_a_gradient():
    t = np.linspace(0, 3, 20)
    y = 2 * np.exp(-t) + np.random.default_rng(11).normal(0, 0.1, 20)
    decay = wrap_py([pt.dscalar, pt.dscalar], [pt.dvector])(lambda a, k: a * np.exp(-k * t))
    with pm.Model() as model:
        pm.Normal("y", decay(pm.Normal("a", 1, 2), pm.HalfNormal("k", 2)), 0.1, observed=y)
    assert_is_the_maximum(
        bf.fit(model, methods="mle").mle,
        lambda a, k: stats.norm(a * np.exp(-k * t), 0.1).logpdf(y).sum(),
    )


def test_a_wrong_kernel_is_caught_by_pytensors_own_values(monkeypatch):
    monkeypatch.setitem(kernels._BUILDERS, "CumOp", lambda *_: lambda x: x)
    with pm.Model() as model:
        pm.Normal("y", pt.cumsum(pm.Normal("b", 0, 5, shape=2)), 1, observed=[1.0, 3.0])
    assert bf.fit(model, methods="mle").mle.table.estimate.tolist() == approx([1, 2])


def test_gaps_in_a_predictor_are_integrated_out():
    seen = np.arange(72) % 4 > 0
    with pm.Model() as model:
        x = pm.Normal("x", pm.Normal("m", 0, 2), 1, observed=np.where(seen, X, np.nan))
        pm.Normal("y", pm.Normal("b", 0, 2) * x, pm.HalfNormal("sigma", 2), observed=Y)
    fit = bf.fit(model, methods="mle")
    assert list(fit.mle.effects.index) == [f"x_unobserved[{i}]" for i in range(18)]
    assert_is_the_maximum(
        fit.mle,
        lambda m, b, s: (
            (stats.norm(m).logpdf(X) + stats.norm(b * X, s).logpdf(Y))[seen].sum()
            + stats.norm(b * m, np.hypot(b, s)).logpdf(Y[~seen]).sum()
        ),
    )


def test_discrete_unknowns_are_summed_out():
    y = np.array([5, 3, np.nan, 4, 0, 1, 0, 1])
    with pm.Model() as model:
        last = pm.DiscreteUniform("last", 0, 7)
        pm.Poisson("y", pt.switch(np.arange(8) <= last, 4.0, 0.7), observed=y)
    fit = bf.fit(model, seed=1)
    rates = np.where(np.arange(8) <= np.arange(8)[:, None], 4.0, 0.7)
    weights = np.nanprod(stats.poisson(rates).pmf(y), axis=1)
    assert fit.posterior.probabilities["last"].tolist() == approx(weights / weights.sum())
    assert "`y_unobserved`" in str(fit)


def test_the_support_holds_without_the_prior():
    def mle(make):
        with pm.Model() as model:
            pm.Normal("y", make(), 1, observed=[-4.0, -3.0])
        return bf.fit(model, methods="mle").mle.table.estimate.tolist()

    assert mle(lambda: pm.HalfNormal("m", default_transform=None)) == [0]
    assert mle(lambda: pm.Truncated("m", pm.Gamma.dist(2, 1), upper=5)) == approx([0], abs=1e-9)
    ordered = pm.distributions.transforms.ordered
    assert mle(lambda: pm.Normal("m", shape=2, transform=ordered)[::-1]) == approx([-3.5, -3.5])


def test_an_angle_across_the_cut():
    y = np.random.default_rng(11).vonmises(3.1, 4, 40)
    with pm.Model() as model:
        pm.VonMises("y", pm.VonMises("mu", 0, 0.1), 4, observed=y)
    table = bf.fit(model, methods="mle").mle.table
    assert table.estimate["mu"] == approx(stats.circmean(y, np.pi, -np.pi))
    assert table.upper["mu"] - table.lower["mu"] == approx(2 * 1.96 * table.se["mu"], rel=0.02)


@pytest.mark.parametrize("is_spec", [True, False])
def test_a_bound_that_is_another_parameter_is_profiled_with_it(is_spec):
    with pm.Model() as model:
        a = pm.Uniform("a", 0, 1)
        pm.Normal("y", pt.stack([a, pm.Uniform("b", 0, 1 - a)]), 0.05, observed=[0.4, 0.3])
    spec = "a ~ Uniform(0, 1)\nb ~ Uniform(0, 1 - a)\ny ~ Normal([a, b], 0.05)"
    given = (spec, {"y": [0.4, 0.3]}) if is_spec else (model,)
    ends = bf.fit(*given, methods="mle").mle.table.loc["b", ["lower", "upper"]]
    assert ends.tolist() == approx([0.3 - 0.098, 0.3 + 0.098], abs=1e-3)


def test_findings_that_need_no_spec():
    with pm.Model() as model:
        b = pm.Normal("b", 0, 2, shape=2)
        pm.Bernoulli("y", logit_p=b[0] + b[1] * X, observed=X > 1)
    assert bf.fit(model, methods="mle").mle.table.estimate.tolist() == [-np.inf, np.inf]
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=5 * COUNTS)
    assert codes(bf.fit(model, methods="map")) == {"overdispersed"}
    with pm.Model() as model:
        u = pm.StudentT("u", nu=4, sigma=pm.HalfNormal("tau"), shape=12)
        pm.Normal("y", u[G], 1, observed=Y)
    assert "`u` follow `StudentT`" in bf.fit(model, methods="mle").findings[0].message


def test_latent_names_the_variables_to_integrate_out():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("a", 0, 1, shape=12)[G] + pm.Flat("m"), 1, observed=Y)
    assert "not_identified" in codes(bf.fit(model, methods="mle"))
    table = bf.fit(model, methods="mle", latent="a").mle.table
    assert table.loc["m", ["estimate", "se"]].tolist() == approx([Y.mean(), np.sqrt(7 / 72)])


def refused(make, **options):
    with pm.Model() as model:
        make()
    with pytest.raises(bf.BayesfitError) as error:
        bf.fit(model, **options)
    return str(error.value)


def test_what_cannot_be_fitted_is_refused_by_name():
    def plain():
        pm.Normal("y", pm.Normal("mean"), observed=Y)

    assert "`z` is a discrete" in refused(
        lambda: pm.Normal("y", pm.Bernoulli("z", 0.5, shape=72), observed=Y)
    )
    assert "`n` is a discrete" in refused(
        lambda: pm.Binomial("y", pm.Poisson("n", 5), 0.5, observed=2)
    )
    assert "`z` is a discrete latent" in refused(
        lambda: pm.Normal("y", pm.Bernoulli("z", pm.Beta("p", 1, 1), shape=4), observed=Y[:4])
    )
    assert "`x_unobserved` is a discrete latent" in refused(
        lambda: pm.Normal("y", pm.Bernoulli("x", 0.5, observed=[1, np.nan]), observed=Y[:2])
    )
    assert "no observed variable" in refused(lambda: pm.Normal("a"))
    assert "leave out `data`, `family`" in refused(plain, data=pd.DataFrame(), family="poisson")
    assert "did you mean `mean`" in refused(plain, latent="meann")
    assert "`y` in position 1" in refused(
        lambda: pm.Gamma("y", 2, pm.HalfNormal("s"), observed=[1, -1])
    )


def test_latent_variables_that_interact_only_far_from_the_priors_centre():
    random = np.random.default_rng(0)  # whose MLE is not at an edge
    y = signal.lfilter([0.8], [1, -0.9], random.normal(size=30)) + random.normal(0, 0.5, 30)
    with pm.Model() as model:
        noise, rho = pm.Normal("noise", shape=30), pm.Uniform("rho", -1, 1)
        state = pytensor.scan(
            lambda shock, last, rho: rho * last + shock,
            sequences=[pm.HalfNormal("q") * noise],
            outputs_info=[pt.zeros(())],
            non_sequences=[rho],
            return_updates=False,
        )
        pm.Normal("y", state, 0.5, observed=y)

    def loglik(rho, q):
        design = q * np.tril(linalg.toeplitz(rho ** np.arange(30)))
        return stats.multivariate_normal(cov=design @ design.T + 0.25 * np.eye(30)).logpdf(y)

    assert_is_the_maximum(bf.fit(model, methods="mle").mle, loglik)


def test_a_prior_without_a_second_derivative():
    with pm.Model() as model:
        pm.Normal("y", pm.Interpolated("m", np.array([0.0, 4]), np.array([0.0, 1])), observed=[1.0])
    # The prior is proportional to m, so the mode solves 1 / m = m - 1.
    assert bf.fit(model, methods="map").map.table.estimate["m"] == approx((1 + np.sqrt(5)) / 2)


def test_a_sparse_design():
    design = np.column_stack([X > 0, X * (G < 4)])
    with pm.Model() as model:
        matrix = pytensor.sparse.as_sparse_variable(sparse.csr_matrix(design))
        pm.Normal("y", pytensor.sparse.dot(matrix, pm.Normal("b", shape=(2, 1)))[:, 0], observed=Y)
    found = bf.fit(model, methods="mle").mle.table.estimate
    assert_allclose(found, np.linalg.lstsq(design, Y)[0])


@pytest.mark.parametrize(("distance", "conflicts"), [(0.2, False), (0.8, True)])
def test_an_angles_prior_is_judged_the_short_way_round(distance, conflicts):
    y = 3 + distance - 2 * np.pi + np.linspace(-0.05, 0.05, 10)
    with pm.Model() as model:  # the prior's sd and the standard error are both 0.1
        pm.VonMises("y", pm.VonMises("mu", 3, 100), 10, observed=y)
    assert ("prior_conflict" in codes(bf.fit(model, methods="mle,map"))) == conflicts
