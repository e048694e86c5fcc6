"""A fitted model's expressions in rows that it has not seen, whose groups may be new."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayesfit.binding.laws import bind_law
from bayesfit.binding.new_data import NewData, missing_column, varies_by
from bayesfit.binding.parameters import Parameters
from bayesfit.data.table import Column
from bayesfit.language.formula import Factor, term_name
from bayesfit.language.syntax import Index, Name, Statement
from bayesfit.model.bound import Parameter
from bayesfit.model.outcomes import with_arguments
from bayesfit.model.scope import Scope
from bayesfit.model.terms import predictor
from bayesfit.model.values import (
    Apply,
    Axis,
    Known,
    Unknown,
    Value,
    apply,
    describe,
    known,
    take,
    walk,
    with_axes,
)

_UNSEEN = ("",)  # no group has an empty label


@dataclass(frozen=True, eq=False)
class Newcomer:
    """A group effect with one entry for each row, which counts only where the row's group is new.

    `codes` are positions in `labels`. `key` is the same whatever the rows, and seeds the draws.
    """

    parameter: Parameter
    key: str
    labels: tuple[str, ...]
    codes: np.ndarray


class NewRows(Scope):
    """Parameters, and whatever else has no rows, keep the values that the fit gave them.
    `newcomers` collects the effects of the new groups that the expressions have met.
    """

    def __init__(
        self, data: NewData, positions: np.ndarray, given: Mapping[str, Column] | None = None
    ) -> None:
        bound, rows = data.bound, data.rows(positions, given)
        super().__init__(rows, bound.options, bound.written.declarations, bound.rows)
        self.new, self.bound, self.length = data, bound, len(positions)
        self.summaries = dict(bound.summaries)
        self.parameters = Parameters(
            {*self.declarations, *bound.rows.tables}, bound.options.format_1
        )
        self.parameters.found = {parameter.name: parameter for parameter in bound.parameters}
        self.newcomers: list[Newcomer] = []
        self._new_levels: dict[tuple[str, str], _NewLevels] = {}

    def read(self, node: Name, allow_infinite: bool = False) -> Value:
        if node.name in self.new.by_row and node.name not in self.rows:
            raise missing_column(node.name, self.rows.source)
        return super().read(node, allow_infinite)

    def declare(self, statement: Statement) -> Value:
        if terms := self.bound.terms.get(statement.name):
            return predictor(self, [(t, t.design(self, self.length)) for t in terms], self.length)
        if statement.random or statement.indices:
            return self.bound.values[statement.name]
        return self.evaluate(statement.right)

    def groups(self, by: Sequence[Factor], length: int) -> tuple[Axis, Known]:
        if self.new.all_new:
            return Axis(term_name(tuple(by)), _UNSEEN), known(np.zeros(length), rows=True)
        return super().groups(by, length)

    def groups_in(self, column: Name) -> tuple[tuple[str, ...], np.ndarray]:
        """The labels that occur, and each row's position among them."""
        if self.new.all_new:
            return _UNSEEN, np.zeros(self.length, dtype=int)
        return (found := self.factor(column)).levels, found.values.astype(int)

    def effects_by_row(
        self, effects: Sequence[Value], fitted: Axis, own: Axis, codes: Known
    ) -> list[Value]:
        places = fitted.positions(own.labels)[own_codes := codes.array.astype(int)]
        seen = replace(codes, array=np.maximum(places, 0.0))
        if (places >= 0).all():
            return super().effects_by_row(effects, fitted, fitted, seen)
        is_new = known(places < 0, rows=True)
        by_row: dict[Value, Value] = {}
        for part in walk(effects):
            if isinstance(part, Unknown) and part.name in self.bound.effect_names:
                name, law = self.parameters.fresh(part.name), self.parameters.found[part.name].law
                drawn = self.parameters.add(name, (self.length,), law, role="effect")
                self.note_newcomers(part.name, own.labels, own_codes)
                by_row[part] = apply("where", is_new, drawn, take(part, seen))
            elif isinstance(part, Apply) and not by_row.keys().isdisjoint(part.operands):
                by_row[part] = apply(part.operation, *(by_row.get(o, o) for o in part.operands))
        return [by_row[effect] for effect in effects]

    def note_newcomers(self, owner: str, labels: tuple[str, ...], codes: np.ndarray) -> None:
        """Records the parameters that were just added, for new groups of `owner`."""
        noted = len(self.bound.parameters) + len(self.newcomers)
        added = enumerate(list(self.parameters.found.values())[noted:])
        self.newcomers += [Newcomer(p, f"{owner} {i}", labels, codes) for i, p in added]

    def index(self, node: Index, first: Value | None = None) -> Value:
        target, column = self.evaluate(node.target), node.indices[0]
        axis = target.axis(0)
        if not (axis and isinstance(column, Name) and varies_by(self.bound, target, axis)):
            return super().index(node, first)
        labels, codes = self.groups_in(column)
        places = axis.positions(labels)[codes]
        seen = super().index(node, known(np.maximum(places, 0), rows=True))
        if (places >= 0).all():
            return seen
        if (key := (axis.name, column.name)) not in self._new_levels:
            self._new_levels[key] = _NewLevels(self, axis, column)
        drawn = self._new_levels[key].index(node, known(np.arange(self.length), rows=True))
        is_new = (places < 0).reshape(-1, *[1] * (seen.ndim - 1))
        return apply("where", known(is_new, rows=True), drawn, seen)


class _NewLevels(Scope):
    """Whatever runs along one axis, as if each row were a new level of it."""

    def __init__(self, outer: NewRows, axis: Axis, column: Name) -> None:
        super().__init__(outer.rows, outer.options, outer.declarations, outer.training)
        self.outer, self.axis, self.column, self.summaries = outer, axis, column, outer.summaries

    def read(self, node: Name, allow_infinite: bool = False) -> Value:
        return self.outer.read(node, allow_infinite)

    def index(self, node: Index, first: Value | None = None) -> Value:
        return super().index(node, first) if first else self.outer.index(node)

    def declare(self, statement: Statement) -> Value:
        outer, parameters = self.outer, self.outer.parameters
        fitted = outer.bound.values[statement.name]
        if fitted.axis(0) != self.axis:
            return outer.resolve(statement.target)
        shape = (outer.length, *fitted.shape[1:])
        axes = (Axis(self.axis.name, _UNSEEN * outer.length), *fitted.axes[1:])
        if not statement.random:
            value = self.evaluate(statement.right)
            if statement.indices and value.shape != shape:
                raise statement.span.error(f"the right side has {describe(value)}, not {shape}")
            return with_axes(value, axes) if statement.indices else value
        if not varies_by(outer.bound, fitted, self.axis):  # so a new level is refused, by name
            self.codes(self.column, self.axis.labels, "the model has a parameter only for those")
        name, law = parameters.fresh(statement.name), bind_law(self, statement.right)
        law = with_arguments(law, lambda v, _: replace(v, rows=False) if v.rows else v)
        if held := parameters.found.get(statement.name):
            value = parameters.add(name, shape, law, axes, role=held.role)
        else:
            value = parameters.effect(name, shape, law, axes)
        outer.note_newcomers(statement.name, *outer.groups_in(self.column))
        return value
