"""The search for a target's highest mode: starts, restarts, and the discrete candidates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from bayesfit.compiler.density import Density
from bayesfit.compiler.evaluate import Evaluator
from bayesfit.compiler.prior import Target
from bayesfit.inference import starts
from bayesfit.inference.climb import Trail, newton
from bayesfit.inference.kinks import Unkinked, climb_with_kinks, find_kinks, misplaced
from bayesfit.inference.large import break_symmetry, first_order, is_large
from bayesfit.inference.marginal import make_objective
from bayesfit.inference.mode import Mode
from bayesfit.inference.objective import Objective
from bayesfit.inference.pymc_search import ascend
from bayesfit.inference.settle import settle

_RESTARTS = 8
_MORE_RESTARTS = 24
_EXPLORED_ROWS = 1_500
_TIE = 1e-6


@dataclass(frozen=True, eq=False)
class Start:
    """`given` says that the user chose some of `x`."""

    x: np.ndarray
    given: bool = False


@dataclass(frozen=True, eq=False)
class Search:
    """`modes` are distinct, the reported one first. `by_choice` has each combination's best."""

    modes: tuple[Mode, ...]
    by_choice: tuple[Mode, ...]

    @property
    def best(self) -> Mode:
        return self.modes[0]


def search(density: Density, target: Target, start: Start, earlier: Search | None = None) -> Search:
    """`earlier` is another target's search, whose modes are good places to begin."""
    with np.errstate(all="ignore"):
        combinations = range(len(density.prior.combinations))
        searchers = (_Searcher(make_objective(density, target, k), start) for k in combinations)
        if len(combinations) == 1:
            modes = next(searchers).run(earlier.modes if earlier else ())
            return Search(tuple(modes), (modes[0],))
        # One quick ascent for each combination; the full search goes to the most promising.
        each = [s.quick(earlier.by_choice[k] if earlier else None) for k, s in enumerate(searchers)]
        others: list[Mode] = []
        for k in sorted(combinations, key=lambda k: -each[k].value)[: 3 * bool(density.size)]:
            if each[k].value > -np.inf:
                searcher = _Searcher(make_objective(density, target, k), start)
                each[k], *rest = searcher.run([each[k]])
                others += rest
        return Search(tuple(sorted([*each, *others], key=lambda m: -m.value)), tuple(each))


class _Searcher:
    def __init__(self, objective: Objective, start: Start) -> None:
        self.objective, self.start, self.origin = objective, start, start.x
        self.density = objective.density
        # Effects at zero, on few rows: a cheap likeness that finds the right neighbourhood.
        self.plain = Objective(self.density, objective.target, objective.choice)
        self.sketch = self.plain
        if not self.plain.cheap:
            self.sketch = Objective(
                self.density.thinned(_EXPLORED_ROWS), objective.target, objective.choice
            )

    def _nowhere(self) -> Mode:
        basis = np.zeros((len(self.origin), 0))
        return Mode(self.origin, -np.inf, self.objective.choice, basis, "not_converged")

    def _prepared(self, x: np.ndarray, fit_locations: bool = True) -> np.ndarray | None:
        """A start at which the data is possible, and locations and scales are about right."""
        found = starts.possible(self.sketch, x)
        if found is not None and fit_locations:
            exact = self.density.traits.normal_mean is not None
            fitted = starts.least_squares(self.plain if exact else self.sketch, found)
            found = starts.possible(self.sketch, fitted)
        if found is None:
            return None
        found = starts.scan_logs(self.sketch, found)
        return found if self.sketch is self.plain else starts.possible(self.plain, found)

    def _without_effects(self, x: np.ndarray) -> np.ndarray:
        if not self.density.effects:
            return x
        likelihood = Objective(self.density, "mle", self.objective.choice)
        moved = newton(likelihood, x, np.zeros((len(x), 0)), [], 1e-2, steps=8).x
        moved = np.where(self.plain.bounded, np.clip(moved, x - 2, x + 2), moved)
        return starts.scan_logs(
            self.objective,
            moved if self.objective.value(moved) > self.objective.value(x) else x,
            few=True,
        )

    def quick(self, earlier: Mode | None) -> Mode:
        if not self.density.size:
            return settle(self.objective, self.origin, self.origin, [])
        x = earlier.inside if earlier and earlier.is_regular else self._prepared(self.origin)
        return self._nowhere() if x is None else self.finish(x, [])

    def finish(self, x: np.ndarray, trail: Trail) -> Mode:
        objective = self.objective
        if is_large(self.density):
            return first_order(objective, x)
        if (kinks := find_kinks(objective, x)) is None:
            return settle(objective, x, self.origin, trail)
        if objective.target == "posterior":
            return settle(Unkinked(objective, kinks), x, self.origin, trail)
        for _ in range(6):
            x = climb_with_kinks(objective, x, kinks, objective.curvature(x).scales)
            sides = np.sign(x[kinks.places] - kinks.centres)
            zeros = tuple(kinks.places[sides == 0].tolist())
            mode = settle(Unkinked(objective, kinks, sides), x, self.origin, [], zeros)
            kinks = find_kinks(objective, mode.x) or kinks
            if mode.status != "found" or not misplaced(objective, mode.x, kinks, sides).any():
                return mode
            x = mode.x
        return replace(mode, status="not_converged")

    def _main_ascent(self, earlier: Mode | None) -> Mode:
        objective = self.objective
        warm = earlier is not None and earlier.status == "found" and earlier.runaway is None
        warm = warm and earlier is not None and np.isfinite(objective.gradient(earlier.inside)[0])
        has_kinks = find_kinks(objective, self.origin) is not None and objective.target == "map"
        if is_large(self.density):
            x = earlier.x if warm and earlier else break_symmetry(objective, self.origin)
            return first_order(objective, x)
        basis = None
        if warm and earlier is not None:
            x = earlier.inside
            basis = (
                earlier.basis
                if earlier.is_regular and not earlier.zeros and not objective.cheap
                else None
            )
        elif (prepared := self._prepared(self.origin, not has_kinks)) is not None:
            x = self._without_effects(prepared)
        else:
            return self._nowhere()
        trail: Trail = []
        if objective.target != "posterior" and not has_kinks:
            x = ascend(objective, x, trail, basis)
        return self.finish(x, trail)

    def run(self, earlier: Sequence[Mode]) -> list[Mode]:
        objective, density = self.objective, self.density
        if not density.size:
            return [settle(objective, self.origin, self.origin, [])]
        modes = [self._main_ascent(earlier[0] if earlier else None)]
        if is_large(density):
            return modes
        self._add(modes, [mode.inside for mode in earlier[1:6] if mode.is_regular], explore=False)
        if modes[0].status == "not_converged" and earlier:
            self._add(modes, [self._prepared(self.origin)], explore=False)
        self._add(modes, self._past_edges(modes[0]), explore=False)
        if objective.target != "posterior" or not earlier:
            self._restart(modes, from_given=bool(earlier))
        return self._ranked(modes)

    def _past_edges(self, mode: Mode) -> list[np.ndarray | None]:
        """On an edge, another parameter can cease to matter, yet decide whether leaving it pays:
        as a correlation does when a standard deviation is zero.
        """
        if mode.reopened is None or mode.level is None:
            return []
        loose = self.objective.bounded & (np.abs(mode.level).max(axis=1) > 0.1)
        return [np.where(loose, side, mode.reopened) for side in (2.0, -2.0)] if loose.any() else []

    def _restart(self, modes: list[Mode], from_given: bool) -> None:
        objective, density, first = self.objective, self.density, modes[0]
        tame_priors = objective.target == "mle" or all(
            law.distribution.regular and not law.unknowns
            for parameter in density.prior.continuous
            for law in parameter.law.walk()
        )
        if objective.target != "mle" and first.value > -np.inf and not first.zeros:
            # Where prior and data disagree, each may hold a mode of its own.
            at_start, at_mode = (objective.forward(x)[0] for x in (self.origin, first.x))
            if at_start - at_mode > 4 + density.size:
                self._add(modes, [self._prepared(self.origin, fit_locations=False)])
        if density.traits.one_mode and first.status != "not_converged":
            if not tame_priors and first.is_regular and density.size <= 40 and not density.effects:
                self._add(
                    modes, starts.other_peaks(self.sketch, first.x, self.sketch.value(first.x), 3)
                )
            return
        if from_given and objective.target == "mle":
            self._add(modes, [self._prepared(self.origin)])
        far = starts.scattered(self.sketch, self.origin, first.x)
        for count in (_RESTARTS, _MORE_RESTARTS):
            count = count if density.size <= 30 and not density.effects else count // 4
            tried = [
                self._prepared(x, fit_locations=i % 3 != 2)
                for i, x in enumerate(islice(far, count))
            ]
            self._add(modes, tried)
            best = self._ranked(modes)[0]
            if best.value > -np.inf:
                self._add(
                    modes, starts.other_peaks(self.sketch, best.x, self.sketch.value(best.x), 5)
                )
            best = self._ranked(modes)[0]
            # More starts are worth their time only while the answer is in doubt.
            if best.status == "unbounded" or (
                best.is_regular and (best is first or self._ties(best, first))
            ):
                return

    @staticmethod
    def _ties(a: Mode, b: Mode) -> bool:
        return abs(a.value - b.value) < 1e-4

    def _add(
        self, modes: list[Mode], points: Sequence[np.ndarray | None], explore: bool = True
    ) -> None:
        """Climbs from each point, and keeps the modes that are new and not far below the best."""
        objective = self.objective
        scout = objective if self.density.effects else self.sketch
        for x in points:
            if x is None:
                continue
            trail: Trail = []
            if explore and not self.density.traits.cornered:
                top = newton(scout, x, np.zeros((len(x), 0)), trail, 1e-4, steps=40)
                x, found = top.x, [m for m in modes if m.status == "found"]
                value = top.value if scout is objective else objective.value(x)
                best = max((mode.value for mode in found), default=-np.inf)
                margin = 12.0 if top.converged else 0.0
                margin += 0.02 * abs(value) if scout.density is not self.density else 0.0
                if not value > best - margin or any(self._is_near(m, x, value) for m in found):
                    continue
                trail = trail if scout is objective else []
            if np.isfinite(objective.value(x)):
                mode = self.finish(x, trail)
                if not any(mode.same_as(other) and mode.status == other.status for other in modes):
                    modes.append(mode)

    @staticmethod
    def _is_near(mode: Mode, x: np.ndarray, value: float) -> bool:
        return mode.same_as(replace(mode, x=x, value=value))

    def _ranked(self, modes: list[Mode]) -> list[Mode]:
        """By height; among equals, such as relabellings, the nearest to the start comes first."""
        usable = modes
        if self.density.traits.mixture:
            usable = (
                [m for m in modes if self._is_sound(m)]
                or [m for m in modes if m.status == "found"]
                or modes
            )
        best = max(mode.value for mode in usable)
        slack = _TIE + 1e-10 * abs(best)

        def order(mode: Mode) -> tuple[float, bool, float]:
            tied = mode.value >= best - (
                slack if mode.status != "found" or not mode.is_regular else 100 * slack
            )
            nearness = (
                float(np.abs(mode.x - self.origin)[~self.objective.bounded].sum())
                if self.start.given
                else 0.0
            )
            return (-best if tied else -mode.value, mode.status != "found", nearness)

        return sorted(usable, key=order)

    def _is_sound(self, mode: Mode) -> bool:
        """A mixture's likelihood has spikes where a component shrinks onto a few points."""
        if not mode.is_regular:
            return False
        lines = [
            (line, law)
            for line in self.density.bound.observed
            for law in line.law.walk()
            if "w" in law.arguments
        ]
        parameters = self.density.parameters(mode.x, mode.choice)
        shares = Evaluator([law.arguments["w"] for _, law in lines])(parameters, 1)
        return all(
            w.reshape(-1, w.shape[-1]).mean(axis=0).min() * line.count >= min(5, line.count / 10)
            for w, (line, _) in zip(shares, lines, strict=True)
        )
