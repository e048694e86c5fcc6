"""The figures in docs/losses.md.

python tests/benchmarks/learning.py large      # against scikit-learn, a process for each fit
python tests/benchmarks/learning.py digits     # held-out accuracy and log loss
python tests/benchmarks/learning.py pictures   # redraws docs/images/losses-*.png
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import log_softmax

import bayesfit as bf

ROOT = Path(__file__).parents[2]
SOFTMAX = "W[784, 10] ~ Normal(0, 1)\nc[10] ~ Flat()\ny ~ Categorical(logit_p=X @ W + c)"
LASSO = "b[5000] ~ Laplace(0, 0.02)\nc ~ Flat()\ny ~ Normal(c + X @ b, 1)"


def softmax_data(correlated):
    """Independent columns; or, like pixels, each correlated with the last and not centred."""
    generator = np.random.default_rng(0)
    X = generator.standard_normal((60_000, 784))
    for rows in np.array_split(X, 60) if correlated else ():
        for j in range(1, 784):
            rows[:, j] = 0.9 * rows[:, j - 1] + 0.19**0.5 * rows[:, j]
    logits = X @ generator.normal(0, 0.05, (784, 10))
    X += correlated
    return X, (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)


def lasso_data():
    generator = np.random.default_rng(0)
    X = generator.standard_normal((1_000, 5_000))
    return X, 3 + X[:, :30] @ generator.normal(size=30) + generator.normal(size=1_000)


def timed(work):
    wall, cpu = time.perf_counter(), time.process_time()
    return work(), (time.perf_counter() - wall, time.process_time() - cpu)


def measure(problem, tool):
    """Runs in a process of its own, so that the peak memory is this fit's, with its data."""
    from suites import load_libraries

    X, y = lasso_data() if problem == "lasso" else softmax_data(problem == "softmax, correlated")
    if tool == "bayesfit":
        spec = LASSO if problem == "lasso" else SOFTMAX
        load_libraries(lambda data: bf.fit("y ~ x1", data, methods="map"))
        fit = partial(bf.fit, spec, {"X": X, "y": y}, methods="map")
    else:
        from sklearn.linear_model import Lasso, LogisticRegression

        load_libraries(lambda data: Lasso().fit(data[["x1"]], data.y))
        tolerance = 1e-6 if tool.endswith("tight") else 1e-4
        kind, strength = (
            (Lasso, {"alpha": 0.05}) if problem == "lasso" else (LogisticRegression, {})
        )
        estimator = kind(**strength, tol=tolerance, max_iter=10_000)
        fit = partial(estimator.fit, X, y)
    found, first = timed(fit)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    again = timed(fit)[1] if first[0] < 10 else (np.nan, np.nan)
    if tool == "bayesfit":
        estimates = found.map.table.estimate.to_numpy().reshape(X.shape[1] + 1, -1)
        slopes, intercept = estimates[:-1], estimates[-1]
    else:
        slopes, intercept = estimator.coef_.T.reshape(X.shape[1], -1), estimator.intercept_
    eta = X @ slopes + intercept
    if problem == "lasso":
        objective = ((y - eta[:, 0]) ** 2).sum() / 2 + np.abs(slopes).sum() / 0.02
    else:
        objective = (slopes**2).sum() / 2 - log_softmax(eta, axis=1)[np.arange(len(y)), y].sum()
    seconds = dict(zip(("first", "first CPU", "again", "again CPU"), first + again, strict=True))
    return seconds | {"GB": peak, "objective": objective}, slopes != 0


def fastest_of_three(problem, tool):
    runs = []
    while len(runs) < 3 and sum(figures["first"] for figures, _ in runs) < 10:
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            runs.append(pool.submit(measure, problem, tool).result())
    return min(runs, key=lambda run: run[0]["first"])


def large(problems):
    for problem in problems:
        results = {}
        for tool in ("bayesfit", "scikit-learn", "scikit-learn, tight"):
            results[tool] = fastest_of_three(problem, tool)
            if tool == "scikit-learn" and results[tool][0]["first CPU"] > 30:
                break  # a tighter tolerance would take many minutes
        table = pd.DataFrame({tool: figures for tool, (figures, _) in results.items()}).T
        table["above the best"] = table.objective / table.objective.min() - 1
        table["nonzero"] = [kept.sum() for _, kept in results.values()]
        ours = results["bayesfit"][1]
        table["support differs"] = [(kept != ours).sum() for _, kept in results.values()]
        print(problem, table.to_string(float_format="{:.3g}".format), sep="\n", flush=True)


def digit_fits(kind, train):
    """The MLE, weight decay and L1, as pairs of a fit and its method."""
    model = bf.Model(ROOT / "models" / f"digits_{kind}.toml")
    smooth = model.fit(train, methods=("mle", "map"))
    priors = dict.fromkeys(("W", "V") if kind == "network" else ("W",), "Laplace(0, 3)")
    sparse = bf.fit(model, train, priors=priors, methods="map")
    return {"MLE": (smooth, "mle"), "weight decay": (smooth, "map"), "L1": (sparse, "map")}


def scores(fit, method, rows):
    shares = fit.predict(rows, method=method)[list("0123456789")].to_numpy()
    right = shares[np.arange(len(rows)), rows.digit]
    return (shares.argmax(axis=1) == rows.digit).mean(), -np.log(right).mean()


def digit_study(splits, kinds=("softmax", "network")):
    """Each split trains on 200 images, and holds out the other 1,597."""
    files = [ROOT / "models" / f"digits_{part}.parquet" for part in ("train", "test")]
    images = pd.concat(map(pd.read_parquet, files), ignore_index=True)
    found = []
    for split in range(splits):
        shuffled = images.sample(frac=1, random_state=split)
        train, test = shuffled[:200], shuffled[200:]
        for kind in kinds:
            for name, (fit, method) in digit_fits(kind, train).items():
                zeros = (fit.answer(method).table.estimate == 0).mean() if name == "L1" else np.nan
                trained = scores(fit, method, train)[0]
                found.append((kind, name, split, trained, *scores(fit, method, test), zeros))
    columns = ["model", "fit", "split", "training accuracy", "accuracy", "log loss", "zeros"]
    return pd.DataFrame(found, columns=columns)


def pictures():
    from sklearn.datasets import load_diabetes

    from bayesfit.views.style import panels, styled

    folder = ROOT / "docs" / "images"
    X, y = load_diabetes(return_X_y=True, as_frame=True)
    data = (X / X.std()).assign(y=y)
    for name, prior in (("ridge", "Normal(0, 10)"), ("lasso", "Laplace(0, 1.5)")):
        priors = dict.fromkeys(X, prior) | {"Intercept": "Flat()"}
        fit = bf.fit("y ~ .", data, priors=priors, methods=("mle", "map"))
        figure = fit.prior_path("eta").plot()
        figure.axes[0].set_title(f"{name.title()}: {prior.partition('(')[0]} priors")
        figure.savefig(folder / f"losses-{name}.png", dpi=90)
    fits = digit_fits("softmax", None)
    with styled():
        figure, strips = panels(2, 1, (6.8, 0.8))
        for axes, name in zip(strips, ("weight decay", "L1"), strict=True):
            weights = fits[name][0].map.table.estimate.to_numpy()[:640].reshape(8, 8, 10)
            tiles = np.pad(weights, ((0, 0), (0, 1), (0, 0)), constant_values=np.nan)
            reach = np.abs(weights).max()
            axes.imshow(np.hstack(tiles.transpose(2, 0, 1)), "RdBu_r", vmin=-reach, vmax=reach)
            axes.set(title=name, yticks=[], xticks=np.arange(10) * 9 + 3.5, xticklabels=range(10))
            axes.spines[:].set_visible(False)
    figure.savefig(folder / "losses-digits.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("what", choices=("large", "digits", "pictures"))
    parser.add_argument("problems", nargs="*", default=("softmax", "softmax, correlated", "lasso"))
    arguments = parser.parse_args()
    if arguments.what == "large":
        large(arguments.problems)
    elif arguments.what == "digits":
        study = digit_study(10).drop(columns="split").groupby(["model", "fit"], sort=False)
        print(study.agg(["mean", "std"]).round(3).to_string())
    else:
        pictures()
