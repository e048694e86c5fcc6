"""The posterior: its draws, and ArviZ's summary of them."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesfit.findings import no_answer
from bayesfit.results.problem import Problem
from bayesfit.sampling.chains import Chains
from bayesfit.sampling.judging import arviz, diagnose, row_draws
from bayesfit.sampling.sample import Sample

if TYPE_CHECKING:
    from xarray import DataTree

COLUMNS = ("mean", "sd", "lower", "upper", "ess_bulk", "ess_tail", "r_hat", "mcse_mean", "median")


class Posterior:
    def __init__(self, problem: Problem, sample: Sample) -> None:
        self.problem, self.sample = problem, sample

    def __repr__(self) -> str:
        return f"posterior, by {self.sampler}\n{self.table!r}"

    @property
    def sampler(self) -> str:
        return self.sample.sampler

    @property
    def chains(self) -> Chains:
        if self.sample.chains is None:
            raise no_answer("posterior draws", self.sample.findings)
        return self.sample.chains

    @property
    def divergences(self) -> int:
        stats = {} if self.sample.chains is None else self.sample.chains.stats
        return int(np.sum(stats.get("diverging", 0)))

    @cached_property
    def _row_draws(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return row_draws(self.problem.all_rows, self.chains)

    def unwrapped_draws(self, row: str) -> np.ndarray:
        """As `draws`, but an angle's lie around its peak, even past the end of its support."""
        return self._row_draws[self.problem.all_rows.names.index(row)]

    def draws(self, row: str) -> np.ndarray:
        """One row's draws, by chain and draw."""
        draws, rows = self.unwrapped_draws(row), self.problem.all_rows
        return draws - rows.circle[rows.names.index(row)].excess(draws)

    def centres(self, names: Sequence[str]) -> pd.DataFrame:
        """The part of the table that needs no diagnostics, for those rows."""
        index = pd.Index(names, dtype="str")
        table = pd.DataFrame(np.nan, index=index, columns=[*COLUMNS[:4], "median"])
        if self.sample.chains is None or not len(names):
            return table
        rows, level = self.problem.all_rows, self.problem.level
        places = pd.Index(rows.names, dtype="str").get_indexer(index)
        pooled = self._row_draws[places].reshape(len(places), -1)
        with np.errstate(all="ignore"):
            mean, sd = self._exact_moments(places) or (
                pooled.mean(axis=1),
                pooled.std(axis=1, ddof=1),
            )
            lower, upper, median = np.quantile(
                pooled, [(1 - level) / 2, (1 + level) / 2, 0.5], axis=1
            )
        excess = rows.circle[places].excess(mean)
        table[:] = np.column_stack(
            [mean - excess, sd, lower - excess, upper - excess, median - excess]
        )
        heavy = [n for f in self.sample.findings if f.code == "heavy_tails" for n in f.parameters]
        table.loc[index.isin(heavy), ["mean", "sd"]] = np.nan
        return table

    def parameters(self, count: int | None = None) -> dict[str, np.ndarray]:
        """The PyMC model's free variables at `count` evenly spaced draws, or at all of them."""
        x, choice, z = self.chains.flat()
        kept = np.linspace(0, len(x) - 1, min(count or len(x), len(x))).astype(int)
        return self.problem.density.parameters(x[kept], choice[kept], z[kept])

    def summary(self, count: int | None = None) -> pd.DataFrame:
        """The table's first `count` rows, which spares the work for thousands of effects."""
        names = self.problem.all_rows.names[:count]
        table = self.centres(names).reindex(columns=list(COLUMNS))
        if self.sample.chains is None or not names:
            return table
        draws = self._row_draws[:count]
        assert self.sample.ess is not None
        assert self.sample.r_hat is not None
        ess, r_hat = self.sample.ess[:count].copy(), self.sample.r_hat[:count].copy()
        pooled = draws.reshape(len(draws), -1)
        with np.errstate(all="ignore"):
            finite = np.isfinite(pooled).all(axis=1)
            ess[late], r_hat[late] = diagnose(draws[late := np.isnan(ess) & finite])
            tails, errors = ess.copy(), np.where(finite, 0.0, np.nan)
            if (varying := finite & (np.ptp(pooled, axis=1) > 0)).any():
                tails[varying] = arviz().ess(draws[varying], method="tail", prob=0.05)
                errors[varying] = arviz().mcse(draws[varying])
        errors[table["mean"].isna()] = np.nan
        table[list(COLUMNS[4:8])] = np.column_stack([ess, tails, r_hat, errors])
        return table

    @cached_property
    def _table(self) -> pd.DataFrame:
        return self.summary()

    @property
    def table(self) -> pd.DataFrame:
        """ArviZ's summary of every row, unrounded, with an equal-tailed interval."""
        return self._table.copy()

    @cached_property
    def _combinations(self) -> tuple[np.ndarray, np.ndarray]:
        """Each combination of the discrete parameters: its probability, and the rows' values."""
        shares = self.chains.stats.get("choice_shares", np.ones((1, 1, 1))).sum(axis=(0, 1))
        every = np.arange(len(shares))
        with np.errstate(all="ignore"):
            values = self.problem.all_rows(np.tile(self.chains.x[0, 0], (len(every), 1)), every)
        return shares / shares.sum(), values

    def _exact_moments(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        if self.problem.density.size or self.problem.density.effects:
            return None
        shares, values = self._combinations
        mean = shares @ values
        return mean[places], np.sqrt(shares @ (values - mean) ** 2)[places]

    @cached_property
    def probabilities(self) -> dict[str, pd.Series]:
        """For each discrete parameter, the probability of each candidate."""
        rows, found = self.problem.all_rows, {}
        for quantity in rows.quantities:
            for row in quantity.rows if quantity.kind == "choice" else ():
                shares, values = self._combinations
                own = values[:, rows.names.index(row)]
                totals = [shares[own == candidate].sum() for candidate in quantity.candidates]
                found[row] = pd.Series(
                    totals, index=pd.Index(quantity.candidates, name=row), name="probability"
                )
        return found

    @cached_property
    def idata(self) -> "DataTree":
        """The draws as ArviZ's `DataTree`. A `/` in a name is written as a division slash."""
        from bayesfit.results.inference_data import inference_data

        return inference_data(self.problem, self.chains, self.sampler)
