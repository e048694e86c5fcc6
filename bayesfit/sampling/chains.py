"""What every sampler gives, and how the draws are judged."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

CHAINS = 4
MOST_R_HAT = 1.01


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


def arviz() -> Any:
    from arviz_stats.base import array_stats

    return array_stats


def diagnose(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bulk ESS and R-hat of each row (first axis). A constant has all its draws and 1."""
    varying = np.ptp(draws, axis=(1, 2)) > 0
    ess, r_hat = np.full(len(draws), float(draws[:1].size)), np.ones(len(draws))
    if varying.any():
        ess[varying] = arviz().ess(draws[varying], method="bulk")
        r_hat[varying] = arviz().rhat(draws[varying])
    return ess, np.where(np.isnan(r_hat), 1.0, r_hat)
