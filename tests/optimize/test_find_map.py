"""`pm.find_MAP` does the climbing, and Newton's method finishes the point that it returns."""

from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from pytensor.compile.mode import Mode
from pytensor.graph.traversal import ancestors
from pytest import approx

import bayesfit as bf
from bayesfit.backend.building import building
from bayesfit.density.objective import Objective
from bayesfit.optimize import classify_optimum, find_map, peaks
from bayesfit.optimize.search import Searcher

MODELS = Path(__file__).parents[2] / "models"
RATE, COUNTS = "rate ~ Gamma(3, 1)\ny ~ Poisson(rate)", {"y": [2, 4, 6]}
# The likelihood peaks at -2 and 2. The prior favours 2, and a start at -1 leads to the other.
SQUARE, FOUR = "a ~ Normal(1, 3)\ny ~ Normal(a**2, 0.3)", {"y": [4.0]}


def density_of(spec, data):
    return bf.fit(spec, data, methods="mle").problem.density


def test_newton_starts_at_exactly_the_returned_point(monkeypatch):
    real, gradient, newton = pm.find_MAP, Objective.gradient, classify_optimum.newton
    evaluated, climbs, starts = [], [], {}

    def find(**options):
        """Evaluating the wrapper at the returned point shows which of the model's points it is."""
        point = real(**options)["point"]
        inputs = ancestors(options["model"].potentials)
        op = next(v.owner.op for v in inputs if v.owner and hasattr(v.owner.op, "gradient"))
        op.gradient(point / 2)  # so that it forgets the last point
        op.gradient(point)
        climbs.append(evaluated[-1])
        return {"point": point}

    def finish(objective, x, *rest, **options):
        starts.setdefault(objective.target, x)
        return newton(objective, x, *rest, **options)

    monkeypatch.setattr(Objective, "gradient", lambda o, x: evaluated.append(x) or gradient(o, x))
    monkeypatch.setattr(pm, "find_MAP", find)
    monkeypatch.setattr(classify_optimum, "newton", finish)
    fit = bf.fit(RATE, COUNTS, methods="mle,map")
    assert np.array_equal(climbs, [starts["map"], starts["mle"]])
    assert np.exp(climbs).ravel() == approx([14 / 4, 12 / 3], rel=1e-4)  # L-BFGS did the climb
    assert fit.compare().loc["rate", ["map", "mle"]].tolist() == approx([14 / 4, 12 / 3])


def test_the_returned_point_decides_the_basin(monkeypatch):
    objective = Objective(density_of(SQUARE, FOUR), "mle")

    def finished():
        found = peaks.ModeFinder(objective, peaks.Start(np.ones(1)))
        found.begin(None, np.array([1.9]))
        return found.modes[0].x[0]

    assert finished() == approx(2)
    ends = []
    for steps in (-40.0, 40.0):  # the wrapper's unit is Newton's step, about 0.1 here
        monkeypatch.setattr(pm, "find_MAP", lambda u=steps, **_: {"point": np.array([u])})
        ends.append(finished())
    assert sorted(ends) == approx([-2, 2])


def test_a_scouted_peak_that_wins_goes_through_it_too(monkeypatch):
    searcher = Searcher(density_of(SQUARE, FOUR), peaks.Start(-np.ones(1), given=True))
    ends, ascend = [], find_map.ascend

    def spy(objective, *arguments):
        x, iterations = ascend(objective, *arguments)
        ends.extend(x if objective.target == "map" else [])
        return x, iterations

    monkeypatch.setattr(peaks, "ascend", spy)
    best = max(np.roots([2 / 0.09, 0, 1 / 9 - 8 / 0.09, -1 / 9]))  # where the slope vanishes
    assert searcher.search("map").best.x[0] == approx(best)
    assert ends == approx([-2, 2], abs=0.01)


def test_a_scouted_peak_stands_if_that_climb_ends_lower(monkeypatch):
    searcher = Searcher(density_of(SQUARE, FOUR), peaks.Start(-np.ones(1), given=True))
    monkeypatch.setattr(peaks, "ascend", lambda *_: (np.array([-2.0]), 1))
    found = searcher.search("map")
    assert found.best.x[0] == approx(2, abs=0.01)
    assert (found.attempts[1].method, found.attempts[1].used) == ("pm.find_MAP", False)


@pytest.mark.parametrize("name", ["coin", "height", "linear_regression"])
def test_plain_pymc_agrees(name):
    model = bf.Model(MODELS / f"{name}.toml")
    ours, theirs = model.fit(methods="map").map.table, model.to_pymc()
    with building():
        point = pm.find_MAP(
            model=theirs, progressbar=False, compile_kwargs={"mode": Mode("py", "fast_compile")}
        )
    values = np.concatenate([np.ravel(point[variable.name]) for variable in theirs.free_RVs])
    ours = ours.iloc[: len(values)]
    assert (values - ours.estimate.to_numpy()) / ours.se.to_numpy() == approx(0, abs=0.01)
