"""Holds the MLE, the MAP and the posterior of small, hard models against brute force.

usage: python tests/benchmarks/peaks.py [MODEL ...] [--replicates 15] [--cache FOLDER]

A fit is silently wrong if an answer misses and no finding doubts it. It gives up if a finding says
that an answer was not reached.
"""

import argparse
import json
import sys
import time
import zlib
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import later_peak_models
import numpy as np
import peak_models
import quadrature

import bayesfit as bf

HALVES = {"first": peak_models.MODELS, "second": later_peak_models.MODELS}
MODELS = {model.__name__: model for half in HALVES.values() for model in half}
SHARES = np.array([0.025, 0.1, 0.3, 0.5, 0.7, 0.9, 0.975])
# About 4.5 Monte Carlo standard errors at an effective sample size of 1,000.
SHARE_TOLERANCE = 0.005 + 0.14 * np.sqrt(SHARES * (1 - SHARES))
HEIGHT_TOLERANCE = 0.01
MOST_GIVING_UP = 0.02


def make_case(name, number):
    return MODELS[name](np.random.default_rng([zlib.crc32(name.encode()), number]))


def misses(case, fit, truth):
    """What each answer gets wrong."""
    found = {}
    for method in ("mle", "map"):
        values = fit.answer(method).table.estimate[list(case.priors)].to_numpy()
        with np.errstate(all="ignore"):
            height = case.height(values[None], method)[0]
        if not np.isfinite([height, *values]).all():  # at a limit, or on a ridge
            mode = fit.answer(method).estimate.mode
            height = -np.inf if mode is None else mode.value
        if height < truth[method] - HEIGHT_TOLERANCE:
            found[method] = f"{truth[method] - height:.3g} too low"
    for name, quantiles in truth["quantiles"].items() if fit.posterior.sampler != "none" else ():
        shares = (fit.posterior.draws(name).reshape(-1, 1) < quantiles).mean(axis=0)
        if (excess := np.abs(shares - SHARES) / SHARE_TOLERANCE).max() > 1:
            worst = excess.argmax()
            found["posterior"] = f"`{name}` has {shares[worst]:.3f} for {SHARES[worst]}"
    return found


def replicate(name, number, cache=None):
    case = make_case(name, number)
    kept = cache and cache / f"{name}_{number}.json"
    if kept and kept.exists():
        truth = json.loads(kept.read_text())
    else:
        truth = quadrature.answers(case, SHARES)
        if kept:
            kept.write_text(json.dumps(truth))
    began = time.perf_counter()
    fit = bf.fit(case.spec, case.data, seed=number, progress=False, **case.options or {})
    seconds, wrong = time.perf_counter() - began, misses(case, fit, truth)
    doubted = {
        f.method
        for f in fit.findings
        if f.code == "not_converged" or (f.code == "unbounded" and f.method in wrong)
    }
    return {
        "silent": {method: fault for method, fault in wrong.items() if method not in doubted},
        "gave_up": sorted(doubted),
        "error": truth["error"],
        "sampler": fit.posterior.sampler,
        "seconds": seconds,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("models", nargs="*", help=", ".join([*HALVES, *MODELS]))
    parser.add_argument("--replicates", type=int, default=15)
    parser.add_argument("--cache", type=Path, help="a folder that keeps the brute-force answers")
    args = parser.parse_args()
    names = [
        model.__name__
        for word in args.models or HALVES
        for model in (HALVES[word] if word in HALVES else [MODELS[word]])
    ]
    print("| model | wrong | gave up | seconds: median, most | samplers |\n|---|---|---|---|---|")
    every = []
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for name in names:
            runs = list(
                pool.map(partial(replicate, name, cache=args.cache), range(args.replicates))
            )
            every += runs
            wrong, gave_up = (sum(bool(run[key]) for run in runs) for key in ("silent", "gave_up"))
            seconds = [run["seconds"] for run in runs]
            samplers = Counter(run["sampler"] for run in runs).most_common()
            print(
                f"| {name} | {wrong} | {gave_up} | {np.median(seconds):.1f}, {max(seconds):.1f} | "
                f"{', '.join(f'{sampler} ({count})' for sampler, count in samplers)} |",
                flush=True,
            )
            for number, run in enumerate(runs):
                if run["silent"] or run["gave_up"]:
                    print(f"  {name} {number}: {run}", file=sys.stderr)
    wrong, gave_up = (sum(bool(run[key]) for run in every) for key in ("silent", "gave_up"))
    print(
        f"\n{len(every)} fits: {wrong} silently wrong, {gave_up} gave up. On a second grid, the "
        f"quadrature's probabilities moved by at most {max(run['error'] for run in every):.3f}."
    )
    return int(wrong > 0 or gave_up >= MOST_GIVING_UP * len(every))


if __name__ == "__main__":
    sys.exit(main())
