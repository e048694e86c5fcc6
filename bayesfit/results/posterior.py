"""The posterior: its draws, and ArviZ's summary of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesfit.density.log_density import Values
from bayesfit.findings import no_answer
from bayesfit.model.bound import Bound
from bayesfit.model.recovery import held_parameters
from bayesfit.results.problem import Problem
from bayesfit.sampling.chains import Chains
from bayesfit.sampling.judging import arviz, diagnose, row_draws
from bayesfit.sampling.sample import Sample

if TYPE_CHECKING:
    from xarray import DataTree

COLUMNS = ("mean", "sd", "lower", "upper", "ess_bulk", "ess_tail", "r_hat", "mcse_mean", "median")
_TAIL = 0.05  # the quantiles, from each end, whose ESS is the tail's (Vehtari et al. 2021)


@dataclass(frozen=True, eq=False)
class SavedDraws:
    """`rows` has the axes row, chain and draw. `held` are any of the PyMC model's free variables
    that the rows do not determine to all their digits.
    """

    rows: np.ndarray
    stats: dict[str, np.ndarray]
    table: pd.DataFrame
    held: Values


class Posterior:
    """Its draws are those of `sample.chains` or, after loading, the `saved` ones."""

    def __init__(self, problem: Problem, sample: Sample, saved: SavedDraws | None = None) -> None:
        self.problem, self.sample, self._saved = problem, sample, saved

    def __repr__(self) -> str:
        return f"posterior, by {self.sampler}\n{self.table!r}"

    @property
    def sampler(self) -> str:
        return self.sample.sampler

    @property
    def exists(self) -> bool:
        return self._saved is not None or self.sample.chains is not None

    @property
    def _chains(self) -> Chains:
        if self.sample.chains is None:
            raise no_answer("posterior draws", self.sample.findings)
        return self.sample.chains

    @property
    def stats(self) -> dict[str, np.ndarray]:
        return (self._saved or self._chains).stats

    @property
    def shape(self) -> tuple[int, int]:
        """The number of chains, and of draws in each."""
        chains, draws = self._saved.rows.shape[1:] if self._saved else self._chains.choice.shape
        return chains, draws

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def divergences(self) -> int:
        return int(np.sum(self.stats.get("diverging", 0))) if self.exists else 0

    @cached_property
    def _row_draws(self) -> np.ndarray:
        if self._saved:
            return self._saved.rows
        with np.errstate(all="ignore"):
            return row_draws(self.problem.all_rows, self._chains)

    @property
    def first_draw(self) -> np.ndarray:
        return self._row_draws[:, 0, 0]

    def quantities(self, kept: Any = slice(None), wrapped: bool = True) -> Values:
        """Each one's draws in its own shape, with one axis for all the chains."""
        found, start = {}, 0
        for quantity in self.problem.all_listed.quantities:
            own = self._row_draws[start : (start := start + len(quantity.rows))]
            own = own.reshape(len(own), -1)[:, kept].T
            values = np.zeros((len(own), quantity.value.size))
            values[:, quantity.positions] = own
            values = values.reshape(len(own), *quantity.value.shape)
            if quantity.symmetric:
                values += np.triu(values, 1).mT
            if quantity.circle and wrapped:
                values -= quantity.circle.excess(values)
            found[quantity.name] = values
        return found

    def unwrapped_draws(self, row: str) -> np.ndarray:
        """As `draws`, but an angle's lie around its peak, even past the end of its support."""
        return self._row_draws[self.problem.all_listed.names.index(row)]

    def draws(self, row: str) -> np.ndarray:
        """One row's draws, by chain and draw."""
        draws, rows = self.unwrapped_draws(row), self.problem.all_listed
        return draws - rows.circle[rows.names.index(row)].excess(draws)

    def centres(self, names: Sequence[str]) -> pd.DataFrame:
        """The part of the table that needs no diagnostics, for those rows."""
        index = pd.Index(names, dtype="str")
        table = pd.DataFrame(np.nan, index=index, columns=[*COLUMNS[:4], "median"])
        if not self.exists or not len(names):
            return table
        if self._saved and "median" in self._saved.table:
            return self._saved.table.loc[index, table.columns]
        rows, level = self.problem.all_listed, self.problem.level
        places = rows.index.get_indexer(index)
        pooled = self._row_draws[places].reshape(len(places), -1)
        with np.errstate(all="ignore"):
            mean, sd = self._exact_moments(places) or (pooled.mean(1), pooled.std(1, ddof=1))
            quantiles = np.quantile(pooled, [(1 - level) / 2, (1 + level) / 2, 0.5], axis=1)
        excess = rows.circle[places].excess(mean)
        table[:] = np.column_stack([mean - excess, sd, *(quantiles - excess)])
        heavy = [n for f in self.sample.findings if f.code == "heavy_tails" for n in f.parameters]
        table.loc[index.isin(heavy), ["mean", "sd"]] = np.nan
        return table

    def parameters(self, count: int | None = None) -> Values:
        """The PyMC model's free variables at `count` evenly spaced draws, or at all of them."""
        kept = slice(None) if count is None else (np.arange(count) * self.size) // count
        if not self._saved:
            x, choice, z = (part[kept] for part in self._chains.flat())
            found = self.problem.density.parameters(x, choice, z)
            for p in self.problem.density.prior.parameters:
                found[p.name] = np.broadcast_to(found[p.name], (len(x), *p.shape))
            return found
        if not isinstance(model := self.problem.model, Bound):
            values = self.quantities(kept)
            return {each.term.name: values[each.term.name] for each in model.variables}
        with np.errstate(all="ignore"):
            found = held_parameters(model, self.quantities(kept, wrapped=False))
        return found | {name: values[kept] for name, values in self._saved.held.items()}

    def summary(self, count: int | None = None) -> pd.DataFrame:
        """The table's first `count` rows, which spares the work for thousands of effects."""
        names = self.problem.all_listed.names[:count]
        if self._saved:
            table = self._saved.table.iloc[:count]
            return table.assign(median=self.centres(names)["median"])
        table = self.centres(names).reindex(columns=list(COLUMNS))
        if not self.exists or not names:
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
                tails[varying] = arviz().ess(draws[varying], method="tail", prob=_TAIL)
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

    @property
    def shares(self) -> np.ndarray:
        """The probability of each combination of the discrete parameters."""
        shares = self.stats.get("choice_shares", np.ones((1, 1, 1))).sum(axis=(0, 1))
        return shares / shares.sum()

    def _exact_moments(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        if self.problem.outline.is_continuous:
            return None
        shares = self.shares
        values = self.problem.all_rows(np.zeros((len(shares), 0)), np.arange(len(shares)))
        mean = shares @ values
        return mean[places], np.sqrt(shares @ (values - mean) ** 2)[places]

    @cached_property
    def probabilities(self) -> dict[str, pd.Series]:
        """For each discrete parameter, the probability of each candidate."""
        found = {}
        for row, candidates, values in self.problem.outline.choices():
            totals = [self.shares[values == candidate].sum() for candidate in candidates]
            found[row] = pd.Series(totals, pd.Index(candidates, name=row), name="probability")
        return found

    @cached_property
    def idata(self) -> "DataTree":
        """The draws as ArviZ's `DataTree`. A `/` in a name is written as a division slash."""
        return self.tree(slice(None), with_free=True)

    def tree(self, draws: Any, with_free: bool = False) -> "DataTree":
        """Of those `draws` in each chain; `with_free` adds what PyMC needs for a spec's model."""
        from bayesfit.results.inference_data import inference_data

        kept = np.arange(self.size).reshape(self.shape)[:, draws]
        stats = {k: v[:, draws] for k, v in self.stats.items() if v.shape == self.shape}
        free = None
        if with_free and isinstance(self.problem.source, Bound):
            free = {name: v[kept.ravel()] for name, v in self.free_variables().items()}
        values = self.quantities(kept.ravel())
        return inference_data(self.problem, values, free, stats, kept.shape, self.sampler)

    def free_variables(self) -> Values:
        """As `to_pymc` declares them, with any angles turned back."""
        angles = [q.name for q in self.problem.all_listed.quantities if q.circle]
        values = self.quantities() if angles else {}
        return self.parameters() | {name: values[name] for name in angles}
