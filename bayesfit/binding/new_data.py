"""The columns that a fitted model needs of data that it has not seen."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayesfit.data.convert import length_of
from bayesfit.data.table import Column, Table
from bayesfit.errors import DataError, listing, suggest
from bayesfit.language.spec import as_linear
from bayesfit.language.syntax import Index, Name, Node
from bayesfit.model.bound import Bound
from bayesfit.model.rows import DataRows
from bayesfit.model.scope import Scope
from bayesfit.model.values import Axis, Value


def faithful_column(table: Table, name: str, is_factor: bool) -> Column:
    """One column from which both the numbers and the labels that a model reads can be had."""
    if not is_factor:
        return table[name]
    labels = table.factor(name)
    try:
        plain = table[name]
    except DataError:  # words among numbers
        return labels
    return plain if plain.as_labels().levels == labels.levels else labels


def training_column(bound: Bound, name: str) -> Column:
    return faithful_column(bound.rows.tables[name], name, name in bound.spec.factors)


def inputs(
    bound: Bound, roots: Sequence[Node], through_groups: bool = False, all_new: bool = False
) -> list[str]:
    """The data's names that `roots` read anew for each row; `through_groups` adds those that
    only a new group needs. If the groups are `all_new`, their labels are not read.
    """
    training, found, seen = bound.training_scope(), [], set()
    pending = list(roots)
    while pending:
        node = pending.pop()
        if all_new and isinstance(node, Index) and _picks_effects(training, node, bound):
            pending += [node.target, *node.indices[1:]]
        elif not isinstance(node, Name):
            pending += [] if node in bound.summaries else node.children
        elif node.name not in seen:
            seen.add(node.name)
            statement = bound.written.declarations.get(node.name)
            if statement is None or (statement.random and node.name in bound.rows):
                found += [node.name] * (node.name in bound.rows)
            elif linear := as_linear(statement):
                groups = tuple(replace(group, by=()) for group in linear.formula.groups)
                formula = replace(linear.formula, groups=groups) if all_new else linear.formula
                pending += formula.expressions
            elif not (statement.random or statement.indices) or (
                through_groups and bound.values[node.name].unknowns & bound.effect_names
            ):
                pending.append(statement.right)
    return found[::-1]


def varies_by(bound: Bound, value: Value, axis: Axis | None) -> bool:
    """Whether `value` holds group effects of that axis, so that a new level can have one."""
    effects = (p for p in bound.with_role("effect", "other effect") if p.name in value.unknowns)
    return axis is not None and any(parameter.axes[:1] == (axis,) for parameter in effects)


def _picks_effects(training: Scope, node: Index, bound: Bound) -> bool:
    target = training.evaluate(node.target)
    return isinstance(node.indices[0], Name) and varies_by(bound, target, target.axis(0))


def missing_column(name: str, table: Table) -> DataError:
    remedy = f"its columns are {listing(table.names)}" if table.names else "it is empty"
    return DataError(
        f"the new data has no column `{name}`, which the model needs; "
        f"{suggest(name, table.names, remedy)}"
    )


class NewData:
    """The columns of `table` that `roots` read. `complete` are the rows with no gap in them.

    Columns that had `training_length` rows are read anew, and so are single numbers if the table
    has them. Whatever else the model uses is the training data's. The caller sets the `given`.
    With `all_new`, every row is of a group that the fit has not seen.
    """

    def __init__(
        self,
        bound: Bound,
        table: Table,
        roots: Sequence[Node],
        training_length: int,
        given: Sequence[str] = (),
        all_new: bool = False,
    ) -> None:
        self.bound, self.table, self.all_new = bound, table, all_new
        training = bound.rows
        self.by_row = {n for n, kept in training.kept.items() if len(kept) == training_length}
        for name in inputs(bound, roots, all_new=all_new):
            if name in self.by_row and name not in table and name not in given:
                raise missing_column(name, table)
        self.columns = {
            name: self._read(name)
            for name in inputs(bound, roots, through_groups=True, all_new=all_new)
            if name in table and name not in given
            if name in self.by_row or name not in training.kept
        }
        self.length = self._length()
        gaps = np.zeros(self.length, dtype=bool)
        for column in self.columns.values():
            gaps |= np.isnan(column.values).any(axis=tuple(range(1, column.values.ndim)))
        self.complete = np.flatnonzero(~gaps)

    def _read(self, name: str) -> Column:
        before, is_factor = training_column(self.bound, name), name in self.bound.spec.factors
        column = faithful_column(self.table, name, is_factor or before.kind == "label")
        if column.values.size and column.values.shape[1:] != before.values.shape[1:]:
            raise DataError(
                f"`{name}` in the new data has the shape {column.values.shape}, but the model was "
                f"fitted to {before.values.shape}; give each row the same columns"
            )
        kinds = {before.kind, column.kind}
        if kinds == {"datetime", "number"} and not np.isnan(column.values).all():
            raise DataError(f"`{name}` must hold {before.kind}s, as it did in the fit")
        return column

    def _length(self) -> int:
        lengths = {name: length_of(column) for name, column in self.columns.items()}
        distinct = {length for length in lengths.values() if length is not None}
        if len(distinct) > 1:
            sizes = ", ".join(f"`{k}` has {n:,}" for k, n in lengths.items() if n is not None)
            raise DataError(f"the new data's columns differ in length: {sizes}; make them equal")
        if distinct:
            return distinct.pop()
        if self.table.index is not None:
            return len(self.table.index)
        others = (length_of(self.table.factor(name)) for name in self.table)
        return next((length for length in others if length is not None), 1)

    @property
    def index(self) -> pd.Index:
        return pd.RangeIndex(self.length) if self.table.index is None else self.table.index

    def chunks(self, size: int) -> Iterator[np.ndarray]:
        for start in range(0, len(self.complete), size):
            yield self.complete[start : start + size]

    def rows(self, positions: np.ndarray, given: Mapping[str, Column] | None = None) -> DataRows:
        """Those at `positions`. Each of the `given` holds one value, for all of them."""
        cut = self.table.select(self.columns).take(positions, self.length)
        tables, kept = {}, {}
        for name, column in {**self.columns, **(given or {})}.items():
            tables[name] = cut
            if column.values.ndim or name in self.by_row:
                kept[name] = positions
            if not column.values.ndim and name in self.by_row:
                repeated = replace(column, values=np.full(len(positions), column.values))
                tables[name] = Table.from_columns([repeated])
        return DataRows(self.table, tables, kept)
