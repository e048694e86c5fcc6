"""Plain sentences on how far the prior moved the estimates, and on the chains."""

from collections.abc import Iterator

import numpy as np

from bayesfit.errors import listing
from bayesfit.results.overview import has_draws, is_doubtful, prior_shifts
from bayesfit.results.result import Result
from bayesfit.views.lettering import number, plural

_NEGLIGIBLE = 0.1  # standard errors
_MOST_NAMED = 6
# Chains can agree and yet all miss a region, so this says what else was checked.
_CHECKED = {
    "theorem": "This model's form allows no other peak.",
    "whole": "A search of the whole prior found no region that they miss.",
    "partial": "A partial search of the prior found no region that they miss.",
    "": "The prior was not searched for regions that they miss.",
}


def verdicts(fit: Result) -> list[str]:
    return [text for text in (" ".join(_prior(fit)), _chains(fit)) if text]


def _prior(fit: Result) -> Iterator[str]:
    if not {"mle", "map"} <= set(fit.methods) or is_doubtful(fit, "mle") or is_doubtful(fit, "map"):
        return
    shifts = prior_shifts(fit)
    measured = shifts.dropna()
    moved = measured[measured.abs() >= _NEGLIGIBLE].sort_values(key=abs, ascending=False)
    if len(moved):
        moves = [
            f"`{name}` {'up' if shift > 0 else 'down'} by {number(abs(shift), max(abs(shift), 1))}"
            for name, shift in moved.iloc[:_MOST_NAMED].items()
        ]
        moves[0] += " standard errors"
        if len(moved) > _MOST_NAMED:
            moves.append(f"{len(moved) - _MOST_NAMED:,} more by less")
        if len(moved) < len(measured):
            moves.append(f"the rest by under {_NEGLIGIBLE}")
        yield f"From MLE to MAP, the prior moved {', '.join(moves)}."
    elif len(measured):
        which = "" if len(measured) == len(shifts) else f" to {listing(measured.index)}"
        yield (
            f"The prior hardly matters{which}: the MAP is within {_NEGLIGIBLE} standard "
            "errors of the MLE."
        )
    yield from _unmeasured(fit, set(measured.index))


def _unmeasured(fit: Result, measured: set[str]) -> Iterator[str]:
    """The rows whose MLE has no standard error to count in."""
    rows, before, after = fit.problem.listed, fit.mle.table["estimate"], fit.map.table["estimate"]
    rest = (rows.kinds != "named") & ~before.index.isin(measured) & np.isfinite(after.to_numpy())
    finite = np.isfinite(before.to_numpy())
    changed = ~np.isclose(before, after, rtol=1e-6, atol=0)
    if 0 < len(names := rows.named(rest & finite & changed)) <= _MOST_NAMED:
        moves = (f"`{name}` from {number(before[name])} to {number(after[name])}" for name in names)
        yield f"The prior moved {', '.join(moves)}."
    if names := rows.named(rest & ~changed & (rows.kinds == "choice")):
        yield f"With the prior or without, the best candidate for {listing(names)} is the same."
    if names := rows.named(rest & ~finite):
        yield f"Only the prior gives {listing(names)} a finite estimate."


def _chains(fit: Result) -> str:
    if not has_draws(fit):
        return ""
    posterior = fit.posterior
    if not fit.problem.outline.is_continuous:
        return "The posterior is exact: every candidate was weighed."
    sample = posterior.sample
    assert sample.ess is not None
    assert sample.r_hat is not None
    chains, draws = posterior.shape
    evidence = [f"{posterior.sampler}, {chains} chains of {draws:,} draws, seed {fit.seed}"]
    if np.isfinite(sample.ess).any():
        evidence.append(
            f"R-hat at most {np.nanmax(sample.r_hat):.3f}, "
            f"bulk ESS at least {np.nanmin(sample.ess):,.0f}"
        )
    if posterior.divergences:
        evidence.append(plural(posterior.divergences, "divergence"))
    if is_doubtful(fit, "posterior"):
        return f"The chains CANNOT be trusted ({'; '.join(evidence)})."
    return f"The chains agree ({'; '.join(evidence)}). {_CHECKED[sample.checked]}"
