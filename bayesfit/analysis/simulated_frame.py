"""Simulated responses and their predictors as a frame that can be fitted."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesfit.analysis import lines
from bayesfit.analysis.unobserved import event_of
from bayesfit.binding.declaration import Declaration
from bayesfit.binding.new_data import training_column
from bayesfit.data.column import DAY, EPOCH
from bayesfit.data.table import Column
from bayesfit.errors import DataError, listing
from bayesfit.language.regression import Regression
from bayesfit.language.syntax import Call, Name, Node
from bayesfit.model.bound import Bound, Observed
from bayesfit.model.values import Known

# Responses such as `log(y)`, and how to get the column back.
_UNDONE: dict[str, Any] = {
    "log": np.exp,
    "log1p": np.expm1,
    "log10": lambda x: 10**x,
    "log2": np.exp2,
}


def as_columns(
    model: Declaration, bound: Bound, line: Observed, drawn: np.ndarray
) -> dict[str, Any]:
    """The columns that would give `drawn` as the line's values."""
    statement = lines.statement_of(bound, line)
    definition = bound.spec.declarations[line.name]
    node = statement.target if definition.random else definition.right
    if line.law.core.distribution.discrete:
        drawn = drawn.astype(np.int64)
    found = dict(_undo(node, drawn, line))
    if isinstance(event := event_of(statement), Name):
        found[event.name] = np.ones(len(drawn), dtype=np.int64)
    formula = model.notation
    if isinstance(formula, Regression) and formula.form == "cbind":
        trials = line.law.arguments["n"]
        assert isinstance(trials, Known)
        if isinstance(formula.second, Name):
            found[formula.second.name] = np.resize(trials.array, len(drawn)).astype(int) - drawn
    return found


def _undo(node: Node, drawn: np.ndarray, line: Observed) -> Iterator[tuple[str, Any]]:
    match node:
        case Name(name=name) | Call(function="ordered", arguments=(Name(name=name), _)):
            ordered = line.law.core.distribution.ordinal
            labels = list(lines.class_labels(line) or line.labels)
            yield name, pd.Categorical.from_codes(drawn, labels, ordered) if line.labels else drawn
        case Call(function="columns", arguments=parts):
            for position, part in enumerate(parts):
                yield from _undo(part, drawn[:, position], line)
        case Call(function=function, arguments=(inner,)) if function in _UNDONE:
            yield from _undo(inner, _UNDONE[function](drawn), line)
        case _:
            raise node.span.error(
                "simulate cannot turn draws of this back into a column",
                "compute it as a column of the data, and name that",
            )


def _cells(column: Column) -> Any:
    if column.kind == "label":
        return pd.Categorical.from_codes(column.values.astype(int), column.levels, column.ordered)
    if column.kind == "datetime":
        return (
            EPOCH + pd.to_timedelta(column.values * (DAY / np.timedelta64(1, "s")), "s").to_numpy()
        )
    return column.values.astype(bool) if column.kind == "boolean" else column.values


def simulated_frame(bound: Bound, responses: dict[str, Any], count: int) -> pd.DataFrame:
    rows, length = bound.rows, len(bound.observed[0].data)
    every = np.tile(np.arange(length), count)
    uneven = [line.name for line in bound.observed if len(line.data) != length]
    uneven += [n for n, kept in rows.kept.items() if len(kept) != length and n not in responses]
    if uneven:
        raise DataError(
            f"simulate: {listing(uneven)} and `{bound.observed[0].name}` differ in length, so they "
            "make no data frame; simulate each line as a model of its own"
        )
    columns: dict[str, Any] = {}
    if count > 1:
        name = "draw"
        while name in rows:
            name += "_"
        columns[name] = np.repeat(np.arange(count), length)
    for name in rows.tables:
        if name not in responses:
            column = training_column(bound, name)
            cells = column.values if column.values.ndim else np.full(length, column.values)
            columns[name] = _cells(replace(column, values=cells[every]))
    columns |= responses
    return pd.DataFrame({k: list(v) if v.ndim > 1 else v for k, v in columns.items()})
