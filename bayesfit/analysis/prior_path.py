"""The MAP as a prior's scale runs from narrow to wide: ridge and lasso paths."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesfit.analysis.explain.roles import Roles
from bayesfit.binding.binder import Binder
from bayesfit.binding.coefficients import Coefficients
from bayesfit.binding.default_priors import unmarked
from bayesfit.density.marginal import make_objective
from bayesfit.errors import NotComputedError, SpecError, listing, suggest
from bayesfit.language.spec import parse
from bayesfit.language.syntax import Call, Statement, rewritten
from bayesfit.language.vocabulary import distribution_of, written_arguments
from bayesfit.model.bound import Bound
from bayesfit.optimize.locate import locate
from bayesfit.optimize.mode import Mode
from bayesfit.optimize.peaks import Start
from bayesfit.optimize.search import Searcher
from bayesfit.results.problem import Problem
from bayesfit.results.result import Result

_POINTS = 41  # along a path, enough for it to look smooth
_DECADES = np.arange(-8, 9)  # around the written scale, in which the path's ends are sought
_NO_GAIN = 0.01  # a gain in log-likelihood over a decade that counts as none
_BARELY_MOVED = 0.02  # of the coefficients' whole journey, where a path begins
_NETWORK_RANGE = np.array([0.01, 10])  # times the written scale; a search for its ends is too slow


def prior_path(
    fit: Result, name: str, scales: Sequence[float] | None = None
) -> tuple[pd.DataFrame, float, pd.Series]:
    """`name` is a parameter, a formula's row or term, or a linear() for all of its slopes."""
    if fit.problem.density.not_integrable:
        raise NotComputedError("this model has no MAP, so it has no path; use the posterior")
    refits = _Refits(fit.problem.bound, name)
    layered = fit.problem.density.traits.layered
    if scales is not None:
        grid = _checked(scales)
    else:
        ends = refits.written * _NETWORK_RANGE if layered else refits.ends()
        grid = np.geomspace(ends[0], ends[1], _POINTS)
    # A network that has shrunk to nothing stays there, so its path is followed inward.
    found = {scale: refits.at(scale)[0] for scale in (grid[::-1] if layered else grid)}
    index = pd.Index(grid, name="multiple" if refits.shared is None else "scale")
    table = pd.DataFrame([found[scale] for scale in grid], index, refits.rows)
    mle = fit.mle.table.estimate if "mle" in fit.methods else pd.Series(dtype=float)
    return (table, refits.written, mle.reindex(refits.rows))


def _checked(scales: Sequence[float]) -> np.ndarray:
    try:
        grid = np.unique(np.asarray(scales, dtype=float))
    except (TypeError, ValueError):
        grid = np.zeros(0)
    if not grid.size or not (np.isfinite(grid) & (grid > 0)).all():
        raise SpecError("scales must be finite numbers above 0, such as [0.01, 0.1, 1]")
    return grid


def _term(row: str) -> str:
    return re.sub(r"\[[^\]]*\]", "", row)


def _named_priors(roles: Roles, name: str) -> list[Statement]:
    def answers_to(prior: Statement) -> list[str]:
        if prior.row is None:
            return [prior.name]
        is_slope = not prior.row.startswith(("Intercept", "sd(", "cor("))
        return [roles.label(prior), prior.row, _term(prior.row), *[prior.name] * is_slope]

    priors = [prior for prior in roles.priors if name in answers_to(prior)]
    if not priors:
        names = list(dict.fromkeys(each for prior in roles.priors for each in answers_to(prior)))
        hint = suggest(str(name), names, f"choose from {listing(names)}")
        raise SpecError(f"`{name}` has no prior of its own; {hint}")
    for prior in priors:
        label, law = roles.label(prior), distribution_of(unmarked(prior.right))
        if prior in roles.effects:
            raise SpecError(
                f"`{label}` is a group effect, whose scale is learned; a path needs a fixed one"
            )
        if not law.norm:
            raise SpecError(f"a path needs a Normal or Laplace prior, but `{label}` has {law.name}")
    return priors


def _rows_of(roles: Roles, bound: Bound, prior: Statement) -> list[str]:
    if prior.row is None:
        return next(list(q.rows) for q in bound.quantities if q.name == prior.name)
    names = next(t.names for t in bound.terms[prior.name] if isinstance(t, Coefficients))
    prefix = roles.linears[prior.name].prefix
    own = [row for row in names if prior.row in (row, _term(row))]
    return [f"{prior.name}[{row}]" if prefix else row for row in own]


class _Refits:
    """The model with the named priors rescaled. Each search starts from the one before."""

    def __init__(self, bound: Bound, name: str) -> None:
        roles = Roles(bound.spec, bound)
        priors = _named_priors(roles, name)
        self.bound, self.laws = bound, [unmarked(prior.right) for prior in priors]
        self.rows = list(dict.fromkeys(r for p in priors for r in _rows_of(roles, bound, p)))
        scales = set()
        for law in self.laws:
            spread = written_arguments(law).get(distribution_of(law).scale)
            scales.add(None if spread is None else roles.constant(spread))
        self.shared = scales.pop() if len(scales) == 1 else None
        self.written = self.shared or 1.0
        self._last: Mode | None = None

    def _rescaled(self, law: Call, scale: float) -> str:
        texts = {key: f"({node.span.text})" for key, node in written_arguments(law).items()}
        own = (
            f"{texts['tau']}**-0.5" if "tau" in texts else texts.get(distribution_of(law).scale, 1)
        )
        spread = repr(float(scale)) + ("" if self.shared else f" * {own}")
        return f"{law.function}({texts.get('mu', 0)}, {spread})"

    def at(self, scale: float) -> tuple[np.ndarray, float]:
        """The coefficients and the log-likelihood."""
        changes = {law.span: self._rescaled(law, scale) for law in self.laws}
        text = rewritten(self.bound.spec.text, changes)
        with np.errstate(all="ignore"):
            problem = Problem(Binder(parse(text), self.bound.rows, self.bound.options).bind())
            start = Start(locate(problem.rows, {}, "start", inside=True).x)
            mode = Searcher(problem.density, start).search("map", self._last).best
            if mode.status != "found" or mode.runaway is not None:
                return np.full(len(self.rows), np.nan), np.nan
            self._last = mode
            values = pd.Series(problem.rows(mode.x, mode.choice), problem.rows.names)
            loglik = make_objective(problem.density, "mle", mode.choice).value(mode.x)
        return values[self.rows].to_numpy(), loglik

    def ends(self) -> tuple[float, float]:
        """From where the coefficients barely leave the centre, to where the fit stops gaining."""
        scales = self.written * 10.0**_DECADES
        seen: list[np.ndarray] = []
        logliks: list[float] = []
        for scale in scales:
            values, loglik = self.at(scale)
            if np.isnan(loglik):
                break
            seen.append(values)
            logliks.append(loglik)
            if len(seen) > 2 and loglik - logliks[-2] < _NO_GAIN < loglik - logliks[0]:
                break
        if not seen:
            raise NotComputedError("there is no MAP even under a narrow prior; see fit.findings")
        self._last = None
        distances = np.abs(np.array(seen) - seen[0]).max(axis=1)
        first = max(int(np.argmax(distances > _BARELY_MOVED * distances.max())) - 1, 0)
        return scales[first], scales[max(len(seen) - 1, first + 1)]
