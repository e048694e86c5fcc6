"""What every sampler gives."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

CHAINS = 4  # the fewest that Vehtari et al. (2021) advise for R-hat


@dataclass(frozen=True, eq=False)
class Chains:
    """Arrays whose first two axes are chain and draw. `stats` go to ArviZ's `sample_stats`."""

    x: np.ndarray
    z: np.ndarray
    choice: np.ndarray
    stats: dict[str, np.ndarray]

    @property
    def length(self) -> int:
        return self.x.shape[1]

    def flat(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`x`, `choice` and `z`, with one axis of draws."""
        count = self.choice.size
        return self.x.reshape(count, -1), self.choice.ravel(), self.z.reshape(count, -1)

    def followed_by(self, more: "Chains") -> "Chains":
        stats = {name: np.hstack([values, more.stats[name]]) for name, values in self.stats.items()}
        pairs = ((self.x, more.x), (self.z, more.z), (self.choice, more.choice))
        x, z, choice = (np.concatenate(pair, axis=1) for pair in pairs)
        return Chains(x, z, choice, stats)


class Sampler(Protocol):
    name: str

    def draws_needed(self, ess: float) -> tuple[int, int]:
        """A guess at the draws for each chain, and the thinning, that will reach `ess`."""
        ...

    def run(self, draws: int, thinning: int = 1) -> Chains:
        """That many more draws in each chain."""
        ...
