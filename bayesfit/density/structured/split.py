"""Splits an observed line into linear predictors and a density that acts on each row alone.

Everything that a row's density needs from the parameters passes through a short vector of
coefficients. Cost then grows with rows times columns, a Hessian is X'WX, and group effects enter
only as scaled columns, which is what lets them be integrated out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import sparse

from bayesfit.backend.operations import ELEMENTWISE, ROW_BY_ROW
from bayesfit.model.bound import Law, Observed
from bayesfit.model.values import (
    Apply,
    Known,
    Unknown,
    Value,
    apply,
    is_operation,
    known,
    take,
)

_MOST_TERMS = 5_000  # in a sum; nested definitions can double them at every level


class NotSeparableError(Exception):
    """A group effect is used in some way other than row by row."""


@dataclass(frozen=True, eq=False)
class EffectTerm:
    """`scale * values * effect[index]`; or, with no index, `scale * values @ effect`."""

    name: str
    index: np.ndarray | None
    values: np.ndarray
    scale: Value


@dataclass(frozen=True, eq=False)
class LinearForm:
    """`offset + sum(matrix @ coefficient) + effects`. A single column has a single coefficient."""

    offset: Any = 0.0
    terms: tuple[tuple[Any, Value], ...] = ()
    effects: tuple[EffectTerm, ...] = ()

    def times_rows(self, factor: np.ndarray) -> "LinearForm":
        return LinearForm(
            self.offset * factor,
            tuple((_scale_rows(matrix, factor), value) for matrix, value in self.terms),
            tuple(replace(e, values=_scale_rows(e.values, factor)) for e in self.effects),
        )

    def times(self, factor: Value, length: int) -> "LinearForm":
        terms = [(matrix, apply("*", value, factor)) for matrix, value in self.terms]
        effects = tuple(replace(e, scale=apply("*", e.scale, factor)) for e in self.effects)
        if isinstance(factor, Known):
            return LinearForm(self.offset * factor.array, tuple(terms), effects)
        if np.any(self.offset):
            terms.append((np.broadcast_to(self.offset, (length,)), factor))
        return LinearForm(0.0, tuple(terms), effects)


def _scale_rows(matrix: Any, factor: np.ndarray) -> Any:
    if sparse.issparse(matrix):
        return sparse.diags_array(factor) @ matrix
    return matrix * (factor if matrix.ndim == 1 else factor[:, None])


def _total(forms: Sequence[LinearForm]) -> LinearForm | None:
    sharing: dict[int, list[tuple[Any, Value]]] = {}
    for term in (term for form in forms for term in form.terms):
        sharing.setdefault(id(term[0]), []).append(term)
    terms = tuple(
        (each[0][0], apply("+", *(value for _, value in each))) for each in sharing.values()
    )
    effects = tuple(effect for form in forms for effect in form.effects)
    if len(terms) + len(effects) > _MOST_TERMS:
        return None
    return LinearForm(sum(form.offset for form in forms), terms, effects)


def _selection(index: np.ndarray, width: int) -> sparse.csr_array:
    count = len(index)
    return sparse.csr_array((np.ones(count), index, np.arange(count + 1)), shape=(count, width))


@dataclass
class Split:
    """`law` is over slots: `predictors`, with a value for each row, and `shared` ones."""

    line: Observed
    effects: frozenset[str]
    predictors: dict[Unknown, LinearForm] = field(default_factory=dict)
    shared: dict[Unknown, Value] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.length = len(self.line.data)
        self._forms: dict[Value, LinearForm | None] = {}
        self._slots: dict[tuple[Value, bool], Value] = {}
        self._pushes: dict[Value, Value] = {}
        event = self.line.law.core.distribution.event_axes
        self.law = self._law(self.line.law, self.line.data.ndim - event)

    def _law(self, law: Law, ndim: int) -> Law:
        arguments = {
            name: self._slot(value, self._aligned(value, ndim + law.distribution.axes(name)))
            for name, value in law.arguments.items()
        }
        inner = ndim + (law.distribution.mixture and len(law.parts) == 1)
        parts = tuple(self._law(part, inner) for part in law.parts)
        return replace(law, arguments=arguments, parts=parts)

    def _aligned(self, value: Value, ndim: int) -> bool:
        """Whether the value's first axis lines up with the rows, among `ndim` axes."""
        has_rows = self.length > 1 or value.rows
        return value.ndim == ndim and value.shape[0] == self.length and has_rows

    def _has_effects(self, value: Value) -> bool:
        return not self.effects.isdisjoint(value.unknowns)

    def _new_slot(self, value: Value, rows: bool) -> Unknown:
        name = f"slot {len(self.predictors) + len(self.shared)}"
        return Unknown(name=name, shape=value.shape, rows=rows, unknowns=frozenset([name]))

    def _slot(self, value: Value, aligned: bool) -> Value:
        if (value, aligned) not in self._slots:
            self._slots[value, aligned] = self._make_slot(value, aligned)
        return self._slots[value, aligned]

    def _make_slot(self, value: Value, aligned: bool) -> Value:
        if isinstance(value, Known):
            return replace(value, rows=aligned)
        if not aligned:
            if self._has_effects(value):
                raise NotSeparableError
            self.shared[slot := self._new_slot(value, rows=False)] = value
            return slot
        value = self._pushed(value)
        form = self._form(value)
        if form is None and isinstance(value, Apply) and (sides := self._row_operands(value)):
            operands = tuple(map(self._slot, value.operands, sides))
            unknowns = frozenset().union(*(operand.unknowns for operand in operands))
            return replace(value, operands=operands, unknowns=unknowns, rows=True)
        if form is None:
            if self._has_effects(value):
                raise NotSeparableError
            form = LinearForm(terms=((sparse.eye_array(self.length, format="csr"), value),))
        self.predictors[slot := self._new_slot(value, rows=True)] = form
        return slot

    def _row_operands(self, value: Apply) -> list[bool] | None:
        """Which operands run over rows, if the operation acts on each row alone."""
        first, last = value.operands[0], value.operands[-1]
        if value.operation == "@" and first.ndim == 2:
            return [True, False]
        if value.operation == "take" and last.ndim and last.unknowns:
            return [False, True]
        if value.operation in ROW_BY_ROW and not (value.operation == "softmax" and value.ndim < 2):
            ndim = value.ndim + {"columns": -1, "row_totals": 1}.get(value.operation, 0)
            sides = [ndim > 0 and self._aligned(operand, ndim) for operand in value.operands]
            return sides if any(sides) else None
        return None

    def _pushed(self, value: Value) -> Value:
        """Moves a gather or a matrix product inward, until it acts on the effects themselves."""
        if not self._has_effects(value):
            return value
        if value not in self._pushes:
            moved = self._push(value)
            self._pushes[value] = value if moved is None else self._pushed(moved)
        return self._pushes[value]

    def _push(self, value: Value) -> Value | None:
        if not value.rows:
            return apply("take", value, known(np.arange(self.length), rows=True))
        assert isinstance(value, Apply)
        left, right = value.operands[0], value.operands[-1]
        if value.operation == "take" and isinstance(right, Known) and isinstance(left, Apply):
            if is_operation(left, "take") and isinstance(left.operands[1], Known):
                return take(left, right)
            if is_operation(left, "@") and isinstance(matrix := left.operands[0], Known):
                return apply("@", apply("take", matrix, right), left.operands[1])
            if is_operation(left, *ELEMENTWISE, "columns"):
                ndim = left.ndim - (left.operation == "columns")
                picked = [
                    apply("take", o, right) if o.ndim == ndim and o.shape[0] == left.shape[0] else o
                    for o in left.operands
                ]
                return apply(left.operation, *picked)
        if value.operation == "@" and isinstance(left, Known) and isinstance(right, Apply):
            return _push_product(left, right)
        return None

    def _form(self, value: Value) -> LinearForm | None:
        if value not in self._forms:
            self._forms[value] = self._find_form(self._pushed(value)) if value.ndim <= 2 else None
        return self._forms[value]

    def _find_form(self, value: Value) -> LinearForm | None:
        if isinstance(value, Known):
            return None if sparse.issparse(value.array) else LinearForm(value.array)
        if not isinstance(value, Apply) or not value.rows:
            return None
        left, right = value.operands[0], value.operands[-1]
        if value.operation == "take" and isinstance(right, Known) and right.ndim == 1:
            index = right.array.astype(np.intp)
            return self._product(left, _selection(index, left.shape[0]), index)
        if value.operation == "@" and isinstance(left, Known) and left.ndim == 2:
            return self._product(right, left.array, None)
        if value.operation == "+":
            forms = [self._summand(operand, value) for operand in value.operands]
            return None if None in forms else _total([form for form in forms if form])
        if value.operation == "neg":
            return self._scaled(left, known(-1.0))
        if value.operation == "/" and (value.ndim == 1 or not right.ndim):
            return self._scaled(left, apply("/", 1.0, right))
        if value.operation == "*":
            return self._scaled(left, right) or self._scaled(right, left)
        return None

    def _product(self, vector: Value, matrix: Any, index: np.ndarray | None) -> LinearForm | None:
        if not self._has_effects(vector):
            return LinearForm(terms=((matrix, vector),))
        if not isinstance(vector, Unknown):
            return None
        if index is not None:
            values = np.broadcast_to(1.0, index.shape)
        else:
            values = matrix.toarray() if sparse.issparse(matrix) else matrix
        return LinearForm(effects=(EffectTerm(vector.name, index, values, known(1.0)),))

    def _summand(self, operand: Value, whole: Value) -> LinearForm | None:
        if self._aligned(operand, whole.ndim):
            return self._form(operand) if operand.shape == whole.shape else None
        if self._has_effects(operand) or operand.ndim >= whole.ndim:
            return None
        if isinstance(operand, Known):
            return LinearForm(np.broadcast_to(operand.array, whole.shape))
        return LinearForm(terms=((np.broadcast_to(1.0, (self.length,)), operand),))

    def _scaled(self, value: Value, factor: Value) -> LinearForm | None:
        if not value.ndim or self._has_effects(factor) or (form := self._form(value)) is None:
            return None
        if factor.ndim == 0 and (value.ndim == 1 or not np.any(form.offset)):
            return form.times(factor, self.length)
        if isinstance(factor, Known) and factor.shape == value.shape == (self.length,):
            return form.times_rows(factor.array)
        return None


def _push_product(matrix: Known, vector: Apply) -> Value | None:
    def product(operand: Value) -> Value:
        if operand.ndim:
            return apply("@", matrix, operand)
        return apply("*", apply("@", matrix, known(np.ones(matrix.shape[1]))), operand)

    operands = vector.operands
    if vector.operation in ("+", "neg", "columns") and all(o.ndim <= 1 for o in operands):
        return apply(vector.operation, *map(product, operands))
    if vector.operation == "*" and min(operand.ndim for operand in operands) == 0:
        scalar, rest = sorted(operands, key=lambda operand: operand.ndim)
        return apply("*", scalar, product(rest))
    return None
