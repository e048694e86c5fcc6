"""How the draws are judged: by ArviZ's bulk ESS and R-hat (Vehtari et al. 2021)."""

from typing import Any

import numpy as np

from bayesfit.density.estimands import Estimands
from bayesfit.sampling.chains import Chains

MOST_R_HAT = 1.01  # as they advise
_FIRST_JUDGED, _MOST_JUDGED = 40, 400  # rows; ranking thousands costs more than drawing them
_MARGIN = 1.2  # on the ESS, for rows that are never judged, and so that one extension is enough
_PRIORITY = 0.2  # added to a parameter's autocorrelation, so that it is judged before the effects
# The worst row was partly just unlucky, so its shortfall is damped; and growth is kept worthwhile.
_DAMPING, _GROWTHS = 0.7, (1.3, 4)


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


def row_draws(rows: Estimands, chains: Chains) -> np.ndarray:
    """With the axes row, chain and draw."""
    return np.ascontiguousarray(rows(*chains.flat()).T).reshape(-1, *chains.choice.shape)


def _autocorrelation(draws: np.ndarray) -> np.ndarray:
    """Each row's correlation from draw to draw, or that of its distance from the mean if higher."""
    offsets, found = draws.copy(), []
    for _ in range(2):
        offsets -= offsets.mean(axis=(1, 2), keepdims=True)
        lagged = np.einsum("rcd,rcd->r", offsets[..., 1:], offsets[..., :-1])
        found.append(np.nan_to_num(lagged / np.einsum("rcd,rcd->r", offsets, offsets)))
        np.abs(offsets, out=offsets)
    return np.maximum(*found)


class Diagnostics:
    """Chains with their diagnostics, which are NaN for the rows that were not judged.

    The rows that look worst come first, and if one of them fails, the rest can wait.
    """

    def __init__(self, rows: Estimands, chains: Chains, wanted: int) -> None:
        self.chains, self.draws = chains, row_draws(rows, chains)
        self.divergences = int(chains.stats.get("diverging", np.zeros(1)).sum())
        count = len(self.draws)
        self.ess, self.r_hat = np.full((2, count), np.nan)
        self.wanted = wanted * (_MARGIN if count > _MOST_JUDGED else 1)
        self._waiting = np.flatnonzero(np.isfinite(self.draws).all(axis=(1, 2)))
        if count > _FIRST_JUDGED:
            autocorrelation = _autocorrelation(self.draws) + (rows.kinds != "effect") * _PRIORITY
            worst_first = np.argsort(-autocorrelation[self._waiting])
            self._waiting = self._waiting[worst_first[:_MOST_JUDGED]]
        self._judge(_FIRST_JUDGED)
        if not self.failing.any():
            self.judge_the_rest()

    def _judge(self, count: int) -> None:
        now, self._waiting = self._waiting[:count], self._waiting[count:]
        self.ess[now], self.r_hat[now] = diagnose(self.draws[now])

    def judge_the_rest(self) -> None:
        self._judge(len(self._waiting))

    @property
    def failing(self) -> np.ndarray:
        return (self.ess < self.wanted) | (self.r_hat > MOST_R_HAT)

    @property
    def growth(self) -> float:
        """How many times as long the chains should be."""
        by_r_hat = (np.nanmax(self.r_hat) - 1) / (MOST_R_HAT - 1)
        shortfall = max(self.wanted / np.nanmin(self.ess), by_r_hat)
        return float(np.clip(_MARGIN * shortfall**_DAMPING, *_GROWTHS))
