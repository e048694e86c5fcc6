"""From a bound model to its three answers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, Literal

import numpy as np

from bayesfit.backend.threads import serial_scipy
from bayesfit.density.marginal import conditional_at
from bayesfit.density.prior import Target
from bayesfit.errors import BayesfitError, DataError, listing
from bayesfit.findings import METHOD_NAMES, Finding
from bayesfit.model.bound import Bound
from bayesfit.optimize.angles import find_turns
from bayesfit.optimize.locate import locate
from bayesfit.optimize.peaks import Start
from bayesfit.optimize.search import Search, Searcher
from bayesfit.results.conflict import prior_conflicts
from bayesfit.results.dispersion import counts_of, overdispersion
from bayesfit.results.estimate import Estimate, estimate, no_estimate
from bayesfit.results.point import PointEstimate
from bayesfit.results.posterior import Posterior
from bayesfit.results.problem import Problem
from bayesfit.sampling.sample import Sample, Settings, sample

Answers = dict[str, PointEstimate | Posterior]
_TRIED_CHOICES = 200  # combinations, among which a row that none explains is sought
_NUMERICAL_FAILURES = (ArithmeticError, np.linalg.LinAlgError, RuntimeError, MemoryError)


@serial_scipy()
def solve(
    problem: Problem, methods: Sequence[str], start: Mapping[str, Any], settings: Settings
) -> tuple[Problem, Answers, tuple[Finding, ...]]:
    """The answers, and the problem that they belong to, in which any angles have been turned."""
    solver = _Solver(problem, start)
    if turns := find_turns(problem.density, solver.start):
        problem = problem.turned(turns)
        solver = _Solver(problem, start)
    # The MAP goes first: its prior steadies the search, and its mode then starts the others.
    order: tuple[Literal["mle", "map"], ...] = ("map", "mle")
    points = {method: solver.point(method) for method in order if method in methods}
    answers: Answers = {m: PointEstimate(m, problem, points[m]) for m in reversed(points)}
    findings = list(_about_the_data(problem))
    findings += (f for method in reversed(points) for f in points[method].findings)
    if "posterior" in methods:
        drawn = solver.posterior(settings)
        answers["posterior"] = Posterior(problem, drawn)
        findings += drawn.findings
    findings += solver.overdispersion()
    if "mle" in points:
        findings += prior_conflicts(problem.rows, points["mle"], problem.level)
    return problem, answers, tuple(findings)


class _Solver:
    def __init__(self, problem: Problem, start: Mapping[str, Any]) -> None:
        self.problem, self.density = problem, problem.density
        quantities = problem.listed_effects.quantities
        effects = {name for quantity in quantities for name in (quantity.name, *quantity.rows)}
        given = {name: value for name, value in start.items() if name not in effects}
        self.start = Start(locate(problem.rows, given, "start", inside=True).x, bool(given))
        self.searcher = Searcher(self.density, self.start)
        self.estimates: dict[Target, Estimate] = {}

    def search(self, target: Target) -> Search:
        found = self.searcher.search(target)
        if found.best.value == -np.inf:
            raise _impossible(self.problem, self.start)
        return found

    def _guarded[T](self, method: str, work: Callable[[], T], failed: Callable[[Finding], T]) -> T:
        """One answer's failure must not cost the others."""
        try:
            return work()
        except _NUMERICAL_FAILURES as error:
            reason = str(error).partition("\n")[0] or type(error).__name__
            message = (
                f"The {METHOD_NAMES[method]} could not be computed ({reason}). Give `start` "
                "values, or simplify the model."
            )
            return failed(Finding("not_converged", method, self.problem.rows.names, message))

    def point(self, method: str) -> Estimate:
        rows = self.problem.rows
        if self.density.not_integrable:
            return no_estimate(rows, self._no_marginal(method))
        has_prior = method == "map" and not self.density.prior.has_only_flat
        target: Target = "map" if has_prior else "mle"
        if target not in self.estimates:
            self.estimates[target] = self._guarded(
                target,
                lambda: estimate(rows, target, self.search(target), self.problem.level),
                lambda finding: no_estimate(rows, finding),
            )
        found = self.estimates[target]
        if target == method:
            return found
        message = "With flat priors the MAP is the MLE, and shares its finding. Give proper priors."
        renamed = [replace(f, method=method, message=message) for f in found.findings]
        return replace(found, findings=tuple(renamed))

    def posterior(self, settings: Settings) -> Sample:
        return self._guarded(
            "posterior",
            lambda: sample(self.problem.all_rows, self.search("posterior"), settings),
            lambda finding: Sample(None, "none", (finding,)),
        )

    def overdispersion(self) -> list[Finding]:
        """Judged at the MLE if there is one, or else at another answer's peak."""
        lines = counts_of(self.problem.model)
        if not lines or self.density.not_integrable:
            return []

        def check() -> list[Finding]:
            targets: list[Target] = [t for t in ("mle", "map") if t in self.estimates]
            peaks = [self.estimates[t].mode for t in targets] or [self.search("posterior").best]
            if (mode := next((m for m in peaks if m and m.status == "found"), None)) is None:
                return []
            found = conditional_at(self.density, mode.x, mode.choice)
            if self.density.effects and not found:
                return []
            values = self.density.parameters(mode.x, mode.choice, found.z if found else None)
            return [f for line in lines for f in overdispersion(line(values), self.density.size)]

        with np.errstate(all="ignore"):
            return self._guarded("mle", check, lambda _: [])

    def _no_marginal(self, method: str) -> Finding:
        not_integrable = set(self.density.not_integrable)
        quantities = self.problem.listed_effects.quantities
        names = [q.name for q in quantities if q.value.unknowns & not_integrable]
        laws = set(filter(None, self.density.not_integrable.values()))
        cause = (
            f"follow {listing(sorted(laws))}, and only Normal effects can be integrated out"
            if laws
            else "are not used row by row, so they cannot be integrated out"
        )
        return Finding(
            "no_marginal",
            method,
            self.problem.rows.names,
            f"There is no {METHOD_NAMES[method]}: the group effects {listing(names)} {cause}, and "
            "their joint mode would be wrong. Use the posterior, or Normal effects.",
        )


def _about_the_data(problem: Problem) -> Iterator[Finding]:
    if not isinstance(problem.source, Bound):
        return
    rows = problem.source.rows
    labels = (label for name in rows.tables for label in rows.source.labels_read(name))
    for doubt in rows.source.doubts(chain(labels, rows.untyped)):
        yield Finding("encoding", None, (), f"{doubt}.")
    for line in problem.bound.observed:
        for name in line.value.columns if line.labels else ():
            declared = rows.listed_classes or rows.tables[name].factor(name).declared
            if empty := [label for label in declared if label not in line.labels]:
                yield Finding(
                    "class_dropped",
                    None,
                    (name,),
                    f"No row of `{name}` holds {listing(empty)}, so the model has only the classes "
                    f"{listing(line.labels)} and will never predict another. Check the spelling, "
                    "or merge the empty class with its neighbour.",
                )
    for loss in rows.dropped:
        yield Finding(
            "rows_dropped",
            None,
            loss.columns,
            f"{loss.count:,} of {loss.of:,} rows were left out for missing values in "
            f"{listing(loss.columns)}. Fill them in if they are not missing at random.",
        )


def _impossible(problem: Problem, start: Start) -> BayesfitError:
    """Names the first row that no value which was tried could explain."""
    density, place = problem.density, ""
    choices = np.arange(len(density.prior.combinations))[:_TRIED_CHOICES]
    each = density.pointwise(np.tile(start.x, (len(choices), 1)), choices)
    for i, (likelihood, logs) in enumerate(zip(density.likelihoods, each, strict=True)):
        if (never := ~np.isfinite(logs).any(axis=0)).any() and not place:
            row = f"position {never.argmax()}"
            if isinstance(bound := problem.source, Bound) and (value := bound.observed[i].value):
                row = bound.rows.place(value.columns, int(never.argmax()))
            place = f" (first `{likelihood.name}` in {row})"
    return DataError(
        f"the data is impossible under the model at every value that was tried{place}. Check that "
        "each argument stays in its range, such as a probability from 0 to 1, or give `start` "
        "values"
    )
