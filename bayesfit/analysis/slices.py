"""New data in which one predictor varies, and the others are held at typical values."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesfit.analysis.lines import class_labels, uncensored
from bayesfit.analysis.predict import predict
from bayesfit.binding.new_data import training_column
from bayesfit.data.table import Column, Table
from bayesfit.language.distributions import BINARY
from bayesfit.model.bound import Observed
from bayesfit.model.laws import fixed_support
from bayesfit.model.values import Known
from bayesfit.results.result import Result

_POINTS = 80  # along a curve, enough for it to look smooth
_FEW_VALUES = 12  # whole numbers in a narrower range may be indices, with nothing between


@dataclass(frozen=True, eq=False)
class Slices:
    fit: Result
    line: Observed

    @cached_property
    def _columns(self) -> dict[str, Column]:
        """Those that the distribution reads, with one cell for each row."""
        bound, law = self.fit.problem.bound, uncensored(self.line.law)
        used = dict.fromkeys(name for value in law.values for name in value.columns)
        return {
            name: training_column(bound, name)
            for name in used
            if len(bound.rows.kept.get(name, ())) == len(self.line.data)
            and name not in self.line.value.columns
        }

    @cached_property
    def _trials(self) -> Known | None:
        """The number of trials, where it differs by row and a prediction can be for one."""
        law = self.line.law.core
        trials = law.arguments.get("n") if law.distribution.support.upper == "n" else None
        if not isinstance(trials, Known) or not trials.rows:
            return None
        own = [self._columns[name].values for name in trials.columns if name in self._columns]
        is_column = len(trials.columns) == len(own) == 1 and np.array_equal(own[0], trials.array)
        return trials if is_column or len(own) < len(trials.columns) else None

    @cached_property
    def predictors(self) -> dict[str, Column]:
        """Numbers come first, and a column that is used as a factor is given as labels."""
        factors = self.fit.problem.bound.spec.factors
        counting = self._trials.columns if self._trials else ()
        found = [
            column.as_labels() if name in factors or column.kind == "boolean" else column
            for name, column in self._columns.items()
            if column.values.ndim == 1 and name not in counting
        ]
        return {c.name: c for c in sorted(found, key=lambda column: column.kind == "label")}

    @property
    def inputs(self) -> list[str]:
        """The predictors, and any matrices."""
        return [*self.predictors, *(n for n, c in self._columns.items() if c.values.ndim > 1)]

    @cached_property
    def groups(self) -> set[str]:
        """The columns whose levels have group effects."""
        axes = [q.value.axis(0) for q in self.fit.problem.effect_rows.quantities]
        return {name for axis in axes if axis for name in (axis.name, *axis.name.split(":"))}

    @property
    def is_share(self) -> bool:
        is_binary = self.line.law.distribution.support is BINARY
        return bool(self._trials or class_labels(self.line) or is_binary)

    @property
    def responses(self) -> np.ndarray:
        """By row and part, on the scale of `predict`: a part is a class, or a column."""
        data = self.line.data.reshape(len(self.line.data), -1)
        if classes := class_labels(self.line):
            return (data == np.arange(len(classes))).astype(float)
        return data / self._trials.array[:, None] if self._trials else data

    def grid(self, name: str, rows: np.ndarray) -> np.ndarray:
        column = self.predictors[name]
        values = np.unique(column.values[rows])
        may_be_index = (values % 1 == 0).all() and np.ptp(values) < _FEW_VALUES
        if column.kind == "label" or may_be_index:
            return values
        return np.linspace(values[0], values[-1], _POINTS)

    def is_for_typical_group(self, varying: Collection[str]) -> bool:
        """Not if the groups themselves are along the axis, or have the panels."""
        axes = (q.value.axis(0) for q in self.fit.problem.effect_rows.quantities)
        return bool(self.groups) and not any(axis and axis.name in varying for axis in axes)

    def predict(self, method: str, name: str, rows: np.ndarray, typical: bool) -> np.ndarray:
        """Mean, lower and upper, by point of `grid` and part, with the rest typical of `rows`."""
        grid = self.grid(name, rows)
        held = {other: self._typical(other, rows, len(grid)) for other in self._columns}
        column = self._columns[name]
        is_recoded = self.predictors[name].kind != column.kind
        values = np.unique(column.values)[grid.astype(int)] if is_recoded else grid
        held[name] = replace(column, values=values)
        return self._predicted(held, len(grid), method, "typical" if typical else None)

    def fitted(self, method: str, rows: np.ndarray) -> np.ndarray:
        """The mean of each of those rows as it is, by row and part."""
        own = {name: replace(c, values=c.values[rows]) for name, c in self._columns.items()}
        return self._predicted(own, len(rows), method, None)[..., 0]

    def _predicted(
        self, columns: dict[str, Column], count: int, method: str, groups: str | None
    ) -> np.ndarray:
        if self._trials and len(self._trials.columns) == 1:
            columns |= {n: Column(n, np.ones(count)) for n in self._trials.columns if n in columns}
        table = Table.from_columns(columns.values())
        frame = predict(self.fit, table, method, response=self.line.name, groups=groups)
        return frame.to_numpy(float).reshape(count, -1, 3)

    def partial_residuals(
        self, observed: np.ndarray, fitted: np.ndarray, curve: np.ndarray
    ) -> np.ndarray:
        """Values that lie about `curve` as `observed` do about `fitted`. They
        keep their difference, ratio or odds ratio, whichever keeps them in their range.
        """
        lower, upper = (end.min() for end in fixed_support(uncensored(self.line.law)))
        with np.errstate(all="ignore"):
            if self.is_share or (lower, upper) == (0, 1):
                odds = curve * (1 - fitted) / (fitted * (1 - curve))
                found = observed * odds / (observed * odds + 1 - observed)
            else:
                found = observed * curve / fitted if lower >= 0 else observed + curve - fitted
        return np.where(np.isfinite(found), found, observed)

    def typical_level(self, name: str, rows: np.ndarray) -> str:
        return self._typical(name, rows, 1).as_labels().without_unseen_levels().levels[0]

    def _typical(self, name: str, rows: np.ndarray, count: int) -> Column:
        column = self._columns[name]
        values = column.values[rows]
        if self.predictors.get(name, column).kind == "label":
            seen, counts = np.unique(values, return_counts=True)
            typical = seen[counts.argmax()]
        else:
            typical = np.quantile(values, 0.5, axis=0, method="lower")
        return replace(column, values=np.broadcast_to(typical, (count, *values.shape[1:])))
