"""The search for each target's highest mode, over all the discrete candidates."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bayesfit.attempts import Attempt, counted
from bayesfit.density.log_density import LogDensity
from bayesfit.density.marginal import make_objective
from bayesfit.density.prior import Target
from bayesfit.optimize.mode import Mode
from bayesfit.optimize.multistart import Multistart
from bayesfit.optimize.peaks import ModeFinder, Start
from bayesfit.optimize.survey import Population

_SEARCHED_CHOICES = 4  # combinations that get the full search, after one ascent at each


@dataclass(frozen=True, eq=False)
class Search:
    """`modes` are distinct, the reported one first. `by_choice` has each combination's best.

    `has_one_peak` rests on a theorem. Without it, `populations` are what a look at the prior found,
    and the search `is_settled` unless even the closest look still turned up a higher peak.
    """

    modes: tuple[Mode, ...]
    by_choice: tuple[Mode, ...]
    has_one_peak: bool = False
    is_settled: bool = True
    populations: tuple[Population, ...] = ()
    attempts: tuple[Attempt, ...] = ()

    @property
    def best(self) -> Mode:
        return self.modes[0]


class Searcher:
    """What it gives for one target does not depend on whether the others are asked for."""

    def __init__(self, density: LogDensity, start: Start) -> None:
        self.density, self.start = density, start
        self.choices = range(len(density.prior.combinations))
        self._runs: dict[int, Multistart] = {}

    def _run(self, choice: int) -> Multistart:
        if choice not in self._runs:
            self._runs[choice] = Multistart(self.density, self.start, choice)
        return self._runs[choice]

    def _quick(self, target: Target, earlier: list[Mode] | list[None]) -> list[Mode]:
        objectives = (make_objective(self.density, target, k) for k in self.choices)
        finders = (ModeFinder(objective, self.start) for objective in objectives)
        return list(map(ModeFinder.quick, finders, earlier))

    @cached_property
    def _quick_maps(self) -> list[Mode]:
        return self._quick("map", [None] * len(self.choices))

    def search(self, target: Target, earlier: Mode | None = None) -> Search:
        """`earlier` is the peak of a model much like this one."""
        with np.errstate(all="ignore"):
            each, searched = {}, [0]
            if len(self.choices) > 1:
                maps = self._quick_maps
                each = dict(enumerate(maps if target == "map" else self._quick(target, maps)))
                ranked = sorted(each, key=lambda k: -each[k].value)[:_SEARCHED_CHOICES]
                searched = [k for k in ranked if each[k].value > -np.inf and self.density.size]
            runs = [self._run(k) for k in searched]
            others: list[Mode] = []
            for run in runs:
                begin = self._quick_maps[run.choice] if len(self.choices) > 1 else earlier
                each[run.choice], *rest = run.modes(target, begin)
                others += rest
            modes = [*each.values(), *others]
            modes = sorted(modes, key=lambda mode: -mode.value) if len(each) > 1 else modes
            run = self._run(modes[0].choice)
            modes[0] = each[run.choice] = run.finders[target].through_find_map(modes[0])
            surveys = [run.survey for run in runs if run.survey and target == "posterior"]
            return Search(
                tuple(modes),
                tuple(each.values()),
                all(run.has_one_peak(target) for run in runs),
                not any(target in run.unsettled for run in runs),
                tuple(survey.population for survey in surveys if survey.population),
                tuple(_attempts(run, target, modes)),
            )


def _attempts(run: Multistart, target: Target, modes: list[Mode]) -> Iterator[Attempt]:
    best, density, attempt = modes[0], run.density, partial(Attempt, "search")
    if (count := len(density.prior.combinations)) > 1:
        yield attempt("enumeration", True, f"the discrete parameters have {count:,} combinations")
    if not density.size:
        return
    yield run.survey_attempt(target)
    if (iterations := run.finders[target].iterations.get(best)) is not None:
        yield attempt("pm.find_MAP", True, f"{counted(iterations, 'iteration')} of L-BFGS-B")
    elif best in run.finders[target].iterations:
        yield attempt("pm.find_MAP", False, "the start has no curvature in any direction")
    elif target != "posterior":
        yield attempt("pm.find_MAP", False, "it did not reach the peak that scouting found")
    method = "Newton's method"
    if best.basis is None:
        yield attempt(method, False, f"no Hessian of {density.size:,} parameters is formed")
        method = "first-order finish"
    elif density.traits.nonsmooth and (best.secant or best.rough is not None):
        yield attempt(method, False, "the peak is at a kink, a step or a wall")
        method = "nonsmooth finish"
    end = {"found": "a limit or a ridge", "unbounded": "no maximum"}.get(best.status, "no peak")
    rivals = f", the best of {len(modes)}" * (len(modes) > 1)
    yield attempt(method, True, f"it found {'a peak' if best.is_regular else end}{rivals}")
