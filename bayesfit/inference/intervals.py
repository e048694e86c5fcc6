"""The intervals in the MLE's and the MAP's tables."""

import numpy as np
from scipy import special

from bayesfit.compiler.rows import Rows
from bayesfit.inference.kinks import smooth_near
from bayesfit.inference.mode import Mode
from bayesfit.inference.objective import Objective
from bayesfit.inference.profile import Profiler
from bayesfit.inference.reading import Reading, read
from bayesfit.inference.search import Search
from bayesfit.inference.small_samples import Reach, find_reach

# Microseconds that profiles may take: always, and where there are few rows for each parameter.
_ALWAYS, _WITH_FEW_ROWS = 60_000, 3_000_000
_MANY_ROWS_EACH = 100


def wald(rows: Rows, mode: Mode, reading: Reading, multiples: np.ndarray) -> np.ndarray:
    """Symmetric on the unconstrained scale, and so inside the support."""
    assert mode.basis is not None
    ends = np.full((2, len(multiples)), np.nan)
    usable = np.flatnonzero(reading.ordinary)
    directions = reading.slopes[usable] / np.maximum(reading.errors[usable], 1e-300)[:, None]
    moves = (directions * multiples[usable, None]) @ mode.basis.T
    for start in range(0, len(usable), 256):
        part, own = moves[start : start + 256], usable[start : start + 256]
        found = [
            rows(mode.x + side * part, mode.choice)[np.arange(len(own)), own] for side in (-1, 1)
        ]
        around = [*found, reading.estimates[own]]
        ends[:, own] = np.min(around, axis=0), np.max(around, axis=0)
    return ends


def _exact(
    objective: Objective, rows: Rows, reading: Reading, reach: Reach, level: float, ends: np.ndarray
) -> np.ndarray:
    """Writes the chi-square interval of a Normal linear model's sigma, and says which rows are
    exact: sigma, and the coefficients, for which `wald` gave the t interval.
    """
    prior, in_mean = objective.prior, objective.density.traits.normal_mean
    assert in_mean is not None
    unbounded = {name for name, place in prior.slices.items() if not prior.bounded[place].any()}
    exact = np.array(
        [
            q.kind == "parameter" and q.value.unknowns <= unbounded
            for q in rows.quantities
            for _ in q.rows
        ],
        dtype=bool,
    )
    for parameter in prior.continuous:
        bounds = prior.bounds[parameter.name]
        if (
            parameter.name not in in_mean
            and parameter.size == 1
            and parameter.rows
            and bounds
            and np.isfinite(reach.freedom)
        ):
            row = rows.names.index(parameter.rows[0])
            quantiles = special.chdtri(reach.freedom, [(1 - level) / 2, (1 + level) / 2])
            lower, upper = (None if end is None else end.array for end in bounds)
            ends[:, row] = np.clip(
                reading.estimates[row] * np.sqrt(reach.count / quantiles), lower, upper
            )
            exact[row] = True
    return exact & reading.ordinary


def intervals(
    objective: Objective, rows: Rows, found: Search, reading: Reading, level: float
) -> tuple[np.ndarray, str]:
    """The lower and upper ends, and the method's name."""
    mode, density = found.best, objective.density
    if mode.basis is None:
        return np.full((2, len(rows.names)), np.nan), "none, as the model is too large"
    reach = find_reach(objective, rows, mode, reading, level)
    ends = wald(rows, mode, reading, reach.multiples)
    profiled = ((reading.heading != 0) | reading.rough) & (not mode.zeros)
    method = "Wald, on the unconstrained scale"
    if objective.target == "mle":
        wanted = reading.ordinary
        if is_exact := density.traits.normal_mean is not None and mode.edge is None:
            wanted = wanted & ~_exact(objective, rows, reading, reach, level, ends)
            method = "exact t and chi-square" if np.isfinite(reach.freedom) else "exact Normal"
        groups = min((effect.size for effect in density.effects), default=np.inf)
        few = reach.count < _MANY_ROWS_EACH * max(len(mode.x), 1) or groups < 40
        if wanted.any() and _work(objective, wanted) < (_WITH_FEW_ROWS if few else _ALWAYS):
            profiled |= wanted
            method = f"{method}, or else profile likelihood" if is_exact else "profile likelihood"
        elif wanted.any() and is_exact:
            method += ", or else Wald"
    # Beside an infinite estimate, each step of a profile needs a Hessian.
    dearer = 1 if mode.runaway is None else 10 + len(mode.x) ** 2 / 50
    if profiled.any() and _work(objective, profiled) * dearer < 3 * _WITH_FEW_ROWS:
        profiler = Profiler(smooth_near(objective, mode), rows, mode, reading)
        for row in np.flatnonzero(profiled).tolist():
            ends[:, row] = profiler.ends(row, reach.roots[row])
        method += "; profile at a limit" if "profile" not in method else ""
    if density.prior.discrete:
        method = method if density.size else "the candidates that a likelihood-ratio test keeps"
        _cover_rivals(rows, found, reading, reach, ends)
    return np.where(np.isnan(reading.estimates), np.nan, ends), method


def _work(objective: Objective, wanted: np.ndarray) -> float:
    return 14 * wanted.sum() * (120 + 2 * objective.cost + objective.size**2 / 400)


def _cover_rivals(
    rows: Rows, found: Search, reading: Reading, reach: Reach, ends: np.ndarray
) -> None:
    """Widens each interval to take in the other candidates that the data does not rule out."""
    for mode in found.by_choice:
        left = reach.roots**2 - 2 * (found.best.value - mode.value)
        if mode.status == "found" and (left > 0).any():
            rival = read(rows, mode)
            theirs = wald(rows, mode, rival, np.sqrt(np.maximum(left, 0)))
            theirs = np.where(np.isnan(theirs), rival.estimates, theirs)
            theirs = np.where(left > 0, theirs, np.nan)
            ends[:] = np.fmin(ends[0], theirs[0]), np.fmax(ends[1], theirs[1])
