"""Metropolis within Gibbs, for group effects whose conditional density is not quite Normal.

The effects are written as their approximate mean plus coloured noise. In those terms the posterior
is nearly the marginal of the other parameters times a standard Normal. Each sweep proposes the
other parameters afresh, then moves the noise by Hamiltonian dynamics, in which the Normal part is
a rotation and only the small remainder needs gradients. Both steps are corrected, so it is exact.
"""

from dataclasses import dataclass

import numpy as np

from bayesfit.sampling.chains import CHAINS, Chains
from bayesfit.sampling.conditional import Normal
from bayesfit.sampling.metropolis import Metropolis

_WARM_UP = 30
_ANGLE = 0.6 * np.pi  # past a right angle, so that successive draws lean apart


@dataclass
class _State:
    x: np.ndarray
    normal: Normal
    outer: float  # the log prior, less the log density of proposing x
    noise: np.ndarray
    z: np.ndarray
    inner: float


class Gibbs:
    name = "Metropolis within Gibbs"

    def __init__(self, guide: Metropolis) -> None:
        self.guide, self.generator = guide, guide.generator
        self.conditionals = guide.target.conditionals
        self.kicks = 1
        count = self.conditionals.effects.count
        self.states = []
        for u in guide.state[0]:
            x = guide.chart.points(u)
            rest, c = guide.target.coefficients(x, 0)
            outer = rest - guide.trial.proposal.log_density(u)
            self.states.append(
                self._state(
                    x, self.conditionals.given(c), outer, self.generator.standard_normal(count)
                )
            )
        for _ in range(8):
            self.moved = self.run(_WARM_UP // 2).stats
            if self.moved["acceptance_rate"].mean() > 0.65:
                break
            self.kicks += 1 + self.kicks // 2

    def _state(self, x: np.ndarray, normal: Normal, outer: float, noise: np.ndarray) -> _State:
        z = normal.mean + normal.factor.colour(noise)
        return _State(x, normal, outer, noise, z, float(self.conditionals.log_weight(normal, z)))

    @property
    def is_safe(self) -> bool:
        return bool(
            self.moved["acceptance_rate"].mean() > 0.5 and self.moved["accepted"].mean() > 0.1
        )

    def draws_needed(self, ess: float) -> tuple[int, int]:
        sweeps_each = max(1.9 / self.guide.trial.efficiency - 0.5, 1.7)
        thinning = max(int(sweeps_each / 2), 1)
        return int(1.25 * ess * sweeps_each / thinning / CHAINS), thinning

    def _move_noise(self, state: _State) -> tuple[_State, float]:
        effects, normal = self.conditionals.effects, state.normal
        noise, momentum = state.noise, self.generator.standard_normal(effects.count)
        energy = momentum @ momentum / 2 - state.inner
        step = _ANGLE * self.generator.uniform(0.85, 1.1) / self.kicks
        for kick in range(self.kicks + 1):
            angle = step / 2 if kick in (0, self.kicks) else step
            cosine, sine = np.cos(angle), np.sin(angle)
            noise, momentum = cosine * noise + sine * momentum, cosine * momentum - sine * noise
            if kick < self.kicks:
                z = normal.mean + normal.factor.colour(noise)
                slopes = effects.state(normal.base, normal.c, z)[2]
                momentum = momentum + step * (
                    normal.factor.whiten(effects.gathered(slopes, normal.c) - z) + noise
                )
        moved = self._state(state.x, normal, state.outer, noise)
        chance = float(
            np.exp(
                np.minimum(
                    np.nan_to_num(energy + moved.inner - momentum @ momentum / 2, nan=-np.inf), 0
                )
            )
        )
        return (moved if self.generator.random() < chance else state), chance

    def run(self, draws: int, thinning: int = 1) -> Chains:
        guide, count = self.guide, draws * thinning
        u = guide.trial.proposal.draw(CHAINS * count, self.generator)
        points = guide.chart.points(u)
        rest, c = guide.target.coefficients(points, 0)
        outer = rest - guide.trial.proposal.log_density(u)
        x = np.empty((CHAINS, draws, points.shape[1]))
        z = np.empty((CHAINS, draws, self.conditionals.effects.count))
        accepted, chances = np.empty((CHAINS, draws), dtype=bool), np.empty((CHAINS, draws))
        for i in range(CHAINS * count):
            guide.progress.update("Sampling", i, CHAINS * count)
            chain, draw, state = i % CHAINS, i // CHAINS // thinning, self.states[i % CHAINS]
            rival = self._state(points[i], self.conditionals.given(c[i]), outer[i], state.noise)
            gain = rival.outer + rival.inner - state.outer - state.inner
            accepted[chain, draw] = (
                np.isfinite(gain) and gain > -self.generator.standard_exponential()
            )
            state, chances[chain, draw] = self._move_noise(
                rival if accepted[chain, draw] else state
            )
            self.states[chain], x[chain, draw], z[chain, draw] = state, state.x, state.z
        stats = {"accepted": accepted, "acceptance_rate": chances}
        return Chains(x, z, np.zeros((CHAINS, draws), dtype=int), stats)
