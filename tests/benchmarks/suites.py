"""Timings inside a running process: `suites.py CASE TOOL SCALE SEED DRAWS` prints them as JSON.

Each case and tool gets a process of its own, so that peak memory is its alone.
"""

import gc
import json
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil
from workloads import WORKLOADS, Workload

_BAMBI_SAMPLE = 5


def timed(work):
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def peak_megabytes(usage):
    return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def load_libraries(fit_line):
    """Tools import on first use, so each fits a short straight line before any clock starts."""
    seconds, _ = timed(lambda: fit_line(WORKLOADS["linear"].simulate(0)))
    gc.collect()
    return seconds


def first_and_again(work, seed, fit):
    """`fit` returns a log-likelihood. Memory is the first call's; the second gets new data."""
    data = work.simulate(seed)
    before = psutil.Process().memory_info().rss / 1e6
    first, loglik = timed(lambda: fit(data))
    added = peak_megabytes(resource.getrusage(resource.RUSAGE_SELF)) - before
    size = data.memory_usage(deep=True).sum() / 1e6
    data = work.simulate(seed + 1)
    again, _ = timed(lambda: fit(data))
    return {"first": first, "again": again, "added_mb": added, "data_mb": size, "loglik": loglik}


def all_answers(work, tool, seed, draws):
    from bayesfit import fit

    def answer(data):
        found = fit(work.formula(), data, family=work.family, seed=seed)
        found.compare()
        return found.mle.loglik

    return first_and_again(work, seed, answer)


def mle(work, tool, seed, draws):
    linear = work.family == "gaussian"
    if tool == "bayesfit":
        from bayesfit import fit

        loading = load_libraries(lambda data: fit("y ~ x1", data, methods="mle"))

        def answer(data):
            found = fit(work.formula(), data, family=work.family, methods="mle").mle
            return found.loglik if found.table.se.notna().all() else None
    elif tool == "statsmodels":
        from statsmodels.formula.api import logit, ols

        loading = load_libraries(lambda data: ols("y ~ x1", data).fit())

        def answer(data):
            model = (ols if linear else logit)(work.formula(), data)
            found = model.fit() if linear else model.fit(disp=False)
            return found.llf if found.bse.notna().all() else None
    else:
        from sklearn.linear_model import LinearRegression, LogisticRegression

        loading = load_libraries(lambda data: LinearRegression().fit(data[["x1"]], data.y))

        def answer(data):  # estimates alone: no standard errors, and no likelihood
            model = LinearRegression() if linear else LogisticRegression(C=np.inf)
            model.fit(data[work.columns], data.y)

    return first_and_again(work, seed, answer) | {"loading": loading}


def many(work, tool, seed, draws):
    """Each 50 rows are one small regression."""
    data = work.simulate(seed).assign(store=np.arange(work.rows) // 50)
    count = data.store.nunique()
    if tool == "bambi":
        import bambi  # noqa: F401  (loaded before the clock starts)
        from peers import run_bambi, summarize

        def one(store):
            return summarize(run_bambi(work, data[data.store == store], draws, seed))

        first, *rest = [timed(partial(one, s))[0] for s in range(min(count, _BAMBI_SAMPLE + 1))]
        return {"first": first + (count - 1) * np.median(rest or [0])}
    from bayesfit.many import fit_many

    run = partial(fit_many, work.formula(), data, by="store", seed=seed, progress=False)
    if tool == "bayesfit":
        seconds, table = timed(run)
    else:
        with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
            seconds, table = timed(partial(run, executor=pool))
    if (failed := table.error != "").any():
        sys.exit(table.error[failed].iloc[0])
    return {"first": seconds}


def the_rest(work, tool, seed, draws):
    """Each step's first call, with matplotlib already loaded."""
    import bayesfit as bf
    from bayesfit.data.table import as_table
    from bayesfit.views.plots import KINDS

    def read(path):
        table = as_table(path)
        return [table[name] for name in table]

    def plot(kind):
        fit.plot(kind).savefig(folder / "plot.png")

    data, seconds = work.simulate(seed), {}
    fit = bf.fit(work.formula(), data, family=work.family, seed=seed)
    smaller = bf.fit("y ~ x1", data, family=work.family, seed=seed)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        data.to_csv(folder / "data.csv", index=False)
        data.to_parquet(folder / "data.parquet")
        steps = {
            f"read {kind}": partial(read, folder / f"data.{kind}") for kind in ("csv", "parquet")
        }
        steps["profile"] = fit.mle.profile
        for method in fit.methods:
            steps[f"predict, {method}"] = lambda method=method: fit.predict(data, method=method)
        steps["LOO, two models"] = lambda: bf.compare({"full": fit, "smaller": smaller})
        steps |= {f"plot {kind}": partial(plot, kind) for kind in KINDS}
        steps["report"] = lambda: fit.report(folder / "fit.html")
        steps["save"] = lambda: fit.save(folder / "fit.nc")
        steps["load"] = lambda: bf.load(folder / "fit.nc").compare()
        for step, action in steps.items():
            try:
                seconds[step] = timed(action)[0]
            except bf.BayesfitError as error:  # such as an energy plot without NUTS
                seconds[step] = f"refused: {error}"[:70]
            except Exception as error:
                seconds[step] = f"failed: {type(error).__name__}: {error}"[:120]
    return {"steps": seconds}


@dataclass(frozen=True)
class Case:
    """`suite` is the name that runs it. Peers come after bayesfit in `tools`."""

    suite: str
    measure: object
    work: Workload
    tools: tuple = ("bayesfit",)
    target: str = ""


def _resized(name, rows):
    return WORKLOADS[name].scaled(rows / WORKLOADS[name].rows)


_SCALED = ("linear-large", "logistic", "linear-mixed", "logistic-mixed")
CASES = {
    "small model": Case("small", all_answers, WORKLOADS["linear"], target="1 s, then 0.2 s"),
    **{
        f"MLE, {name}": Case(
            "mle",
            mle,
            Workload(family, 1_000_000, 20),
            ("bayesfit", "statsmodels", "scikit-learn"),
            "2× over statsmodels, in 4 times the data's memory",
        )
        for name, family in {"linear": "gaussian", "logistic": "bernoulli"}.items()
    },
    **{
        f"MLE, {name}, {size}": Case(
            "mixed-mle", mle, _resized(name, rows), ("bayesfit", "lme4"), "2× over lme4"
        )
        for name in ("linear-mixed", "logistic-mixed")
        for size, rows in {"smaller": 50_000, "larger": 200_000}.items()
    },
    **{
        f"{name} × {times}": Case("scaling", all_answers, WORKLOADS[name].scaled(times))
        for name in _SCALED
        for times in (1, 10)
    },
    "fits of 50 rows each": Case(
        "many",
        many,
        replace(WORKLOADS["linear"], rows=50_000),
        ("bayesfit", "bayesfit on processes", "bambi"),
        "10× over Bambi",
    ),
    **{
        f"the rest, {name}": Case("rest", the_rest, WORKLOADS[name])
        for name in ("linear", "linear-large", "logistic-mixed")
    },
}

if __name__ == "__main__":
    name, tool, scale, seed, draws = sys.argv[1:]
    case = CASES[name]
    print(json.dumps(case.measure(case.work.scaled(float(scale)), tool, int(seed), int(draws))))
