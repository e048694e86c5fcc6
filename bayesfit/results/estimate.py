"""A search's result as a table, with a finding for everything unusual in it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesfit.attempts import Attempt
from bayesfit.density.estimands import Estimands
from bayesfit.density.marginal import make_objective
from bayesfit.density.objective import Objective
from bayesfit.density.prior import Target
from bayesfit.errors import listing
from bayesfit.findings import METHOD_NAMES, Finding
from bayesfit.intervals.choice import intervals
from bayesfit.intervals.row_estimates import RowEstimates, row_estimates
from bayesfit.optimize.first_order import is_large
from bayesfit.optimize.mode import Mode
from bayesfit.optimize.search import Search

COLUMNS = ("estimate", "se", "lower", "upper")
_EQUAL = 1e-9  # in log density, and as a share of a value: a difference that is only rounding
_MOST_TIES = 50  # candidates that are compared; a row that they leave open shows in the first few
_NO_PART = 1e-3  # of a standard error, or of a direction's largest move: what a search leaves
_RIVAL_FALL, _RIVAL_ERRORS = 2, 2  # a peak that is in the 95% region, but outside the intervals
_MOST_SHOWN = 6  # values in a message
_OBJECTIVES = {"mle": "likelihood", "map": "posterior density"}
_REMEDIES = {
    "mle": "use the MAP or the posterior, with proper priors",
    "map": "give it a tighter prior",
}


@dataclass(frozen=True, eq=False)
class Estimate:
    """`status` is the search's, or `none` where there is no answer. `parameter_count` is the number
    that the data can tell apart. `by_choice` is the objective's greatest value at each combination
    of the discrete parameters. A loaded fit may lack its `mode`.
    """

    table: pd.DataFrame
    loglik: float
    interval_method: str
    findings: tuple[Finding, ...]
    parameter_count: int
    status: str = "none"
    attempts: tuple[Attempt, ...] = ()
    mode: Mode | None = None
    by_choice: tuple[float, ...] = ()


def _table(rows: Estimands, *columns: np.ndarray | float) -> pd.DataFrame:
    return pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)), rows.index)


def count_parameters(rows: Estimands, mode: Mode | None) -> int:
    prior = rows.density.prior
    count = prior.size + sum(parameter.size for parameter in prior.discrete)
    if mode is None:
        return count
    is_finite = mode.runaway is None and mode.edge is None
    if is_finite and mode.flat is not None and mode.basis is not None:
        count -= mode.flat.shape[1]
    return count - len(mode.zeros)


def no_estimate(rows: Estimands, *findings: Finding) -> Estimate:
    table = _table(rows, *[np.nan] * len(COLUMNS))
    return Estimate(table, np.nan, "none", findings, count_parameters(rows, None))


def estimate(rows: Estimands, target: Target, found: Search, level: float) -> Estimate:
    mode, density = found.best, rows.density
    if mode.status == "unbounded":
        return replace(no_estimate(rows, *_unbounded(rows, target, mode)), attempts=found.attempts)
    with np.errstate(all="ignore"):
        objective = make_objective(density, target, mode.choice)
        at_mode = _with_ties(rows, found, row_estimates(rows, mode))
        spans = intervals(objective, rows, found, at_mode, level)
        loglik = mode.value if target == "mle" else _loglik(objective, mode)
    excess = rows.circle.excess(at_mode.estimates)
    return Estimate(
        _table(rows, at_mode.estimates - excess, spans.errors, *(spans.ends - excess)),
        loglik,
        spans.method,
        tuple(_findings(rows, target, found, at_mode)),
        count_parameters(rows, mode),
        mode.status,
        (*found.attempts, *spans.attempts),
        mode,
        tuple(each.value for each in found.by_choice),
    )


def _loglik(objective: Objective, mode: Mode) -> float:
    likelihood = make_objective(objective.density, "mle", mode.choice)
    prior = float(objective.forward(mode.x)[0] - likelihood.forward(mode.x)[0])
    # Taking the prior away spares a pass over the rows, but would cost digits if it were large.
    if not likelihood.cheap and abs(prior) < abs(mode.value):
        return mode.value - prior
    return likelihood.value(mode.x)


def _with_ties(rows: Estimands, found: Search, at_mode: RowEstimates) -> RowEstimates:
    """Candidates that fit equally well leave open every row on which they differ."""
    best = found.best
    tied = [m for m in found.by_choice if m.choice != best.choice and m.value > best.value - _EQUAL]
    noise = _NO_PART * np.nan_to_num(at_mode.errors) + _EQUAL * np.abs(at_mode.estimates)
    differs = np.zeros(len(rows.names), dtype=bool)
    for mode in tied[:_MOST_TIES]:
        differs |= np.abs(rows(mode.x, mode.choice) - at_mode.estimates) > noise
    blank = np.where(differs, np.nan, 1.0)
    return replace(
        at_mode,
        estimates=at_mode.estimates * blank,
        errors=at_mode.errors * blank,
        unidentified=at_mode.unidentified | differs,
    )


def _unbounded(rows: Estimands, target: Target, mode: Mode) -> Iterator[Finding]:
    prior = rows.density.prior
    leaving = set(() if mode.edge is None else prior.owners(mode.edge))
    parameters = [q for q in rows.quantities if q.kind == "parameter"]
    culprits = [q for q in parameters if q.value.unknowns & leaving] or parameters
    names = tuple(row for quantity in culprits for row in quantity.rows)
    remedy = (
        "fix the spread, or use the posterior"
        if target == "mle"
        else "use the posterior, or a prior that vanishes at that edge"
    )
    yield Finding(
        "unbounded",
        target,
        names,
        f"There is no {METHOD_NAMES[target]}: the {_OBJECTIVES[target]} grows without limit as "
        f"{listing(names)} nears the edge of its range, as when a model fits its data exactly. "
        f"Add rows, {remedy}.",
    )
    coefficients = int((~prior.bounded).sum())
    count = rows.density.observations
    if target == "mle" and coefficients > count > 0:
        names = tuple(row for q in parameters if q not in culprits for row in q.rows)
        yield Finding(
            "not_identified",
            target,
            names,
            f"There are {coefficients:,} coefficients but only {count:,.0f} rows, so the data "
            f"cannot determine {listing(names)}. Use fewer, or {_REMEDIES[target]}.",
        )


def _has_two_ends(rows: Estimands, direction: np.ndarray) -> bool:
    """Whether all the parameters that change along it are bounded on both sides."""
    prior, moving = rows.density.prior, np.abs(direction) > _NO_PART * np.abs(direction).max()
    return all(map(prior.has_two_ends, prior.owners(moving)))


def _findings(
    rows: Estimands, target: Target, found: Search, at_mode: RowEstimates
) -> Iterator[Finding]:
    mode, method, objective = found.best, METHOD_NAMES[target], _OBJECTIVES[target]
    declared = rows.kinds != "named"

    def named(mask: np.ndarray) -> tuple[str, ...]:
        return rows.named(mask & declared) or rows.named(mask)

    def report(code: str, names: tuple[str, ...], message: str) -> Finding:
        return Finding(code, target, names, message)

    # Shares can run away together too, but only along a ridge to the edge of their range.
    is_endless = mode.runaway is not None and not _has_two_ends(rows, mode.runaway)
    moot = named(at_mode.moot)
    adrift: tuple[str, ...] = ()
    if mode.runaway is not None and not is_endless:
        moot, adrift = (), moot
    also = f" That leaves {listing(moot)} without a value." if moot else ""
    infinite = rows.named(np.isinf(at_mode.estimates) & declared)
    if infinite or is_endless:
        infinite = infinite or moot or named(at_mode.heading != 0)
        yield report(
            "infinite",
            tuple(dict.fromkeys(infinite + moot)),
            f"The {method} of {listing(infinite)} is infinite: the {objective} keeps rising as it "
            "grows. That happens when predictors separate the outcomes, when a level has only "
            f"zeros, or when a simpler distribution fits as well.{also} Simplify the model, or "
            f"{_REMEDIES[target]}.",
        )
        also, moot = "", ()
    at_edge = (at_mode.heading != 0) & np.isfinite(at_mode.estimates)
    at_edge &= mode.edge is not None or not is_endless
    if edge := rows.named((at_edge | at_mode.rough & bool(mode.walls)) & declared):
        estimates = dict(zip(rows.names, at_mode.estimates, strict=True))
        values = ", ".join(f"`{name}` = {estimates[name]:.6g}" for name in edge[:_MOST_SHOWN])
        yield report(
            "boundary",
            edge + moot,
            f"The {method} lies on the edge of what is possible ({values}), so it has no standard "
            f"error.{also} Read its profile interval or the posterior; if the edge is a prior's "
            "bound, widen the prior.",
        )
    if names := named(at_mode.unidentified) + adrift:
        yield report(
            "not_identified",
            names,
            f"There is no single {method} of {listing(names)}: other values give the same "
            f"{objective}, as when columns are collinear or only a sum or product matters. Drop or "
            f"fix one of them, centre a column that lies far from 0, or {_REMEDIES[target]}.",
        )
    if mode.status == "not_converged":
        yield report(
            "not_converged",
            named(declared),
            f"The search for the {method} stopped before it reached a peak, even after restarts, "
            "so these values are not the answer. Give `start` values, or simplify the model.",
        )
    elif not found.is_settled:
        yield report(
            "not_converged",
            named(declared),
            f"The {objective} has many peaks, and each closer look found a higher one, so these "
            f"values may not be the {method}. Give `start` values, or narrower priors.",
        )
    yield from _notes(rows, target, found, at_mode)


def _notes(
    rows: Estimands, target: Target, found: Search, at_mode: RowEstimates
) -> Iterator[Finding]:
    """Findings that qualify an answer which does exist."""
    mode, method, density = found.best, METHOD_NAMES[target], rows.density
    declared = rows.kinds == "parameter"
    if mode.zeros:
        at_zero = np.zeros(density.size, dtype=bool)
        at_zero[list(mode.zeros)] = True
        names = tuple(
            row
            for p in density.prior.continuous
            for row, held in zip(p.rows, at_zero[density.prior.slices[p.name]], strict=False)
            if held and row
        )
        message = (
            f"The Laplace prior holds {len(mode.zeros):,} parameters exactly at its centre "
            f"({listing(names, 3)}). The density has a kink there, so they have no standard error; "
            "the posterior shows their uncertainty."
        )
        yield Finding("kink", target, names, message)
    elif mode.secant or (at_mode.rough.any() and not mode.walls):
        message = (
            f"The {_OBJECTIVES[target]} has no curvature at the {method}, so standard errors "
            "come from its fall over a wider stretch, or are missing. Prefer the intervals."
        )
        yield Finding("kink", target, rows.named(declared), message)
    if is_large(density):
        reason = (
            "a hidden layer's units can be swapped"
            if density.traits.layered
            else f"the model has {density.size:,} parameters"
        )
        message = (
            f"The {method} has no standard errors: {reason}, so it was found by first-order steps, "
            "without a covariance matrix. Judge it by its predictions."
        )
        yield Finding("no_covariance", target, (), message)
    others = (m for m in found.modes[1:] if m.choice == mode.choice and m.is_regular)
    rivals = [m for m in others if m.value > mode.value - _RIVAL_FALL]
    if rivals and mode.is_regular and not density.traits.mixture:
        gaps = np.abs(rows(rivals[0].x, mode.choice) - at_mode.estimates)
        if names := rows.named(declared & (gaps > _RIVAL_ERRORS * at_mode.errors)):
            message = (
                f"Another peak, with other values of {listing(names)}, is about as high as the "
                f"{method} (its log density is lower by {abs(mode.value - rivals[0].value):.2f}). "
                "The table describes one peak only; tell them apart with priors or more data."
            )
            yield Finding("several_modes", target, names, message)
