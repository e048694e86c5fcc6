"""The samplers against exact posteriors, and the PyMC model against PyMC."""

import gc
import io
import os
import pickle
import signal
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytest
from pytest import approx
from scipy import special, stats

import bayesfit as bf
from bayesfit import pipeline
from bayesfit.sampling import progress, sample
from bayesfit.sampling.metropolis import Metropolis
from bayesfit.sampling.nuts import Nuts

RATE = "rate ~ Gamma(3, 1)\ny ~ Poisson(rate)"
COUNTS = {"y": [2, 4, 6]}
LINE = {"x": np.arange(12.0), "y": np.sin(np.arange(12)) + np.arange(12) / 3, "g": list("abc") * 4}


def assert_draws_follow(posterior, row, exact):
    summary = posterior.table.loc[row]
    assert summary.ess_bulk >= 1000
    assert summary.r_hat <= 1.01
    assert summary["mean"] == approx(exact.mean(), abs=4 * summary.mcse_mean)
    assert exact.cdf([summary.lower, summary.upper]) == approx([0.025, 0.975], abs=0.015)


@pytest.mark.parametrize(
    ("sampler", "name"), [("auto", "independence Metropolis"), ("nuts", "NUTS")]
)
def test_a_conjugate_posterior_and_its_seed(sampler, name):
    first, again, other = (
        bf.fit(RATE, COUNTS, seed=s, sampler=sampler).posterior for s in (1, 1, 2)
    )
    assert first.sampler == name
    assert_draws_follow(first, "rate", stats.gamma(15, scale=1 / 4))
    assert np.array_equal(first.draws("rate"), again.draws("rate"))
    assert not np.array_equal(first.draws("rate"), other.draws("rate"))


def test_the_walk_at_a_wall(monkeypatch):
    monkeypatch.setattr(Metropolis, "is_safe", False)
    posterior = bf.fit(
        "top ~ Pareto(3, 1)\ny ~ Uniform(0, top)", COUNTS | {"y": [2, 4, 6, 1, 5]}, seed=1
    ).posterior
    assert posterior.sampler == "random-walk Metropolis"
    assert_draws_follow(posterior, "top", stats.pareto(8, scale=6))


def test_hundreds_of_skewed_levels_match_quadrature():
    hits = np.arange(200) % 5
    spec = "a[g] ~ Normal(0, 2)\nhits ~ Binomial(4, invlogit(a[g]))"
    fit = bf.fit(spec, {"g": np.arange(200), "hits": hits}, methods="posterior", seed=1)
    assert fit.posterior.sampler == "Hamiltonian Monte Carlo"
    assert fit.findings == ()
    grid = np.linspace(-14, 14, 4001)
    masses = stats.norm.pdf(grid, 0, 2) * stats.binom.pmf(hits[:5, None], 4, special.expit(grid))
    masses /= masses.sum(axis=1, keepdims=True)
    means = masses @ grid
    found = fit.posterior.table.groupby(hits).mean()
    assert found["mean"].to_numpy() == approx(means, abs=0.02)
    assert found.sd.to_numpy() == approx(np.sqrt(masses @ grid**2 - means**2), rel=0.015)


def test_nuts_chains_that_are_only_short_are_extended(monkeypatch):
    monkeypatch.setattr(Nuts, "draws_needed", lambda self, ess: (400, 1))
    posterior = bf.fit(RATE, COUNTS, seed=1, sampler="nuts", methods="posterior").posterior
    monkeypatch.setattr(sample, "_NUTS_ROUNDS", 1)
    first = bf.fit(RATE, COUNTS, seed=1, sampler="nuts", methods="posterior").posterior
    assert posterior.shape[1] > 400
    assert np.array_equal(posterior.draws("rate")[:, :400], first.draws("rate"))
    assert_draws_follow(posterior, "rate", stats.gamma(15, scale=1 / 4))


def test_a_regression_with_flat_priors_has_t_marginals():
    spec = "a ~ Flat()\nb ~ Flat()\ns ~ HalfFlat()\ny ~ Normal(a + b*x, s)"
    line = stats.linregress(LINE["x"], LINE["y"])
    exact = stats.t(9, line.slope, line.stderr * np.sqrt(10 / 9))
    assert_draws_follow(bf.fit(spec, LINE, seed=1).posterior, "b", exact)


def test_a_covariance_has_the_lkj_prior_and_its_map_no_jacobian():
    spec = (
        "S[3, 3] ~ Covariance(sd=Gamma(5, 4), eta=2)\nr = S[1, 2] / sqrt(S[1, 1] * S[2, 2])\n"
        "v = S[0, 0]\n"
    )
    fit = bf.fit(spec + "y ~ Normal(1e-9 * S[0, 1], 1)", {"y": 0}, methods="map,posterior", seed=1)
    assert_draws_follow(fit.posterior, "r", stats.beta(2.5, 2.5, -1, 2))
    assert fit.map.table.estimate["v"] == approx(1)
    assert fit.map.table.se["r"] == approx(0.5**0.5)  # the density is det(R), about 1 - r**2


def test_a_choice_beside_a_continuous_parameter_is_summed_over():
    spec = "c ~ Choice({1: 0.3, 3: 0.7})\nm ~ Normal(0, 1)\ny ~ Normal(m, c)"
    y = [0.5, -1.5, 2.2]
    evidence = np.array(
        [
            p * stats.multivariate_normal(cov=1 + c**2 * np.eye(3)).pdf(y)
            for c, p in ((1, 0.3), (3, 0.7))
        ]
    )
    shares = bf.fit(spec, {"y": y}, seed=1).posterior.probabilities["c"]
    assert shares.to_numpy() == approx(evidence / evidence.sum(), abs=0.01)


def test_the_table_is_arvizs_summary_of_the_idata():
    import arviz

    posterior = bf.fit("y ~ x + (1 | g)", LINE, seed=1).posterior
    summary = arviz.summary(posterior.idata, ci_prob=0.95, round_to="none")
    summary = summary.rename(columns={"eti95_lb": "lower", "eti95_ub": "upper"})
    columns = ["mean", "sd", "lower", "upper", "ess_bulk", "r_hat", "mcse_mean"]
    assert posterior.table[columns].to_numpy() == approx(
        summary.loc[posterior.table.index, columns].to_numpy(float)
    )


def test_the_pymc_model_is_an_ordinary_one():
    spec = "m ~ Normal(0, 5)\nt ~ HalfNormal(1)\na[g] ~ Normal(m, t)\ny ~ Normal(a[g], 1)"
    model = bf.Model(spec).to_pymc(LINE)
    assert "t -> a" in pm.model_to_graphviz(model).source
    idata = pm.sample(
        20, tune=20, chains=1, model=model, nuts_sampler="pymc", progressbar=False, random_seed=1,
        compute_convergence_checks=False, compile_kwargs={"mode": "FAST_COMPILE"},
    )  # fmt: skip
    assert list(idata.posterior["a"].coords["g_level"]) == ["a", "b", "c"]


def test_the_pymc_model_counts_weights_as_repeats():
    model = bf.Model("m ~ Flat()\ny ~ Normal(m, 1)", weights="w").to_pymc(
        {"y": [1, 2], "w": [3, 2]}
    )
    assert model.compile_logp(mode="FAST_COMPILE")({"m": 0.0}) == approx(
        stats.norm.logpdf([1, 1, 1, 2, 2]).sum()
    )


def test_a_dropped_fit_frees_its_data_without_the_collector():
    gc.disable()
    try:
        fit = bf.fit(RATE, COUNTS, seed=1)
        density = weakref.ref(fit.problem.density)
        del fit
        assert density() is None
    finally:
        gc.enable()


def test_one_failure_does_not_cost_the_other_answers(monkeypatch):
    def fail(*_):
        raise np.linalg.LinAlgError("singular")

    monkeypatch.setattr(pipeline, "sample", fail)
    fit = bf.fit(RATE, COUNTS)
    assert [(f.code, f.method) for f in fit.findings] == [("not_converged", "posterior")]
    assert fit.mle.table.estimate["rate"] == approx(4)


def test_a_long_run_shows_a_bar_on_standard_error(monkeypatch, capsys):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    bf.fit(RATE, COUNTS)
    assert "Sampling" in terminal.getvalue()
    assert not capsys.readouterr().out


def test_threads_give_the_same_answers():
    def table(family):
        return bf.fit("I ~ x", LINE | {"I": np.arange(12) % 5 + 1}, family=family, seed=1).compare()

    families = ["gaussian", "poisson", "gamma", "weibull"]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(table, families))
    assert all(
        table(family).equals(other) for family, other in zip(families, together, strict=True)
    )


SCRIPT = """
import os
import pickle
import subprocess
os.fork = None
import bayesfit as bf
bf.fit  # PyMC's imports may look for a compiler, but nothing after them starts a process
subprocess.Popen.__init__ = None
spec = "rate ~ Gamma(3, 1)\\ny ~ Poisson(rate)"
print(bf.fit(spec, {"y": [2, 4, 6]}, sampler="nuts", ess=100, seed=1).findings, flush=True)
bf.fit(spec, {"y": [2, 4, 6]}, sampler="nuts", ess=100_000)
"""


@pytest.mark.skipif(os.name == "nt", reason="needs SIGINT")
def test_a_bare_script_is_quiet_and_stops_on_ctrl_c(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    with subprocess.Popen(
        [sys.executable, tmp_path / "script.py"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as run:
        assert run.stdout.readline() == "()\n"
        with pytest.raises(subprocess.TimeoutExpired):
            run.wait(0.5)
        run.send_signal(signal.SIGINT)
        errors = run.communicate()[1]
    assert errors.startswith("Traceback")
    assert errors.rstrip().endswith("KeyboardInterrupt")


def test_a_fit_can_come_back_from_another_process():
    fit = bf.fit("y ~ scale(x) + (1 | g)", LINE, seed=1)
    fit.mle.profile()
    received = pickle.loads(pickle.dumps(fit))
    assert str(received) == str(fit)
    assert received.predict().equals(fit.predict())


@pytest.mark.parametrize("seed", range(8))
def test_a_low_ess_does_not_raise_a_false_alarm(seed):
    spec = "rate ~ Gamma(3, 1)\ny ~ Poisson(rate)"
    fit = bf.fit(spec, {"y": [2, 4, 6]}, methods="posterior", sampler="nuts", ess=100, seed=seed)
    assert fit.findings == ()
