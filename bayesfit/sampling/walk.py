"""Random-walk Metropolis, for a few parameters where gradients mislead or are expensive.

They mislead NUTS in a likelihood with steps or walls, and cannot carry it between peaks. Many
walkers move at once, since a batch costs little more than one point, and each reported chain is
several walkers' paths in a row. Steps are differences between points of the warm-up, as in the
survey (ter Braak and Vrugt 2008), and some are jumps to the independence sampler's proposals.
"""

import numpy as np

from bayesfit.optimize.tempering import differences
from bayesfit.sampling.chains import CHAINS, Chains
from bayesfit.sampling.metropolis import Metropolis

MOST_PARAMETERS = 15  # a walk's steps for an effective draw grow in proportion to them
_WALKERS = 16 * CHAINS  # more would make each path too short to show that it has mixed
_STAGES = 6  # of warm-up, each of which takes its steps from the points of the one before
_REMEMBERED = 32  # points of each walker
_JUMP_EVERY = 4  # steps; most jumps fail, or the independence sampler would have served
_THINNING_EACH = 8  # steps for each parameter, after which a walker has about forgotten its place
# Of many lengths at first, since a walker may stand in the tip of a narrow wedge.
_FIRST_LENGTHS = 10 ** np.linspace(-5, 0, _REMEMBERED)[:, None]


class Walk:
    name = "random-walk Metropolis"

    def __init__(self, guide: Metropolis) -> None:
        self.guide, self.generator = guide, guide.generator
        self.u = guide.starts(_WALKERS)
        self.values = guide.log_density(self.u)
        shape = (_WALKERS, _REMEMBERED, guide.size)
        remembered = self.u[:, None] + _FIRST_LENGTHS * self.generator.standard_normal(shape)
        for _ in range(_STAGES):
            self.archive = remembered.reshape(-1, guide.size)
            remembered = self._walk(_REMEMBERED, 2 + guide.size)[0]

    def _walk(self, draws: int, thinning: int) -> tuple[np.ndarray, np.ndarray]:
        guide, generator, proposal = self.guide, self.generator, self.guide.trial.proposal
        path, heights = np.empty((_WALKERS, draws, guide.size)), np.empty((_WALKERS, draws))
        homes = np.arange(_WALKERS) * _REMEMBERED + _REMEMBERED // 2
        for step in range(draws * thinning):
            guide.progress.update("Sampling", step, draws * thinning)
            if step % _JUMP_EVERY:
                tried, bias = self.u + differences(self.archive, homes, generator), 0.0
            else:
                tried = proposal.draw(_WALKERS, generator)
                bias = np.subtract(*np.split(proposal.log_density(np.vstack([tried, self.u])), 2))
            values = guide.log_density(tried)
            accepted = values - self.values - bias > -generator.standard_exponential(_WALKERS)
            self.u[accepted], self.values[accepted] = tried[accepted], values[accepted]
            path[:, step // thinning], heights[:, step // thinning] = self.u, self.values
        return path, heights

    def draws_needed(self, ess: float) -> tuple[int, int]:
        return int(ess), _THINNING_EACH * (2 + self.u.shape[1])

    def run(self, draws: int, thinning: int = 1) -> Chains:
        path, heights = self._walk(-(-draws * CHAINS // _WALKERS), thinning)
        x = self.guide.chart.points(path.reshape(CHAINS, -1, path.shape[2]))
        return self.guide.target.completed(x, {"lp": heights.reshape(CHAINS, -1)}, self.generator)
