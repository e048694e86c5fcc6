"""Binds a model to data that may lack its response, to simulate one."""

import numpy as np

from bayesfit.binding.binder import Binder
from bayesfit.binding.declaration import Declaration
from bayesfit.binding.uses import is_observed, reachable
from bayesfit.data.table import Column, Table
from bayesfit.errors import DataError
from bayesfit.language.regression import Regression
from bayesfit.language.spec import Spec
from bayesfit.language.syntax import Call, Node, Statement, Text, names_in
from bayesfit.model.bound import Bound
from bayesfit.model.options import Options
from bayesfit.model.rows import select_rows


def _names(*nodes: Node | None) -> list[str]:
    return [name.name for name in names_in(*nodes)]


def _responses(spec: Spec, table: Table) -> list[Statement]:
    """The lines that are observed, or would be: those on which no other `~` line rests."""
    random = [s for s in spec.statements if s.random and s.row is None]
    rested_on = {name for s in random for name in reachable(spec, s, table) - {s.name}}
    return [
        s for s in random if is_observed(spec, s, table) or not (s.indices or s.name in rested_on)
    ]


def bind_unobserved(model: Declaration, table: Table, rows: int | None) -> tuple[Bound, list[str]]:
    """The model bound to the data and to stand-ins for the responses that it lacks; and those."""
    notation = model.notation
    if isinstance(notation, Regression):
        names = _names(notation.response, notation.second)
        absent = [name for name in dict.fromkeys(names) if name not in table]
        length = _length(table, [*names, *(n for n in table if n in notation.text)], rows)
        return model.bind(table.with_columns(_stand_ins(notation, absent, length))), absent
    responses = _responses(notation, table)
    used = {name for line in responses for name in reachable(notation, line, table)}
    written = [name for line in responses for name in _written(notation, line)]
    events = [name for line in responses for name in _names(event_of(line))]
    absent = [name for name in dict.fromkeys(written + events) if name not in table]
    if not absent and rows is None:
        return model.bind(table), []
    length = _length(table, [*written, *(name for name in table if name in used)], rows)
    table = table.with_columns(Column(name, np.ones(length)) for name in absent)
    mentioned = {name for s in notation.statements for name in reachable(notation, s, table)}
    defined = {name for name, s in notation.declarations.items() if not s.random}
    columns = [name for name in table if name in mentioned - defined]
    options = Options(model.weights, latent=())
    kept = select_rows(table, [columns], notation.factors, options)
    return Binder(notation, kept, options, absent=absent).bind(), absent


def _written(spec: Spec, line: Statement) -> list[str]:
    """The columns that make up a line's response."""
    definition = spec.declarations[line.name]
    if definition.random:
        return [line.name]
    return [name for name in _names(definition.right) if name not in spec.declarations]


def event_of(line: Statement) -> Node | None:
    return dict(line.law.keywords).get("event")


def _length(table: Table, names: list[str], rows: int | None) -> int:
    shapes = (table.factor(name).values.shape for name in names if name in table)
    found = next((shape[0] for shape in shapes if shape), None)
    if found is not None and rows not in (None, found):
        raise DataError(f"simulate: the data has {found:,} rows, not {rows:,}; leave `rows` out")
    if length := found or rows or (table.index is not None and len(table.index)):
        return length
    raise DataError("simulate: no column says how many rows to draw; pass rows=100, or data")


def _stand_ins(formula: Regression, absent: list[str], length: int) -> list[Column]:
    """Values that the family allows."""
    kind, response = formula.family.response, formula.response
    if not absent:
        return []
    if isinstance(response, Call) and response.function == "ordered":
        listed = response.arguments[1].children
        labels = tuple(n.value if isinstance(n, Text) else n.span.text for n in listed)
        return [Column(absent[0], np.arange(length) % len(labels), "label", labels)]
    if kind in ("labels", "ranks"):
        raise DataError(
            f"simulate: the data has no column `{absent[0]}` to give the classes; add it, or list "
            f'them as ordered({absent[0]}, ["low", "high"])'
        )
    if formula.form == "cbind" and not set(_names(formula.second)).isdisjoint(absent[1:]):
        raise DataError(
            "simulate: the data does not give the trials; write cbind(successes, n - successes), "
            "with a column `n`"
        )
    events = _names(formula.second) if formula.form != "cbind" else []
    number = 0.0 if kind != "number" else 0.5 if formula.family.name == "beta" else 2.0
    return [Column(name, np.full(length, 1.0 if name in events else number)) for name in absent]
