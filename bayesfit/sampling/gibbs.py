"""Metropolis within Gibbs, for group effects whose conditional density is not quite Normal.

The effects are written as their approximate mean plus coloured noise. In those terms the posterior
is nearly the marginal of the other parameters times a standard Normal. Each sweep proposes the
other parameters afresh, then moves the noise along a Hamiltonian path. Both steps are corrected, so
it is exact.
"""

from dataclasses import dataclass

import numpy as np

from bayesfit.density.latent import Normal
from bayesfit.sampling.chains import CHAINS, Chains
from bayesfit.sampling.hamiltonian import chance_of, travel
from bayesfit.sampling.metropolis import Metropolis

# Sweeps in each chain between changes to the tuning; each change adds half as many gradients again.
_STAGE, _MOST_STAGES = 15, 8
_TARGET = 0.65  # the best acceptance rate for a Hamiltonian move (Neal 2011)
# Below these acceptance rates, of the effects' moves and the parameters', NUTS is the better try.
_SAFE_FOR_EFFECTS, _SAFE_FOR_PARAMETERS = 0.5, 0.1
# Sweeps for an effective draw are about a / efficiency - b, but the effects need at least the
# third. Thinning keeps about `_KEPT` of them, and a margin spares a second run.
_SWEEPS_A, _SWEEPS_B, _FEWEST_SWEEPS, _KEPT, _MARGIN = 1.9, 0.5, 1.7, 2, 1.25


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
        self.gradient_steps = 1
        count = self.conditionals.latent.layout.count
        self.states = []
        for u in guide.state[0]:
            x = guide.chart.points(u)
            rest, c = guide.target.coefficients(x, 0)
            outer = rest - guide.trial.proposal.log_density(u)
            noise = self.generator.standard_normal(count)
            self.states.append(self._state(x, self.conditionals.given(c), outer, noise))
        for _ in range(_MOST_STAGES):
            stats = self.run(_STAGE).stats
            self.parameter_rate = float(stats["accepted"].mean())
            self.effect_rate = float(stats["acceptance_rate"].mean())
            if self.effect_rate > _TARGET:
                break
            self.gradient_steps += 1 + self.gradient_steps // 2

    def _state(self, x: np.ndarray, normal: Normal, outer: float, noise: np.ndarray) -> _State:
        z = normal.mean + normal.factor.colour(noise)
        return _State(x, normal, outer, noise, z, float(self.conditionals.log_weight(normal, z)))

    @property
    def is_safe(self) -> bool:
        return self.effect_rate > _SAFE_FOR_EFFECTS and self.parameter_rate > _SAFE_FOR_PARAMETERS

    @property
    def verdict(self) -> str:
        moves = f"{self.parameter_rate:.0%} of the parameters' moves"
        return f"it accepts {moves}, {self.effect_rate:.0%} of the effects'"

    def draws_needed(self, ess: float) -> tuple[int, int]:
        sweeps_each = max(_SWEEPS_A / self.guide.trial.efficiency - _SWEEPS_B, _FEWEST_SWEEPS)
        thinning = max(int(sweeps_each / _KEPT), 1)
        return int(_MARGIN * ess * sweeps_each / thinning / CHAINS), thinning

    def _move_noise(self, state: _State) -> tuple[_State, float]:
        latent, normal = self.conditionals.latent, state.normal

        def gradient(noise: np.ndarray) -> np.ndarray:
            z = normal.mean + normal.factor.colour(noise)
            at = latent.state(normal.base, normal.c, z)[1]
            return normal.factor.whiten(latent.slope(at, normal.c, z))

        noise, lost = travel(state.noise, gradient, self.gradient_steps, self.generator)
        moved = self._state(state.x, normal, state.outer, noise)
        chance = chance_of(moved.inner - state.inner + lost)
        return (moved if self.generator.random() < chance else state), chance

    def run(self, draws: int, thinning: int = 1) -> Chains:
        guide, count = self.guide, draws * thinning
        u = guide.trial.proposal.draw(CHAINS * count, self.generator)
        points = guide.chart.points(u)
        rest, c = guide.target.coefficients(points, 0)
        outer = rest - guide.trial.proposal.log_density(u)
        x = np.empty((CHAINS, draws, points.shape[1]))
        z = np.empty((CHAINS, draws, self.conditionals.latent.layout.count))
        accepted, chances = np.empty((CHAINS, draws), dtype=bool), np.empty((CHAINS, draws))
        for i in range(CHAINS * count):
            guide.progress.update("Sampling", i, CHAINS * count)
            chain, draw, state = i % CHAINS, i // CHAINS // thinning, self.states[i % CHAINS]
            rival = self._state(points[i], self.conditionals.given(c[i]), outer[i], state.noise)
            gain = rival.outer + rival.inner - state.outer - state.inner
            moves = np.isfinite(gain) and gain > -self.generator.standard_exponential()
            accepted[chain, draw] = moves
            state, chances[chain, draw] = self._move_noise(rival if moves else state)
            self.states[chain], x[chain, draw], z[chain, draw] = state, state.x, state.z
        stats = {"accepted": accepted, "acceptance_rate": chances}
        return Chains(x, z, np.zeros((CHAINS, draws), dtype=int), stats)
