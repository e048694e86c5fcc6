"""Random-walk Metropolis, for a few parameters where gradients mislead or are dear.

They mislead NUTS in a likelihood with steps or walls. Many walkers move at once, since a batch
costs little more than one point, and each reported chain is several walkers' paths in a row.
"""

import numpy as np
from scipy import special

from bayesfit.sampling.chains import CHAINS, Chains
from bayesfit.sampling.metropolis import Metropolis

MOST_PARAMETERS = 15
_WALKERS = 16 * CHAINS
_FEWEST_STAGES, _MOST_STAGES = 3, 30  # of warm-up, each of which reshapes the steps


class Walk:
    name = "random-walk Metropolis"

    def __init__(self, guide: Metropolis) -> None:
        self.guide, self.generator = guide, guide.generator
        trial = guide.trial
        size = guide.size
        self.u, self.root = np.zeros((_WALKERS, size)), np.eye(size)
        if trial.efficiency > 0:
            shares = special.softmax(trial.log_weights / 2)
            self.u = trial.u[self.generator.choice(len(trial.u), _WALKERS, p=shares)]
        self.values = guide.log_density(self.u)
        self.shortest = -5.0  # at first, since the mode may be the tip of a narrow wedge
        for stage in range(_MOST_STAGES):
            paths = self._walk(40, 5)[0][:, 20:]
            # Walkers caught in a corner start again from where the liveliest are.
            order = np.argsort(np.diff(paths, axis=1).any(axis=2).sum(axis=1), kind="stable")
            stuck, lively = order[: _WALKERS // 4], order[-_WALKERS // 4 :]
            self.u[stuck], self.values[stuck] = self.u[lively], self.values[lively]
            seen = paths[order[_WALKERS // 4 :]].reshape(-1, size)
            root = np.linalg.cholesky(np.atleast_2d(np.cov(seen.T)) + 1e-12 * np.eye(size))
            growth = np.linalg.norm(np.linalg.solve(self.root, root), 2)
            self.root, self.shortest = root, min(self.shortest + 2, -0.9)
            if stage >= _FEWEST_STAGES and growth < 1.15 and np.diag(root).min() > 1e-5:
                break
        self._walk(1, 200)  # to forget the copying

    def _walk(self, draws: int, thinning: int) -> tuple[np.ndarray, np.ndarray]:
        guide, generator, size = self.guide, self.generator, self.u.shape[1]
        path, heights = np.empty((_WALKERS, draws, size)), np.empty((_WALKERS, draws))
        for step in range(draws * thinning):
            guide.progress.update("Sampling", step, draws * thinning)
            # Steps of many lengths suit both the narrow and wide parts.
            lengths = (
                10 ** generator.uniform(self.shortest, 0.4, (_WALKERS, 1)) * 2.4 / np.sqrt(size)
            )
            moves = lengths * generator.standard_normal(self.u.shape) @ self.root.T
            tried = self.u + moves
            values = guide.log_density(tried)
            accepted = values - self.values > -generator.standard_exponential(_WALKERS)
            self.u[accepted], self.values[accepted] = tried[accepted], values[accepted]
            path[:, step // thinning], heights[:, step // thinning] = self.u, self.values
        return path, heights

    def draws_needed(self, ess: float) -> tuple[int, int]:
        return int(ess), 8 * (2 + self.u.shape[1])

    def run(self, draws: int, thinning: int = 1) -> Chains:
        path, heights = self._walk(-(-draws * CHAINS // _WALKERS), thinning)
        x = self.guide.chart.points(path.reshape(CHAINS, -1, path.shape[2]))
        return self.guide.target.completed(x, {"lp": heights.reshape(CHAINS, -1)}, self.generator)
