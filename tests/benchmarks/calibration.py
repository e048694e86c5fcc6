"""Simulation-based calibration of the posterior, and coverage of the MLE's intervals.

usage: python tests/benchmarks/calibration.py [KIND ...] [--samplers auto,nuts,reserve]

Each replicate draws the parameters from the prior and the data from the model, in NumPy, and then
fits. If the posterior is right, the truth's rank among its draws is uniform.
"""

import argparse
import json
import sys
import zlib
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
from scipy import special, stats

import bayesfit as bf
from bayesfit.findings import ALARMS
from bayesfit.sampling import sample
from bayesfit.sampling.metropolis import Metropolis

ROWS = 12
X = np.linspace(-1.6, 1.6, ROWS)
RANKED_DRAWS, BINS = 99, 10
LEAST_COVERAGE, MOST_COVERAGE = 0.93, 0.98
COEFFICIENTS = ("a", "b", "c", "mu")  # an interval for a spread near 0 cannot help covering more


def line(rng):
    """
    a ~ Normal(0, 2)
    b ~ Normal(0, 1)
    c ~ Normal(0, 1)
    sigma ~ LogNormal(0, 0.5)
    y ~ Normal(a + b*x + c*x**2, sigma)
    """
    a, b, c, sigma = rng.normal(0, 2), rng.normal(), rng.normal(), rng.lognormal(0, 0.5)
    y = rng.normal(a + b * X + c * X**2, sigma)
    return {"a": a, "b": b, "c": c, "sigma": sigma}, {"x": X, "y": y}


def logistic(rng):
    """
    a ~ Normal(0, 1)
    b ~ Normal(0, 1.5)
    y ~ Bernoulli(logit_p=a + b*x)
    """
    a, b = rng.normal(), rng.normal(0, 1.5)
    return {"a": a, "b": b}, {"x": X, "y": rng.random(ROWS) < special.expit(a + b * X)}


def heavy_tails(rng):
    """
    a ~ StudentT(4, 0, 2)
    b ~ Normal(0, 1)
    sigma ~ LogNormal(0, 0.5)
    y ~ StudentT(3, a + b*x, sigma)
    """
    a, b, sigma = 2 * rng.standard_t(4), rng.normal(), rng.lognormal(0, 0.5)
    y = a + b * X + sigma * rng.standard_t(3, ROWS)
    return {"a": a, "b": b, "sigma": sigma}, {"x": X, "y": y}


def funnel(rng):
    """
    mu ~ Normal(0, 5)
    tau ~ HalfNormal(10)
    theta[school] ~ Normal(mu, tau)
    y ~ Normal(theta[school], error)
    """
    mu, tau, error = rng.normal(0, 5), abs(rng.normal(0, 10)), np.linspace(6, 16, ROWS)
    theta = rng.normal(mu, tau, ROWS)
    data = {"school": np.arange(ROWS), "error": error, "y": rng.normal(theta, error)}
    return {"mu": mu, "tau": tau, "theta[0]": theta[0]}, data


def mixture(rng):
    """
    w ~ Beta(6, 6)
    low ~ Truncated(Normal(-2.5, 0.7), upper=0)
    high ~ Truncated(Normal(2.5, 0.7), lower=0)
    sigma ~ LogNormal(0, 0.2)
    y ~ Mixture([w, 1 - w], [Normal(low, sigma), Normal(high, sigma)])
    """
    w, sigma = rng.beta(6, 6), rng.lognormal(0, 0.2)
    low, high = stats.truncnorm(-2.5 / 0.7, np.inf, 2.5, 0.7).rvs(2, random_state=rng) * [-1, 1]
    y = rng.normal(np.where(rng.random(2 * ROWS) < w, low, high), sigma)
    return {"w": w, "low": low, "high": high, "sigma": sigma}, {"y": y}


def poisson_groups(rng):
    """
    a ~ Normal(1, 0.5)
    b ~ Normal(0, 0.5)
    tau ~ HalfNormal(0.7)
    u[g] ~ Normal(0, tau)
    y ~ Poisson(exp(a + b*x + u[g]))
    """
    a, b, tau = rng.normal(1, 0.5), rng.normal(0, 0.5), abs(rng.normal(0, 0.7))
    u, g, x = rng.normal(0, tau, 8), np.repeat(np.arange(8), 3), np.tile([-1.0, 0, 1], 8)
    y = rng.poisson(np.exp(a + b * x + u[g]))
    return {"a": a, "b": b, "tau": tau, "u[0]": u[0]}, {"g": g, "x": x, "y": y}


def survival(rng):
    """
    a ~ Normal(0, 0.5)
    b ~ Normal(0, 0.5)
    shape ~ LogNormal(0.3, 0.3)
    time ~ Censored(Weibull(shape, exp(a + b*x)), upper=2)
    """
    a, b, shape = rng.normal(0, 0.5), rng.normal(0, 0.5), rng.lognormal(0.3, 0.3)
    time = np.minimum(np.exp(a + b * X) * rng.weibull(shape, ROWS), 2)
    return {"a": a, "b": b, "shape": shape}, {"x": X, "time": time}


def gamma_regression(rng):
    """
    a ~ Normal(0, 1)
    b ~ Normal(0, 0.5)
    shape ~ LogNormal(1, 0.5)
    y ~ Gamma(shape, shape / exp(a + b*x))
    """
    a, b, shape = rng.normal(), rng.normal(0, 0.5), rng.lognormal(1, 0.5)
    y = rng.gamma(shape, np.exp(a + b * X) / shape)
    return {"a": a, "b": b, "shape": shape}, {"x": X, "y": y}


def walls(rng):
    """
    centre ~ Normal(0, 2)
    top ~ LogNormal(0, 0.5)
    y ~ Normal(centre, 1)
    wait ~ Uniform(0, top)
    """
    centre, top = rng.normal(0, 2), rng.lognormal(0, 0.5)
    data = {"y": rng.normal(centre, 1, ROWS), "wait": rng.uniform(0, top, ROWS)}
    return {"centre": centre, "top": top}, data


def many_levels(rng):
    """
    a[g] ~ Normal(1.3, 0.6)
    b ~ Normal(0, 0.5)
    y ~ Poisson(exp(a[g] + b*x))
    """
    a, b = rng.normal(1.3, 0.6, 150), rng.normal(0, 0.5)
    g, x = np.repeat(np.arange(150), 3), np.tile([-1.0, 0, 1], 150)
    data = {"g": g, "x": x, "y": rng.poisson(np.exp(a[g] + b * x))}
    return {"a[0]": a[0], "a[75]": a[75], "a[149]": a[149], "b": b}, data


def _two_factors(rng, first, second, x, z):
    truth = {"a": rng.normal(0, 2), "b": rng.normal(), "c": rng.normal()}
    truth |= {name: rng.lognormal(-0.3, 0.5) for name in ("tau", "omega", "sigma")}
    y = rng.normal(truth["a"] + truth["b"] * x + truth["c"] * z, truth["sigma"])
    for scale, group in (("tau", first), ("omega", second)):
        y += rng.normal(0, truth[scale], group.max() + 1)[group]
    return truth, {"g": first, "h": second, "x": x, "z": z, "y": y}


def nested(rng):
    """
    a ~ Normal(0, 2)
    b ~ Normal(0, 1)
    c ~ Normal(0, 1)
    tau ~ LogNormal(-0.3, 0.5)
    omega ~ LogNormal(-0.3, 0.5)
    sigma ~ LogNormal(-0.3, 0.5)
    u[g] ~ Normal(0, tau)
    v[h] ~ Normal(0, omega)
    y ~ Normal(a + b*x + c*z + u[g] + v[h], sigma)
    """
    row = np.arange(72)  # 3 centres of 8 patients, half of them treated, with 3 visits each
    return _two_factors(rng, row // 24, row // 3, row // 3 % 2 - 0.5, row % 3 - 1.0)


def split_plot(rng):
    row = np.arange(24)  # 4 blocks of 2 plots, with x on whole plots and z on their thirds
    return _two_factors(rng, row // 6, row // 3, row // 3 % 2 - 0.5, row % 3 - 1.0)


def crossed(rng):
    row = np.flatnonzero(np.arange(48) % 7)  # 8 subjects by 6 items, with gaps; x and z go with one
    return _two_factors(rng, row // 6, row % 6, row // 6 % 2 - 0.5, row % 2 - 0.5)


split_plot.__doc__ = crossed.__doc__ = nested.__doc__


def crowded_logistic(rng):
    """
    a ~ Normal(0, 0.5)
    b ~ Normal(0, 1)
    c[7] ~ Normal(0, 0.5)
    y ~ Bernoulli(logit_p=a + b*x + Z @ c)
    """
    a, b, c = rng.normal(0, 0.5), rng.normal(), rng.normal(0, 0.5, 7)
    x, z = rng.normal(size=50), rng.normal(size=(50, 7))
    y = rng.random(50) < special.expit(a + b * x + z @ c)
    return {"a": a, "b": b, "c[0]": c[0]}, {"x": x, "Z": z, "y": y}


KINDS = {
    kind.__name__: kind
    for kind in (
        *(line, logistic, heavy_tails, funnel, mixture),
        *(poisson_groups, survival, gamma_regression, walls, many_levels),
        *(nested, split_plot, crossed, crowded_logistic),
    )
}


def applies(kind, sampler):
    """The default never gives a wall to NUTS. "reserve" is what it takes if its proposals fail:
    a random walk at a wall or with Normal effects, and Hamiltonian paths in a wide regression.
    The designs with two factors are here for their intervals, and take only the default.
    """
    if kind in ("nested", "split_plot", "crossed"):
        return sampler == "auto"
    return sampler == "auto" or (
        kind in ("walls", "funnel", "many_levels") if sampler == "reserve" else kind != "walls"
    )


def replicate(kind, sampler, number):
    rng = np.random.default_rng([zlib.crc32(kind.encode()), number])
    truth, data = KINDS[kind](rng)
    options = {"methods": ("mle", "posterior")}
    if sampler != "auto":  # these are slow, and a rank needs few draws
        options = {
            "methods": "posterior",
            "ess": 100,
            "sampler": sampler.replace("reserve", "auto"),
        }
    distrust = mock.patch.object(Metropolis, "is_safe", False)
    one_run = mock.patch.object(sample, "_NUTS_ROUNDS", 1)
    with {"reserve": distrust, "nuts": one_run}.get(sampler, nullcontext()):
        fit = bf.fit(KINDS[kind].__doc__, data, seed=number, progress=False, **options)
    ranks = {}
    for name, value in truth.items():
        draws = fit.posterior.draws(name).ravel()
        ranks[name] = int(
            (draws[np.linspace(0, len(draws) - 1, RANKED_DRAWS).astype(int)] < value).sum()
        )
    covered = {}
    for name in fit.mle.table.index.intersection(list(truth)) if sampler == "auto" else ():
        lower, upper = fit.mle.table.loc[name, ["lower", "upper"]]
        covered[name] = (
            None if np.isnan([lower, upper]).any() else bool(lower <= truth[name] <= upper)
        )
    doubted = any(f.code in ALARMS and f.method == "posterior" for f in fit.findings)
    return {
        "ranks": ranks,
        "covered": covered,
        "sampler": fit.posterior.sampler,
        "doubted": doubted,
    }


def judge(results):
    """Prints the tables, and says whether everything passed."""
    rank_rows, cover_rows, p_values, sound = [], [], [], True
    for key, runs in results.items():
        kind, count = key.split()[0], len(runs)
        own = [
            stats.chisquare(
                np.bincount(
                    [r["ranks"][n] * BINS // (RANKED_DRAWS + 1) for r in runs], minlength=BINS
                )
            ).pvalue
            for n in runs[0]["ranks"]
        ]
        p_values += own
        used = ", ".join(
            f"{name} ({n})" for name, n in Counter(r["sampler"] for r in runs).most_common()
        )
        flagged = sum(r["doubted"] for r in runs) if key.endswith("auto") else ""
        rank_rows.append(f"| {kind} | {used} | {min(own):.3f} | {flagged} |")
        shares, missing = [], 0
        for name in runs[0]["covered"]:
            given = [r["covered"][name] for r in runs if r["covered"][name] is not None]
            shares.append(f"`{name}` {np.mean(given):.1%}")
            missing = max(missing, count - len(given))
            sound &= stats.binom.cdf(sum(given), len(given), LEAST_COVERAGE) > 0.01
            if name.partition("[")[0] in COEFFICIENTS:
                sound &= stats.binom.sf(sum(given) - 1, len(given), MOST_COVERAGE) > 0.05
        if shares:
            cover_rows.append(f"| {kind} | {count} | {', '.join(shares)} | {missing} |")
    print(
        "| model | sampler (replicates) | least p | flagged |\n|---|---|---|---|",
        *rank_rows,
        sep="\n",
    )
    print(
        "\n"
        f"{len(p_values)} tests of uniformity; the limit for the least p is "
        f"{0.05 / len(p_values):.4f}\n"
    )
    print(
        "| model | replicates | coverage | no interval |\n|---|---|---|---|", *cover_rows, sep="\n"
    )
    return sound and min(p_values) > 0.05 / len(p_values)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", nargs="*", help=", ".join(KINDS))
    parser.add_argument("--samplers", default="auto,nuts,reserve")
    parser.add_argument("--replicates", type=int, default=200)
    parser.add_argument("--out", type=Path, help="a JSON file that results are merged into")
    args = parser.parse_args()
    results = json.loads(args.out.read_text()) if args.out and args.out.exists() else {}
    for sampler in filter(None, args.samplers.split(",")):
        for kind in args.kinds or KINDS:
            if applies(kind, sampler):
                print(kind, sampler, file=sys.stderr, flush=True)
                results[f"{kind} {sampler}"] = [
                    replicate(kind, sampler, i) for i in range(args.replicates)
                ]
                if args.out:
                    args.out.write_text(json.dumps(results))
    return 0 if judge(dict(sorted(results.items()))) else 1


if __name__ == "__main__":
    sys.exit(main())
