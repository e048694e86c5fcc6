"""Independence Metropolis: the mode and its curvature pay for the posterior.

Proposals do not depend on the chain's state, so they are evaluated thousands at a time. The method
is exact, but only as good as the proposal's tails, so it is used only if the importance weights of
a trial run show that they are wide enough.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from bayesfit.inference.mode import Mode
from bayesfit.sampling.chains import CHAINS, Chains
from bayesfit.sampling.charts import choose_chart, full_basis
from bayesfit.sampling.judging import arviz
from bayesfit.sampling.progress import Progress
from bayesfit.sampling.proposal import Proposal
from bayesfit.sampling.target import Target

_WORST_PARETO_K = 0.7
_LEAST_EFFICIENCY = 0.06
_MOST_PEAKS = 24
_FREE = 40_000.0  # microseconds that nobody misses
_PROPOSALS_AT_A_TIME = 20_000


@dataclass(frozen=True, eq=False)
class Trial:
    """Proposals `u`, in units of the main mode's basis, with their log densities."""

    proposal: Proposal
    u: np.ndarray
    values: np.ndarray
    log_weights: np.ndarray

    @cached_property
    def efficiency(self) -> float:
        """The importance sample's effective size, as a share of its length."""
        if not np.isfinite(self.log_weights).any():
            return 0.0
        weights = special.softmax(self.log_weights)
        return float(1 / (weights @ weights) / len(weights))

    @cached_property
    def is_safe(self) -> bool:
        if self.efficiency < _LEAST_EFFICIENCY:
            return False
        # Weights with a low ceiling have no tail, and the fit of one would mean nothing.
        if special.softmax(self.log_weights).max() * len(self.u) < 6:
            return True
        finite = self.log_weights[np.isfinite(self.log_weights)]
        return bool(arviz().psislw(-finite)[1] < _WORST_PARETO_K)


def log_mass(mode: Mode) -> float:
    """Laplace's estimate of the posterior's mass near a mode."""
    return mode.value + float(np.linalg.slogdet(full_basis(mode))[1])


class Metropolis:
    name = "independence Metropolis"

    def __init__(
        self,
        target: Target,
        modes: list[Mode],
        generator: np.random.Generator,
        progress: Progress,
    ) -> None:
        self.target, self.generator, self.progress = target, generator, progress
        self.chart, self.size = choose_chart(target, modes), target.density.size
        shares = special.softmax([log_mass(mode) for mode in modes])
        peaks = [(shares[0], np.zeros(self.size), np.eye(self.size))]
        for share, mode in zip(shares[1:_MOST_PEAKS], modes[1:], strict=False):
            inverse = np.linalg.inv(self.chart.basis)
            centre = inverse @ (mode.inside - self.chart.centre)
            peaks.append((max(share, 0.01), centre, inverse @ full_basis(mode)))
        first = self._first_trial(Proposal(peaks, max(25.0, 10.0 * self.size)))
        self.trial = self._adapted(first)
        self._unused = first if self.trial is first else None
        picks: Any = (
            generator.choice(len(self.trial.u), CHAINS, p=special.softmax(self.trial.log_weights))
            if self.is_safe
            else []
        )
        self.state = (self.trial.u[picks], self.trial.values[picks], self.trial.log_weights[picks])

    @property
    def is_safe(self) -> bool:
        return self.trial.is_safe

    def log_density(self, u: np.ndarray) -> np.ndarray:
        values = self.target.values(self.chart.points(u)) + self.chart.log_jacobian(u)
        return np.where(np.isfinite(values), values, -np.inf)

    def _try(self, proposal: Proposal, count: int) -> Trial:
        u = proposal.draw(count, self.generator)
        step = int(np.clip(1e6 / self.target.cost, 64, _PROPOSALS_AT_A_TIME))
        values = np.empty(count)
        for start in range(0, count, step):
            self.progress.update("Sampling", start, count)
            values[start : start + step] = self.log_density(u[start : start + step])
        return Trial(proposal, u, values, values - proposal.log_density(u))

    def _first_trial(self, proposal: Proposal) -> Trial:
        count = np.clip(_FREE / 4 / self.target.cost, min(max(600, 10 * self.size), 1500), 4000)
        return self._try(proposal, CHAINS * int(count // CHAINS))

    def _adapted(self, first: Trial) -> Trial:
        size, cost, count = self.size, self.target.cost, len(first.u)
        best = last = first
        for attempt in range(6):
            # Each attempt settles for less, and for less still where trials are dear.
            enough = (0.8 - 0.1 * attempt) * (0.7 if cost * count > _FREE else 1)
            hopeless = attempt > 1 and size > 30 and best.efficiency < _LEAST_EFFICIENCY
            hopeless |= size > 100 and best.efficiency * count < 2 * size  # too few to learn from
            if (best.is_safe and best.efficiency > enough) or hopeless or last.efficiency == 0:
                break
            splits = 3 if attempt in (1, 3) and size <= 15 else 1
            freedom = max(8.0, 3.0 * size) if attempt < 3 else max(4.0, size)
            last = self._try(
                last.proposal.refitted(last.u, last.log_weights, splits, freedom),
                count if attempt < 1 else 2 * count,
            )
            if (last.is_safe, last.efficiency) > (best.is_safe, best.efficiency):
                best = last
        return best

    def draws_needed(self, ess: float) -> tuple[int, int]:
        """Draws to keep in each chain, and proposals for each, that should pass `ess`."""
        steps_each = 1.9 / self.trial.efficiency - 0.75
        if self.target.cost * 4 * ess * steps_each < 2 * _FREE:
            return int(ess), int(np.ceil(steps_each))
        thinning = max(int(steps_each / 1.5), 1)
        return int(1.3 * ess * steps_each / thinning / CHAINS), thinning

    def run(self, draws: int, thinning: int = 1) -> Chains:
        count = CHAINS * draws * thinning
        parts = [self._unused] if self._unused is not None and len(self._unused.u) < count else []
        self._unused = None
        parts.append(self._try(self.trial.proposal, count - sum(len(part.u) for part in parts)))
        u, values, logs = (
            np.concatenate([state, *(getattr(part, name) for part in parts)])
            for state, name in zip(self.state, ("u", "values", "log_weights"), strict=True)
        )
        thresholds = (logs[CHAINS:] + self.generator.standard_exponential(count)).tolist()
        heights, current, visited = logs.tolist(), list(range(CHAINS)), []
        for i, threshold in enumerate(thresholds):
            if threshold > heights[current[i % CHAINS]]:
                current[i % CHAINS] = i + CHAINS
            visited.append(current[i % CHAINS])
        self.state = (u[current], values[current], logs[current])
        kept = np.reshape(visited, (-1, CHAINS)).T[:, thinning - 1 :: thinning]
        stats = {"lp": values[kept] - self.chart.log_jacobian(u[kept])}
        return self.target.completed(self.chart.points(u[kept]), stats, self.generator)
