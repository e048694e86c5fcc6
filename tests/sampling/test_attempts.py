"""Each stage records the methods that it used or passed over, in order, with the reasons."""

import numpy as np
import pytest

import bayesfit as bf
from bayesfit import pipeline
from bayesfit.results import estimate
from bayesfit.sampling import metropolis, sample

LINE = {"x": np.arange(50.0), "y": np.sin(np.arange(50)) + np.arange(50) / 3}
WALL = "top ~ Pareto(3, 1)\ny ~ Uniform(0, top)", {"y": [2, 4, 6, 1, 5]}


@pytest.fixture
def attempts(monkeypatch):
    """Fits, and gives the attempts of each stage as it ended."""
    found = []

    def watch(owner, name):
        real = getattr(owner, name)

        def spy(*arguments):
            result = real(*arguments)
            found.extend(result.attempts)
            return result

        monkeypatch.setattr(owner, name, spy)

    watch(pipeline.Searcher, "search")
    watch(estimate, "intervals")
    watch(pipeline, "sample")

    def fit(*arguments, **options):
        found.clear()
        bf.fit(*arguments, seed=1, **options)
        return list(found)

    return fit


def steps(attempts, task):
    return [(each.method, each.used) for each in attempts if each.task == task]


def test_a_regression_has_a_short_record_that_repeats(attempts):
    found = attempts("y ~ x", LINE, methods="mle,posterior")
    survey, newton = ("survey of the prior", False), ("Newton's method", True)
    assert steps(found, "search") == [survey, ("pm.find_MAP", True), newton, survey, newton]
    assert steps(found, "intervals") == [("exact t and chi-square", True)]
    assert steps(found, "sampling") == [("exact", False), ("independence Metropolis", True)]
    assert "theorem" in found[0].reason
    assert found[3].reason.startswith("for 3 rows")
    assert found == attempts("y ~ x", LINE, methods="mle,posterior")


def test_a_search_counts_its_peaks(attempts):
    found = attempts("a ~ Normal(1, 3)\ny ~ Normal(a**2, 0.3)", {"y": [4.0]}, methods="map")
    assert steps(found, "search")[0] == ("survey of the prior", True)
    assert found[2].reason == "it found a peak, the best of 2"
    assert steps(found, "intervals") == [("Wald", True)]


def test_a_wall_and_a_proposal_that_is_too_thin(attempts, monkeypatch):
    monkeypatch.setattr(metropolis, "_LEAST_EFFICIENCY", 0.99)
    found = attempts(*WALL, methods="mle,posterior", ess=100)
    assert steps(found, "search")[2:4] == [("Newton's method", False), ("nonsmooth finish", True)]
    assert steps(found, "intervals") == [("profile", True)]
    assert steps(found, "sampling")[1:] == [
        ("independence Metropolis", False),
        ("random-walk Metropolis", True),
    ]
    assert found[-2].reason.endswith("under 99%")


def test_chains_that_miss_the_bar_hand_over_until_none_is_left(attempts, monkeypatch):
    monkeypatch.setattr(sample, "_ROUNDS", 0)
    for sampler in (sample.Metropolis, sample.Walk):
        monkeypatch.setattr(sampler, "draws_needed", lambda *_: (20, 1))
    *_, first, last = attempts(*WALL, methods="posterior")
    assert (first.used, last.used) == (False, True)
    assert all("for 1,000 and 1.01 wanted" in each.reason for each in (first, last))
