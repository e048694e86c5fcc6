"""Binds a fitted model's lines to rows that it has not seen."""

from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from bayesfit.binding.binder import Binder
from bayesfit.binding.design import build_design
from bayesfit.binding.expressions import Scope
from bayesfit.binding.groups import group_terms, grouping
from bayesfit.binding.linear import fixed_design, fixed_terms
from bayesfit.binding.parameters import Axes
from bayesfit.binding.rows import DataRows
from bayesfit.binding.uses import factor_names
from bayesfit.data.convert import length_of
from bayesfit.data.table import Column, Table
from bayesfit.errors import DataError, listing, suggest
from bayesfit.language.formula import GroupTerm
from bayesfit.language.spec import as_linear
from bayesfit.language.syntax import Index, Name, Node, Statement
from bayesfit.model.bound import Bound, Parameter
from bayesfit.model.values import (
    Apply,
    Axis,
    Known,
    Shape,
    Unknown,
    Value,
    apply,
    known,
    take,
    walk,
)

_NOBODY = ("",)  # no group has an empty label


def binder_of(bound: Bound) -> Binder:
    assert isinstance(bound.scope, Binder)
    return bound.scope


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


def inputs(
    bound: Bound, roots: Sequence[Node], through_groups: bool = False, all_new: bool = False
) -> list[str]:
    """The data's names that `roots` read anew for each row; `through_groups` adds those that
    only a new group needs. If the groups are `all_new`, their labels are not read.
    """
    training, found, seen = binder_of(bound), [], set()
    pending = list(roots)
    while pending:
        node = pending.pop()
        if all_new and isinstance(node, Index) and _picks_effects(training, node, bound):
            pending += [node.target, *node.indices[1:]]
        elif not isinstance(node, Name):
            pending += [] if node in training.learned else node.children
        elif node.name not in seen:
            seen.add(node.name)
            statement = training.spec.declarations.get(node.name)
            if statement is None or (statement.random and node.name in training.responses):
                found += [node.name] * (node.name in training.rows)
            elif linear := as_linear(statement):
                groups = tuple(replace(group, by=()) for group in linear.formula.groups)
                formula = replace(linear.formula, groups=groups) if all_new else linear.formula
                pending += formula.expressions
            elif not (statement.random or statement.indices) or (
                through_groups and training.values[node.name].unknowns & bound.effect_names
            ):
                pending.append(statement.right)
    return found[::-1]


def _varies_by(bound: Bound, value: Value, axis: Axis | None) -> bool:
    """Whether `value` holds group effects of that axis, so that a new level can have one."""
    effects = (p for p in bound.with_role("effect", "other effect") if p.name in value.unknowns)
    return axis is not None and any(parameter.axes[:1] == (axis,) for parameter in effects)


def _picks_effects(training: Binder, node: Index, bound: Bound) -> bool:
    target = training.evaluate(node.target)
    return isinstance(node.indices[0], Name) and _varies_by(bound, target, target.axis(0))


def _missing_column(name: str, table: Table) -> DataError:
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
                raise _missing_column(name, table)
        factors = factor_names(bound.spec)
        self.columns = {
            name: self._read(name, name in factors)
            for name in inputs(bound, roots, through_groups=True, all_new=all_new)
            if name in table and name not in given
            if name in self.by_row or name not in training.kept
        }
        self.length = self._length()
        gaps = np.zeros(self.length, dtype=bool)
        for column in self.columns.values():
            gaps |= np.isnan(column.values).any(axis=tuple(range(1, column.values.ndim)))
        self.complete = np.flatnonzero(~gaps)

    def _read(self, name: str, is_factor: bool) -> Column:
        before = faithful_column(self.bound.rows.tables[name], name, is_factor)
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

    def binder(
        self, positions: np.ndarray, given: Mapping[str, Column] | None = None
    ) -> "NewBinder":
        """For those rows. Each of the `given` holds one value, for all of them."""
        count = len(positions)
        cut = self.table.select(self.columns).take(positions, self.length)
        tables, kept = {}, {}
        for name, column in {**self.columns, **(given or {})}.items():
            tables[name] = cut
            if column.values.ndim or name in self.by_row:
                kept[name] = positions
            if not column.values.ndim and name in self.by_row:
                repeated = replace(column, values=np.full(count, column.values))
                tables[name] = Table.from_columns([repeated])
        return NewBinder(self, DataRows(self.table, tables, kept, {}, None, ()), count)


@dataclass(frozen=True, eq=False)
class Newcomer:
    """A group effect with one entry for each row, which counts only where the row's group is new.

    `codes` are positions in `labels`. `key` is the same whatever the rows, and seeds the draws.
    """

    parameter: Parameter
    key: str
    labels: tuple[str, ...]
    codes: np.ndarray


@dataclass(frozen=True)
class _Positions(Node):
    """An index that is already worked out."""

    value: Known = field(compare=False)


def _positions_among(known_labels: Sequence[str], labels: Sequence[str]) -> np.ndarray:
    return pd.Index(known_labels, dtype=object).get_indexer(pd.Index(labels, dtype=object))


def _substituted(value: Value, replacements: Mapping[str, Value]) -> Value:
    done: dict[Value, Value] = {}
    for part in walk([value]):
        if isinstance(part, Apply) and not part.unknowns.isdisjoint(replacements):
            done[part] = apply(part.operation, *(done[operand] for operand in part.operands))
        else:
            done[part] = replacements.get(part.name, part) if isinstance(part, Unknown) else part
    return done[value]


class NewBinder(Binder):
    """Parameters, and whatever else has no rows, keep the values that the fit gave them."""

    def __init__(self, data: NewData, rows: DataRows, length: int) -> None:
        self.fitted = binder_of(data.bound)
        super().__init__(self.fitted.spec, rows, training=self.fitted)
        self.new, self.length = data, length
        self.parameters = copy(self.fitted.parameters)
        self.parameters.found = dict(self.parameters.found)
        self.newcomers: dict[str, Newcomer] = {}
        self._new_groups: dict[tuple[str, str], _NewGroups] = {}

    def read(self, node: Name, allow_infinite: bool = False) -> Value:
        if node.name in self.new.by_row and node.name not in self.rows:
            raise _missing_column(node.name, self.rows.source)
        return super().read(node, allow_infinite)

    def declare(self, statement: Statement) -> Value:
        if statement.random or statement.indices:
            return self.fitted.values[statement.name]
        return super().declare(statement)

    def linear(self, statement: Statement) -> Value:
        name, linear = statement.name, as_linear(statement)
        assert linear is not None
        design = fixed_design(self, linear, self.length, statement)
        recentring, parts = self.learned[name, "parts"]
        terms: list[Value] = [self.data(node) for node in linear.formula.offsets]
        terms += fixed_terms(recentring.applied(self, design), parts)
        for group in linear.formula.groups:
            terms += self._group(statement, group)
        total = apply("+", known(0.0), *terms)
        return total if total.rows else apply("+", total, known(np.zeros(self.length), rows=True))

    def _group(self, statement: Statement, group: GroupTerm) -> list[Value]:
        axis, basis, effects = self.learned[statement.name, group]
        own, codes = (
            (Axis(axis.name, _NOBODY), known(np.zeros(self.length), rows=True))
            if self.new.all_new
            else grouping(self, group, self.length)
        )
        design = basis.applied(
            self, build_design(self, group.terms, self.length, statement.right.span)
        )
        own_codes = codes.array.astype(int)
        places = _positions_among(axis.labels, own.labels)[own_codes]
        seen = replace(codes, array=np.maximum(places, 0.0))
        if (places >= 0).all():
            return group_terms(design, effects, seen)
        by_row = {}
        for leaf in walk(effects):
            if isinstance(leaf, Unknown) and leaf.name in self.new.bound.effect_names:
                parameter = self.parameters.found[leaf.name]
                fresh = self.parameters.fresh(leaf.name)
                drawn = self.parameters.add(fresh, (self.length,), parameter.law, role="effect")
                self.note_newcomers(leaf.name, own.labels, own_codes)
                is_new = known(places < 0, rows=True)
                by_row[leaf.name] = apply("where", is_new, drawn, take(leaf, seen))
        effects = [_substituted(effect, by_row) for effect in effects]
        return group_terms(design, effects, known(np.arange(self.length), rows=True))

    def note_newcomers(self, owner: str, labels: tuple[str, ...], codes: np.ndarray) -> None:
        """Records the parameters that were just added, for new groups of `owner`."""
        noted = self.fitted.parameters.found.keys() | self.newcomers.keys()
        added = [p for name, p in self.parameters.found.items() if name not in noted]
        for position, parameter in enumerate(added):
            key = f"{owner} {position}"
            self.newcomers[parameter.name] = Newcomer(parameter, key, labels, codes)

    def groups_in(self, column: Name) -> Column:
        if self.new.all_new:
            return Column(column.name, np.zeros(self.length), "label", _NOBODY)
        return self.factor(column)

    def _positions(self, node: Node, axis: Axis | None, length: int) -> Value:
        if isinstance(node, _Positions):
            return node.value
        return super()._positions(node, axis, length)

    def pick(self, node: Index, positions: np.ndarray) -> Value:
        """`node`, with `positions` for its first index."""
        first = _Positions(node.indices[0].span, known(positions, rows=True))
        return Scope._index(self, replace(node, indices=(first, *node.indices[1:])))

    def _index(self, node: Index) -> Value:
        if node in self.learned:
            return self.fitted.evaluate(node)
        target, first = self.evaluate(node.target), node.indices[0]
        axis = target.axis(0)
        if not (axis and isinstance(first, Name) and _varies_by(self.new.bound, target, axis)):
            return super()._index(node)
        column = self.groups_in(first)
        places = _positions_among(axis.labels, column.levels)[column.values.astype(int)]
        seen = self.pick(node, np.maximum(places, 0))
        if (places >= 0).all():
            return seen
        if (key := (axis.name, first.name)) not in self._new_groups:
            self._new_groups[key] = _NewGroups(self, axis, first)
        drawn = self._new_groups[key].pick(node, np.arange(self.length))
        is_new = (places < 0).reshape(-1, *[1] * (seen.ndim - 1))
        return apply("where", known(is_new, rows=True), drawn, seen)


class _NewGroups(NewBinder):
    """Declares again whatever runs along one axis, as if each row were a new level of it."""

    def __init__(self, outer: NewBinder, axis: Axis, column: Name) -> None:
        super().__init__(outer.new, outer.rows, outer.length)
        self.outer, self.axis, self.column = outer, axis, column
        self.parameters, self.newcomers = outer.parameters, outer.newcomers

    def _index(self, node: Index) -> Value:
        return self.outer._index(node)

    def extent(self, statement: Statement) -> tuple[Shape, Axes]:
        shape, axes = self.fitted.extent(statement)
        return (self.length, *shape[1:]), (Axis(self.axis.name, ("",) * self.length), *axes[1:])

    def _by_level(self, value: Value, statement: Statement) -> Value:
        return replace(value, rows=False) if value.rows else value

    def declare(self, statement: Statement) -> Value:
        before = self.fitted.values[statement.name]
        if before.axis(0) != self.axis:
            return self.outer.resolve(statement.target)
        if not statement.random:
            return Binder.declare(self, statement)
        if not _varies_by(self.new.bound, before, self.axis):  # so a new level is refused, by name
            self.codes(self.column, self.axis.labels, "the model has a parameter only for those")
        target = replace(statement.target, name=self.parameters.fresh(statement.name))
        value = self._parameter(replace(statement, target=target))
        column = self.groups_in(self.column)
        self.note_newcomers(statement.name, column.levels, column.values.astype(int))
        return value
