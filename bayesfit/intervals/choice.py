"""The intervals in the MLE's and the MAP's tables."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bayesfit.attempts import Attempt, counted
from bayesfit.density.estimands import Estimands
from bayesfit.density.objective import Objective
from bayesfit.density.prior import PAST_THE_EDGE
from bayesfit.intervals.interior import MANY, is_singular
from bayesfit.intervals.profile import Profiler
from bayesfit.intervals.row_estimates import RowEstimates, row_estimates
from bayesfit.intervals.small_samples import Cutoffs, find_cutoffs, residual_freedom
from bayesfit.intervals.wald import AGREEMENT, departs, wald
from bayesfit.optimize.kinks import smooth_near
from bayesfit.optimize.mode import Mode
from bayesfit.optimize.search import Search

# Microseconds for the profiles of rows whose Wald intervals would do: in small data, and in large.
_SPARE_IF_SMALL, _SPARE = 1_000_000, 60_000
_SMALL = 1_000  # rows, up to which a likelihood is often far from a parabola
_AT_LIMITS = 9_000_000  # microseconds for the rows that have no Wald interval
# With this much log-likelihood for each parameter, plain profiles of counts cover over 94%.
_AMPLE_INFORMATION = 10
_MOST_ADJUSTED = 100  # parameters; each end takes a Hessian
_NEGLIGIBLE = 1e-4  # a candidate's likelihood, as a share of the best one's
_STILL_LOG = 1e-3  # a spread that moves no further is no part of a runaway
_WALD, _PROFILE = "Wald, on the unconstrained scale", "profile"
# A profile's estimated cost, in gradients for a row, and matrix cells that take a microsecond.
_GRADIENTS_FOR_A_ROW, _CELLS_IN_A_MICROSECOND = 14, 400
# Beside an infinite estimate each step needs Hessians: a multiple, and the cells that add 1 to it.
_RUNAWAY_COST, _RUNAWAY_CELLS = 10, 15


@dataclass(frozen=True, eq=False)
class Intervals:
    """`ends` holds the lower ends, and then the upper."""

    ends: np.ndarray
    errors: np.ndarray
    method: str
    attempts: tuple[Attempt, ...] = ()


def intervals(
    objective: Objective, rows: Estimands, found: Search, at_mode: RowEstimates, level: float
) -> Intervals:
    mode, density = found.best, objective.density
    if mode.basis is None:
        none = np.full((2, len(rows.names)), np.nan)
        unused = Attempt("intervals", "Wald", False, f"no Hessian of {density.size:,} parameters")
        return Intervals(none, at_mode.errors, "none, as the model is too large", (unused,))
    attempts: list[Attempt] = []

    def record(method: str, used: bool, chosen: np.ndarray, why: str) -> None:
        if chosen.any():
            reason = f"for {counted(int(chosen.sum()), 'row')}, {why}"
            attempts.append(Attempt("intervals", method, used, reason))

    cutoffs = find_cutoffs(objective, rows, mode, at_mode, level)
    ends, profiled = wald(rows, mode, at_mode, cutoffs.multiples)
    rest, ways, adjusts = at_mode.ordinary, [], False
    why_profile, why_wald = "whose value turns, as a ratio may", "as a MAP claims no coverage"
    if objective.target == "mle":
        exact, name = _exact(objective, rows, mode, at_mode, level, ends)
        rest, ways = rest & ~exact, [name] * bool(exact.any())
        record(name, True, exact, "as the model is Normal and linear")
        adjusts = cutoffs.freedom is None and _has_few_counts(objective, mode)
        if adjusts or _is_quick(objective, rest):
            profiled, why_profile = rest, f"as that takes only {_seconds(objective, rest)}"
            if adjusts:
                each = mode.value / density.size
                why_profile = f"as the log-likelihood is only {each:.2g} for each parameter"
        else:
            profiled = rest & (profiled | _unlike_wald(objective, mode, at_mode, rest, cutoffs))
            why_wald = f"whose likelihood is within {AGREEMENT:.0%} of a parabola"
            why_profile = f"on which Wald may be over {AGREEMENT:.0%} off"
            slow = f"as profiling all takes {_seconds(objective, rest)}"
            record(_PROFILE, False, rest & ~profiled, slow)
    limited = (at_mode.heading != 0) | at_mode.rough
    at_limits = limited & _can_profile_limits(objective, mode, limited)
    if mode.zeros:  # a profile would have to cross the kinks
        profiled = at_limits = np.zeros_like(profiled)
        why_wald = "as a profile would cross a prior's kink"
    record("Wald", True, rest & ~profiled, why_wald)
    record("adjusted " * adjusts + _PROFILE, True, profiled, why_profile)
    record(_PROFILE, True, at_limits, "at a limit or a kink, where Wald has no interval")
    slow = f"at limits, as it takes over {_AT_LIMITS / 1e6:g} s"
    record(_PROFILE, False, limited & ~at_limits, "in a prior's kink" if mode.zeros else slow)
    for wanted, start in ((profiled, _separated(objective, mode)), (at_limits, mode)):
        if wanted.any():
            profiler = Profiler(smooth_near(objective, mode), rows, start, at_mode)
            for row in np.flatnonzero(wanted).tolist():
                adjusted = adjusts and wanted is profiled
                ends[:, row] = profiler.ends(row, cutoffs.roots[:, row], adjusted)
    is_raised = cutoffs.freedom is not None and bool((rest | at_limits).any())
    ways += _named(rest & ~profiled, profiled | at_limits, adjusts, objective.target == "mle")
    method = "; ".join(ways) or _WALD
    if is_raised and density.traits.normal_mean is None and "Satterthwaite" not in method:
        method += ", with Satterthwaite's degrees of freedom"
    errors = at_mode.errors
    if density.prior.discrete:
        method = method if density.size else "the candidates that a likelihood-ratio test keeps"
        record("likelihood-ratio test", True, rows.kinds == "choice", "with discrete candidates")
        ends, errors = _with_rivals(rows, found, at_mode, cutoffs, ends)
    # Rounding, or a spread's bias, must not leave an estimate outside its own interval.
    ends[0] = np.minimum(ends[0], at_mode.estimates)
    ends[1] = np.maximum(ends[1], at_mode.estimates)
    return Intervals(ends, errors, method, tuple(attempts))


def _named(by_wald: np.ndarray, by_profile: np.ndarray, adjusted: bool, is_mle: bool) -> list[str]:
    profile = "adjusted profile likelihood" if adjusted else "profile likelihood"
    profile = profile if is_mle else "profile of the density"
    if by_wald.any() and by_profile.any():
        return [f"{_WALD}, or {profile} where that differs"]
    return [_WALD] * bool(by_wald.any()) + [profile] * bool(by_profile.any())


def _work(objective: Objective, wanted: np.ndarray) -> float:
    each = objective.density.overhead + 2 * objective.cost
    each += objective.size**2 / _CELLS_IN_A_MICROSECOND
    return _GRADIENTS_FOR_A_ROW * wanted.sum() * each


def _seconds(objective: Objective, wanted: np.ndarray) -> str:
    """From a count of operations, and so the same in every run."""
    return f"about {float(f'{_work(objective, wanted) / 1e6:.1g}'):g} s"


def _is_quick(objective: Objective, wanted: np.ndarray) -> bool:
    is_small = sum(each.rows for each in objective.density.likelihoods) <= _SMALL
    return _work(objective, wanted) < (_SPARE_IF_SMALL if is_small else _SPARE)


def _unlike_wald(
    objective: Objective, mode: Mode, at_mode: RowEstimates, wanted: np.ndarray, cutoffs: Cutoffs
) -> np.ndarray:
    found = departs(objective, mode, at_mode, wanted, cutoffs.roots)
    if cutoffs.freedom is not None and is_singular(objective, mode):
        # On its way out, such a row's profile reopens a variance that no straight line would.
        found |= cutoffs.freedom.counts < MANY
    return found


def _can_profile_limits(objective: Objective, mode: Mode, wanted: np.ndarray) -> bool:
    extra_cost = 1 if mode.runaway is None else _RUNAWAY_COST + len(mode.x) ** 2 / _RUNAWAY_CELLS
    return _work(objective, wanted) * extra_cost < _AT_LIMITS


def _has_few_counts(objective: Objective, mode: Mode) -> bool:
    """Whether this is a regression of counts or classes, with little data for each parameter."""
    density = objective.density
    return (
        density.traits.concave is not None
        and not density.effects
        and _separated(objective, mode).is_regular
        and all(each.discrete for each in density.likelihoods)
        and 1 < density.size <= _MOST_ADJUSTED
        and -mode.value < _AMPLE_INFORMATION * density.size
    )


def _separated(objective: Objective, mode: Mode) -> Mode:
    """The mode with its infinite part held still. Separated rows are fitted perfectly whatever the
    finite coefficients are, so the profiles of those need not move it.
    """
    if mode.runaway is None or objective.density.traits.concave is None:
        return mode
    if np.abs(mode.runaway[objective.bounded]).max(initial=0) > _STILL_LOG:
        return mode
    reopened = None if mode.edge is None else mode.off_edges
    return replace(mode, runaway=None, flat=None, reopened=reopened)


def _exact(
    objective: Objective,
    rows: Estimands,
    mode: Mode,
    at_mode: RowEstimates,
    level: float,
    ends: np.ndarray,
) -> tuple[np.ndarray, str]:
    """The rows of a Normal linear or mixed model that need no profile, and their method's name.
    `wald` gave the coefficients their t intervals; this writes sigma's chi-square interval.
    """
    density, prior = objective.density, objective.prior
    traits = density.traits
    is_mixed = bool(density.effects) and density.latent.is_gaussian and traits.concave is not None
    is_mixed = is_mixed and not is_singular(objective, mode)
    if mode.edge is not None or (traits.normal_mean is None and not is_mixed):
        return np.zeros(len(rows.names), dtype=bool), ""
    in_mean = traits.normal_mean or traits.concave or frozenset()
    plain = in_mean - set(prior.owners(prior.bounded))
    exact = at_mode.ordinary & rows.is_coordinate
    exact &= np.array([q.value.unknowns <= plain for q in rows.owners], bool)
    if is_mixed:
        return exact, "t with Satterthwaite's degrees of freedom for coefficients"
    noise = [p for p in prior.continuous if p.name not in (traits.normal_mean or ())]
    if noise and noise[0].rows:
        row, (count, left) = rows.names.index(noise[0].rows[0]), residual_freedom(density, mode)
        own = prior.mask([noise[0].name])
        quantiles = special.chdtri(left, [(1 - level) / 2, (1 + level) / 2])
        edges = mode.x + np.outer([-1, 1], PAST_THE_EDGE * own)
        lower, upper = np.sort(rows(edges, mode.choice)[:, row])
        ends[:, row] = np.clip(at_mode.estimates[row] * np.sqrt(count / quantiles), lower, upper)
        exact[row] = at_mode.ordinary[row]
    return exact, "exact t and chi-square" if noise else "exact Normal"


def _with_rivals(
    rows: Estimands, found: Search, at_mode: RowEstimates, cutoffs: Cutoffs, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Intervals that take in the other candidates that the data does not rule out, and errors that
    average over all of them by their likelihoods (Buckland, Burnham and Augustin 1997).
    """
    squares, total = np.zeros(len(rows.names)), np.zeros(len(rows.names))
    for mode in found.by_choice:
        weight = np.exp(mode.value - found.best.value)
        if mode.status != "found" or not weight > _NEGLIGIBLE:
            continue
        rival, left = row_estimates(rows, mode), cutoffs.roots**2 + 2 * np.log(weight)
        square = np.nan_to_num(rival.errors) ** 2 + (rival.estimates - at_mode.estimates) ** 2
        squares += weight * np.where(np.isfinite(square), square, 0.0)
        total += weight * np.isfinite(square)
        if (left > 0).any():
            theirs = wald(rows, mode, rival, np.sqrt(np.maximum(left, 0)))[0]
            theirs = np.where(np.isnan(theirs), rival.estimates, theirs)
            theirs = np.where((left > 0).any(axis=0), theirs, np.nan)
            ends = np.array([np.fmin(ends[0], theirs[0]), np.fmax(ends[1], theirs[1])])
    return ends, np.where(at_mode.ordinary & (total > 0), np.sqrt(squares / total), at_mode.errors)
