"""Times `bayesfit.fit` of a PyMC model beside nutpie's posterior of the same model.

usage: python tests/benchmarks/pymc_models.py [MODEL ...] [--seed 1] [--timeout 60]

Each run is a whole process with empty caches, on simulated data. A model is one of those below, or
a workload of `run.py`.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from peers import CHAINS, pymc_model
from run import measure
from workloads import WORKLOADS


def garch(random, length=500):
    y, variance = np.zeros(length), 1.0
    for t in range(1, length):
        variance = 0.3 + 0.3 * y[t - 1] ** 2 + 0.4 * variance
        y[t] = random.normal(0, variance**0.5)
    weights = [pm.HalfNormal("floor"), pm.Beta("shock", 2, 2), pm.Beta("memory", 2, 2)]
    variances = pytensor.scan(
        lambda y, last, floor, shock, memory: floor + shock * y**2 + memory * last,
        sequences=[pt.as_tensor(y[:-1])],
        outputs_info=[pt.ones(())],
        non_sequences=weights,
        return_updates=False,
    )
    pm.Normal("y", 0, pt.sqrt(variances), observed=y[1:])


def gaussian_process(random, points=80):
    x = random.uniform(0, 10, (points, 1))
    y = np.sin(x[:, 0]) + random.normal(0, 0.3, points)
    kernel = pm.HalfNormal("height", 2) ** 2 * pm.gp.cov.Matern52(1, pm.Gamma("length", 3, 1.5))
    pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x, y, pm.HalfNormal("sigma"))


def imputed(random, rows=400):
    x = random.normal(1, 2, rows)
    y = 0.5 * x + random.normal(size=rows)
    x[: rows // 5] = np.nan
    filled = pm.Normal("x", pm.Normal("mean", 0, 5), pm.HalfNormal("sd", 5), observed=x)
    pm.Normal("y", pm.Normal("slope") * filled, pm.HalfNormal("sigma", 2), observed=y)


MODELS = {"garch": garch, "gaussian-process": gaussian_process, "imputed": imputed}
USUAL = ("linear", "logistic", "curve", "linear-mixed", "logistic-mixed", *MODELS)


def fit(name, tool, seed):
    if name in MODELS:
        with pm.Model() as model:
            MODELS[name](np.random.default_rng(seed))
    else:
        model = pymc_model(WORKLOADS[name], WORKLOADS[name].simulate(seed))
    if tool == "nutpie":
        options = {"chains": CHAINS, "cores": CHAINS, "quiet": True, "random_seed": seed}
        pm.sample(model=model, nuts_sampler="nutpie", compute_convergence_checks=False, **options)
        return {}
    import bayesfit as bf

    result = bf.fit(model, seed=seed)
    return {"sampler": result.posterior.sampler, "findings": [f.code for f in result.findings]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=USUAL)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--timeout", type=float, default=60)
    parser.add_argument("--tool", help="run only this one, in this process")
    options = parser.parse_args()
    for name in options.names:
        if options.tool:
            print(json.dumps(fit(name, options.tool, options.seed)))
            continue
        for tool in ("bayesfit", "nutpie"):
            command = [sys.executable, __file__, name, "--tool", tool, "--seed", options.seed]
            with tempfile.TemporaryDirectory() as caches:
                print(name, tool, measure(command, Path(caches), options.timeout), flush=True)


if __name__ == "__main__":
    main()
