"""How far out an interval must reach to cover in small samples.

In a Normal linear model, the t interval is the profile interval at which twice the fall is
n log(1 + t² / df). Other models with an unknown spread borrow that rule, with the rows (or the
groups) that each estimate rests on. tests/benchmarks/calibration.py measures the result.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesfit.binding.bound import Observed
from bayesfit.binding.values import Known
from bayesfit.compiler.rows import Rows
from bayesfit.inference.climb import restricted
from bayesfit.inference.marginal import Marginal
from bayesfit.inference.mode import Mode
from bayesfit.inference.objective import Objective
from bayesfit.inference.reading import Reading
from bayesfit.language.distributions import BINARY, CATEGORY, SUCCESSES


@dataclass(frozen=True, eq=False)
class Reach:
    """For each row: the profile's root at an end, and the multiple of `se` that matches it."""

    roots: np.ndarray
    multiples: np.ndarray
    count: float
    freedom: float


def _has_spread(line: Observed) -> bool:
    arguments = [value for value in line.law.values if value.unknowns]
    return len(arguments) > 1 and line.law.core.distribution.support is not CATEGORY


def _informative(line: Observed) -> float:
    """The number of uncensored observations: a censored one says little about a spread."""
    if line.law.core.distribution.event_axes:
        return line.count
    rows = np.nonzero(line.censored)[0]
    lost = len(rows) if line.weights is None else line.weights[rows].sum()
    return float(line.count * line.data[0].size - lost)


def _trials(line: Observed) -> float:
    """The number of yes-or-no outcomes, or infinity for another kind of data."""
    if line.law.core.distribution.support not in (BINARY, CATEGORY, SUCCESSES):
        return np.inf
    trials = line.law.core.arguments.get("n")
    return line.count * (float(np.mean(trials.array)) if isinstance(trials, Known) else 1.0)


def _spread_names(objective: Objective) -> tuple[set[str], set[str]]:
    """The unknowns of the locations, and those that are themselves a noise's sigma."""
    laws = [law for line in objective.density.bound.observed for law in line.law.walk()]
    found = [
        {
            name
            for law in laws
            if (v := law.arguments.get(getattr(law.distribution, role)))
            for name in v.unknowns
        }
        for role in ("location", "scale")
    ]
    return found[0], found[1] - found[0]


def find_reach(
    objective: Objective, rows: Rows, mode: Mode, reading: Reading, level: float
) -> Reach:
    assert mode.basis is not None
    lines, prior = objective.density.bound.observed, objective.prior
    tail, size = (1 + level) / 2, len(rows.names)
    normal = float(special.ndtri(tail))
    if objective.target != "mle":  # a prior is information that a count of rows knows nothing of
        return Reach(np.full(size, normal), np.full(size, normal), np.inf, np.inf)
    in_location, in_noise = _spread_names(objective)
    variances = (mode.basis**2).sum(axis=1)
    group_scales = prior.mask(objective.density.effect_scales) & prior.bounded
    spreads = prior.bounded & ~prior.mask(in_location) | group_scales
    rank = max(mode.basis.shape[1] - int((spreads & (variances > 0)).sum()), 0)
    count = sum(map(_informative, lines))
    has_spread = any(map(_has_spread, lines))
    if objective.density.traits.normal_mean is not None:
        has_spread = bool(in_noise)
    else:
        rank = max(rank, 1)
    effective, used = (
        max(count, rank + 2.0 * (count < sum(line.count for line in lines))),
        float(rank),
    )
    noise = prior.mask(in_noise) & prior.bounded
    if noise.sum() > 1 and (fewest := 0.5 / max(variances[noise].max(), 1e-300)) < count:
        effective, used = max(fewest, 2.0), max(rank * fewest / count, 1.0)
    freedom = max(effective - used, 1.0) if has_spread else np.inf
    freedoms, spent = np.full(size, freedom), np.full(size, used)
    is_spread = _depends(rows, spreads) & ~_depends(rows, ~spreads)
    if isinstance(objective, Marginal):
        shares, between = _shares_of_groups(objective, rows, mode)
        shares = np.where(_depends(rows, group_scales) & is_spread, 1.0, shares * ~is_spread)
        groups = max(min(effect.size for effect in objective.density.effects) - between, 1)
        freedoms = 1 / (shares**2 / groups + (1 - shares) ** 2 / freedom)
        spent = np.where(shares > 0.2, between, used)
    finite = np.isfinite(freedoms)
    freedoms = np.where(finite, freedoms, 1e12)
    t, counts = special.stdtrit(freedoms, tail), freedoms + spent
    roots = np.where(finite, np.sqrt(counts * np.log1p(t**2 / freedoms)), normal)
    multiples = np.where(finite, t * np.sqrt(counts / freedoms), normal)
    if objective.density.traits.normal_mean is None:  # a margin, since the rule is borrowed
        roots = roots * np.sqrt(1 + 0.5 / freedoms)
    # The MLE of a spread is biased low, by about this many standard errors.
    biased = special.ndtri(level) + (spent + 2 / 3) / np.sqrt(2 * freedoms)
    roots = np.where(is_spread & finite, np.maximum(roots, biased), roots)
    multiples = np.maximum(multiples, roots)
    if not has_spread and len(mode.x) > 1:  # Bartlett's correction, at its usual size
        trials = sum(map(_trials, lines))
        if trials == count:  # outcomes that the fit predicts well carry less than a bit each
            trials = max(-mode.value / np.log(2), 1e-9)
        roots = np.maximum(roots, normal * np.sqrt(1 + min(1.5 * len(mode.x) / trials, 1)))
    if mode.runaway is not None:  # as an exact test would: while the data keeps a tail's chance
        exact = np.sqrt(-2 * np.log1p(-tail))
        roots = np.where(reading.heading != 0, np.maximum(roots, exact), roots)
    if mode.walls:  # twice the fall at a wall has two degrees of freedom
        roots = np.where(reading.rough, np.sqrt(-2 * np.log1p(-level)), roots)
    return Reach(roots, multiples, count, freedom)


def _depends(rows: Rows, coordinates: np.ndarray) -> np.ndarray:
    names = {name for name, place in rows.density.prior.slices.items() if coordinates[place].any()}
    return np.array(
        [not names.isdisjoint(q.value.unknowns) for q in rows.quantities for _ in q.rows],
        dtype=bool,
    )


def _shares_of_groups(objective: Marginal, rows: Rows, mode: Mode) -> tuple[np.ndarray, int]:
    """The part of each row's variance that is due to the groups, and how many coefficients are
    mostly of that kind. It is taken just inside any edge, since a variance of 0 is only a guess.
    """
    variances, bases = [], []
    held = np.eye(len(mode.x))[:, objective.bounded]
    known, unknown = objective.given_effects(mode.inside), objective.curvature(mode.inside)
    for curvature in (known, unknown):
        axes, matrix = (
            restricted(curvature.axes, curvature.matrix, held)
            if held.size
            else (curvature.axes, curvature.matrix)
        )
        eigenvalues, vectors = np.linalg.eigh(matrix)
        bases.append(
            axes @ vectors[:, eigenvalues > 1e-7] / np.sqrt(eigenvalues[eigenvalues > 1e-7])
        )
        variances.append((rows.slopes(mode.x, bases[-1], mode.choice) ** 2).sum(axis=1))
    shares = np.clip(np.nan_to_num(1 - variances[0] / variances[1]), 0, 1)
    ratios = np.linalg.svd(np.linalg.lstsq(bases[1], bases[0])[0], compute_uv=False) ** 2
    if mode.edge is not None:
        shares = np.where(shares > 0.01, np.maximum(shares, 0.7), shares)
    return shares, max(int((ratios < 0.6).sum()), 1)
