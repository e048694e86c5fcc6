"""Independence Metropolis (Tierney 1994): the mode and its curvature pay for the posterior.

Proposals do not depend on the chain's state, so they are evaluated thousands at a time. The method
is exact, but only as good as the proposal's tails, so it is used only if the importance weights of
a trial run, and those of the survey's particles, show that they are wide enough.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from bayesfit.optimize.mode import Mode
from bayesfit.optimize.tempering import resample, resample_roots, temper
from bayesfit.sampling.chains import CHAINS, Chains
from bayesfit.sampling.judging import arviz
from bayesfit.sampling.particles import Particles
from bayesfit.sampling.progress import Progress
from bayesfit.sampling.proposal import Component, Proposal
from bayesfit.sampling.reparameterization import choose_reparameterization, full_basis
from bayesfit.sampling.target import MarginalPosterior

_WORST_PARETO_K = 0.7  # past which importance weights are unreliable (Vehtari et al. 2024)
_LEAST_EFFICIENCY = 0.06  # about 30 proposals for an effective draw, which a few gradients beat
_MOST_COMPONENTS = 60  # each adds to the cost of every proposal
_MOST_GROWN = 20  # parameters, past which a few neighbours cannot shape a new component
# A particle's weight counts for at most this, so that a region which the proposals miss altogether
# makes them unsafe once it holds about 0.1% of the mass.
_WORST_WEIGHT = 3e4
_PARTICLES_SHARE = 0.15  # of the draws that a proposal is refitted to
_FITTED = 3_000  # draws, that a mixture is refitted to
_MOST_ATTEMPTS = 12  # refits, which is enough to grow that many
_DRAWS_FOR_A_COMPONENT = 40  # in a trial, for each parameter
_PROBES, _PROBE_MOVES = 256, 30  # walkers, and their steps at a stage: about two trials' cost
# Walkers are missed where the proposals come this many times too seldom. They are drawn there, so
# this share of them stands for under 0.1% of the mass, and a real gap draws nearly all.
_MISSED, _MOST_MISSED = 1_000.0, 0.25
_PROBES_SHARE = 0.01  # of the particles' weight, for the walkers that one probe adds
_WARM_UP = 100  # steps in each chain
_NEGLIGIBLE_COST = 40_000.0  # microseconds; below 40 ms, a larger trial costs nothing noticeable
_FIRST_COST = _NEGLIGIBLE_COST / 4  # leaves the rest for refits
_BATCH_COST, _BATCH_SIZES = 1e6, (64, 20_000)  # a second between progress reports, in little memory
_BOUNDED_WEIGHT = 6  # times the mean; such weights have no tail, and a fit of one means nothing
_HAS_MASS = 0.1  # a particle's least relative weight; one from a subset may lie where there is none
# Degrees of freedom, as a floor and a number for each parameter. Tails start nearly Normal, which
# is efficient, and get heavier at the first refit and again after `_EARLY_REFITS`.
_FIRST_TAILS, _REFITTED_TAILS, _HEAVIEST_TAILS, _EARLY_REFITS = (25.0, 10.0), (8.0, 3.0), 5.0, 3
# A first trial's draws: enough for a Pareto k and a covariance, and more where they cost nothing.
_FEWEST_DRAWS, _DRAWS_EACH, _ENOUGH_DRAWS, _MOST_DRAWS = 600, 10, 1500, 4000
# The efficiency that ends the refits. Each settles for less, the more so if trials are slow.
_GOOD_EFFICIENCY, _CONCESSION, _IF_EXPENSIVE = 0.8, 0.15, 0.7
# A refit clips sqrt(n) / 3 weights, or enough to span the parameters, but at most a tenth of them.
_CLIPPED_ROOTS, _CLIPPED_PARTS = 3, 10
_ADDED_PARTS, _LARGEST_TRIAL = 3, 3 * _FITTED  # a mixture grows by a third; draws bound its cost
_WIDE, _VERY_WIDE = 30, 100  # parameters, past which refits seldom rescue a poor proposal
# Steps for an effective draw are about a / efficiency - b. Thinning keeps about `_KEPT` of them,
# and a margin spares a second run.
_STEPS_A, _STEPS_B, _KEPT, _MARGIN = 1.9, 0.75, 1.5, 1.3


@dataclass(frozen=True, eq=False)
class ImportanceSample:
    """Proposals `u`, in units of the main mode's basis, with their log densities.

    `shortfall` is the mean importance weight at the particles, as a multiple of that at the
    proposals. It estimates the inverse of the efficiency too, but from the posterior's side.
    """

    proposal: Proposal
    u: np.ndarray
    values: np.ndarray
    log_weights: np.ndarray
    shortfall: float = 1.0

    @cached_property
    def log_mass(self) -> float:
        return float(special.logsumexp(self.log_weights) - np.log(len(self.u)))

    @cached_property
    def efficiency(self) -> float:
        """The importance sample's effective size, as a share of its length."""
        if not np.isfinite(self.log_weights).any():
            return 0.0
        weights = special.softmax(self.log_weights)
        # The particles' weights are rough, so they decide only where they differ clearly.
        return float(min(1 / (weights @ weights) / len(weights), 2 / max(self.shortfall, 1)))

    @cached_property
    def _pareto_k(self) -> float:
        if special.softmax(self.log_weights).max() * len(self.u) < _BOUNDED_WEIGHT:
            return -np.inf
        return float(arviz().psislw(-self.log_weights[np.isfinite(self.log_weights)])[1])

    @property
    def is_safe(self) -> bool:
        return self.efficiency >= _LEAST_EFFICIENCY and self._pareto_k < _WORST_PARETO_K

    @property
    def verdict(self) -> str:
        found = f"its importance weights have an efficiency of {self.efficiency:.0%}"
        if self.efficiency < _LEAST_EFFICIENCY:
            return f"{found}, under {_LEAST_EFFICIENCY:.0%}"
        tail = f", but a Pareto k of {self._pareto_k:.2f}, over {_WORST_PARETO_K}"
        return found if self.is_safe else found + tail


def log_mass(mode: Mode) -> float:
    """Laplace's estimate of the posterior's mass near a mode."""
    return mode.value + float(np.linalg.slogdet(full_basis(mode))[1])


class Metropolis:
    name = "independence Metropolis"

    def __init__(
        self,
        target: MarginalPosterior,
        modes: list[Mode],
        particles: Particles | None,
        generator: np.random.Generator,
        progress: Progress,
    ) -> None:
        self.target, self.generator, self.progress = target, generator, progress
        self.chart, self.size = choose_reparameterization(target, modes), target.density.size
        self.particles = particles
        if particles is not None:
            self._particles = self.chart.coordinates(particles.points)
            self._heights, self._weights = self.log_density(self._particles), particles.weights
        shares = special.softmax([log_mass(mode) for mode in modes])
        components = [Component(shares[0], np.zeros(self.size), np.eye(self.size))]
        for share, mode in zip(shares[1:_MOST_COMPONENTS], modes[1:], strict=False):
            root = np.linalg.solve(self.chart.basis, full_basis(mode))
            components.append(Component(share, self.chart.coordinates(mode.inside), root))
        # Coefficients that rest on a few groups have t tails, which a short trial cannot show.
        self._most_freedom = max(target.density.fewest_groups / 2, _HEAVIEST_TAILS)
        freedom = min(max(_FIRST_TAILS[0], _FIRST_TAILS[1] * self.size), self._most_freedom)
        first = self._first_trial(Proposal(components, freedom))
        self.trial = self._adapted(first)
        self._unused = first if self.trial is first else None
        if self.is_safe:
            u = self.starts(CHAINS)
            values = self.log_density(u)
            self.state = (u, values, values - self.trial.proposal.log_density(u))
            self._visit([self.trial], CHAINS * _WARM_UP)

    def starts(self, count: int) -> np.ndarray:
        """Far apart among the particles; without any, draws from the trial."""
        if self.particles is not None:
            u = self.chart.coordinates(self.particles.starts(count, self.generator))
            if np.isfinite(self.log_density(u)).all():
                return u
        if self.trial.efficiency == 0:
            return np.zeros((count, self.size))
        return self.generator.choice(self.trial.u, count, p=special.softmax(self.trial.log_weights))

    @property
    def is_safe(self) -> bool:
        return self.trial.is_safe

    def log_density(self, u: np.ndarray) -> np.ndarray:
        values = self.target.values(self.chart.points(u)) + self.chart.log_jacobian(u)
        return np.where(np.isfinite(values), values, -np.inf)

    def _try(self, proposal: Proposal, count: int) -> ImportanceSample:
        u = proposal.draw(count, self.generator)
        step = int(np.clip(_BATCH_COST / self.target.cost, *_BATCH_SIZES))
        values = np.empty(count)
        for start in range(0, count, step):
            self.progress.update("Sampling", start, count)
            values[start : start + step] = self.log_density(u[start : start + step])
        return ImportanceSample(proposal, u, values, values - proposal.log_density(u))

    def _excess(self, trial: ImportanceSample, u: np.ndarray, values: np.ndarray) -> np.ndarray:
        """How many times too seldom those points would be proposed."""
        logs = values - trial.proposal.log_density(u) - trial.log_mass
        return np.exp(np.minimum(np.nan_to_num(logs, nan=-np.inf), np.log(_WORST_WEIGHT)))

    def _judged(self, trial: ImportanceSample) -> ImportanceSample:
        if self.particles is None:
            return trial
        excess = self._excess(trial, self._particles, self._heights)
        return replace(trial, shortfall=float(self._weights @ excess))

    def _first_trial(self, proposal: Proposal) -> ImportanceSample:
        fewest = min(max(_FEWEST_DRAWS, _DRAWS_EACH * self.size), _ENOUGH_DRAWS)
        count = np.clip(_FIRST_COST / self.target.cost, fewest, _MOST_DRAWS)
        return self._judged(self._try(proposal, CHAINS * int(count // CHAINS)))

    def _improved(self, trial: ImportanceSample, added: int, freedom: float) -> Proposal:
        """Refitted to the trial and the particles, with `added` components where it is thin."""
        u, values, logs = trial.u, trial.values, trial.log_weights
        # Clipping keeps a few huge weights from deciding the fit (Koblents and Míguez 2015).
        spanning = min(2 * self.size, len(u) // _CLIPPED_PARTS)
        ceiling = np.sort(logs)[-max(int(np.sqrt(len(u)) / _CLIPPED_ROOTS), spanning)]
        weights = special.softmax(np.minimum(logs, ceiling if np.isfinite(ceiling) else np.inf))
        if added and self.particles is not None:
            own = self._weights * (self._excess(trial, self._particles, self._heights) > _HAS_MASS)
            u, values = np.vstack([u, self._particles]), np.append(values, self._heights)
            weights = np.append(weights, _PARTICLES_SHARE * own)
        if len(trial.proposal.components) + added > 1:
            picks, weights = resample_roots(weights**0.5, _FITTED, self.generator)
            u, values = u[picks], values[picks]
        weights = weights / weights.sum()
        proposal = trial.proposal
        if added:
            proposal = proposal.grown(u, weights, weights * self._excess(trial, u, values), added)
        return proposal.refitted(u, weights, freedom)

    def _probed(self, trial: ImportanceSample) -> ImportanceSample:
        """Judged by new particles too: walkers that leave the trial's draws, drawn to wherever the
        posterior exceeds the proposal. They follow a thin arm on from where the proposal ends.
        """
        is_slow = self.target.cost * _PROBES * _PROBE_MOVES > _NEGLIGIBLE_COST
        is_simple = is_slow and len(trial.proposal.components) == 1
        if self.particles is None or self.size > _MOST_GROWN or is_simple:
            return trial

        def parts(u: np.ndarray) -> tuple[np.ndarray, ...]:
            values = self.log_density(u)
            return values, np.log(np.maximum(self._excess(trial, u, values), 1))

        u = trial.u[resample(special.softmax(trial.log_weights), _PROBES, self.generator)]
        u = u[np.argsort(trial.proposal.nearest(u), kind="stable")]  # neighbours set the steps
        last = temper(parts, u, _PROBE_MOVES, self.generator)[-1]
        missed = last.likelihood > np.log(_MISSED)
        if missed.mean() < _MOST_MISSED:
            return trial
        self._particles = np.vstack([self._particles, last.points[missed]])
        self._heights = np.append(self._heights, last.base[missed])
        count = missed.sum()
        self._weights = np.append(self._weights, np.full(count, _PROBES_SHARE / count))
        return self._judged(trial)

    def _adapted(self, first: ImportanceSample) -> ImportanceSample:
        size, cost, count = self.size, self.target.cost, len(first.u)
        can_grow = size <= _MOST_GROWN
        best = last = first
        for attempt in range(_MOST_ATTEMPTS if can_grow else _MOST_ATTEMPTS // 2):
            enough = _GOOD_EFFICIENCY - _CONCESSION * attempt
            enough *= _IF_EXPENSIVE if cost * count > _NEGLIGIBLE_COST else 1
            if best.is_safe and best.efficiency > enough:
                if (probed := self._probed(best)) is best:
                    return best
                best = last = probed
            hopeless = attempt > 1 and size > _WIDE and best.efficiency < _LEAST_EFFICIENCY
            hopeless |= size > _VERY_WIDE and best.efficiency * count < 2 * size  # too few to refit
            if hopeless or last.efficiency == 0:
                break
            components = len(last.proposal.components)
            grows = can_grow and (attempt > 0 or last.shortfall > 1 / _LEAST_EFFICIENCY)
            room = _MOST_COMPONENTS - components
            added = min(2 + components // _ADDED_PARTS, room) if grows else 0
            floor, each = _REFITTED_TAILS if attempt < _EARLY_REFITS else (_HEAVIEST_TAILS, 1)
            freedom = max(floor, each * size)
            proposal = self._improved(last, added, min(freedom, self._most_freedom))
            needed = _DRAWS_FOR_A_COMPONENT * size * len(proposal.components)
            needed = min(needed, _LARGEST_TRIAL) if grows else 0
            last = self._judged(self._try(proposal, max(count * (1 + (attempt > 0)), needed)))
            if (last.is_safe, last.efficiency) > (best.is_safe, best.efficiency):
                best = last
        return self._probed(best) if best.is_safe else best

    def draws_needed(self, ess: float) -> tuple[int, int]:
        """Draws to keep in each chain, and proposals for each, that should pass `ess`."""
        steps_each = _STEPS_A / self.trial.efficiency - _STEPS_B
        if self.target.cost * CHAINS * ess * steps_each < 2 * _NEGLIGIBLE_COST:
            return int(ess), int(np.ceil(steps_each))
        thinning = max(int(steps_each / _KEPT), 1)
        return int(_MARGIN * ess * steps_each / thinning / CHAINS), thinning

    def _visit(
        self, parts: list[ImportanceSample], count: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Offers the first `count` proposals to the chains in turn. Gives the points and their
        values, and by chain and step, which point each chain was at.
        """
        u, values, logs = (
            np.concatenate([state, *(getattr(part, name)[:count] for part in parts)])
            for state, name in zip(self.state, ("u", "values", "log_weights"), strict=True)
        )
        thresholds = (logs[CHAINS:] + self.generator.standard_exponential(count)).tolist()
        heights, current, visited = logs.tolist(), list(range(CHAINS)), []
        for i, threshold in enumerate(thresholds):
            if threshold > heights[current[i % CHAINS]]:
                current[i % CHAINS] = i + CHAINS
            visited.append(current[i % CHAINS])
        self.state = (u[current], values[current], logs[current])
        return u, values, np.reshape(visited, (-1, CHAINS)).T

    def run(self, draws: int, thinning: int = 1) -> Chains:
        count = CHAINS * draws * thinning
        parts = [self._unused] if self._unused is not None and len(self._unused.u) < count else []
        self._unused = None
        parts.append(self._try(self.trial.proposal, count - sum(len(part.u) for part in parts)))
        u, values, visited = self._visit(parts, count)
        kept = visited[:, thinning - 1 :: thinning]
        stats = {"lp": values[kept] - self.chart.log_jacobian(u[kept])}
        return self.target.completed(self.chart.points(u[kept]), stats, self.generator)
