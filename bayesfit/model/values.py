"""Expressions with their shapes known, and whatever depends on data alone already computed."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from bayesfit import limits
from bayesfit.backend.operations import ELEMENTWISE, compute
from bayesfit.errors import DataError, listing
from bayesfit.language.syntax import Span

Shape = tuple[int, ...]


class MismatchError(Exception):
    """Operands that do not fit together. Whoever knows the user's text reports it."""

    def __init__(self, message: str, hint: str = "") -> None:
        self.message, self.hint = message, hint


@contextmanager
def reported_at(span: Span) -> Iterator[None]:
    try:
        yield
    except MismatchError as error:
        raise span.error(error.message, error.hint, DataError) from None


@dataclass(frozen=True)
class Axis:
    """An axis with one entry for each level of a column."""

    name: str
    labels: tuple[str, ...]

    def positions(self, labels: Sequence[str]) -> np.ndarray:
        """Of those labels, with -1 for one that it lacks."""
        return pd.Index(self.labels, dtype=object).get_indexer(pd.Index(labels, dtype=object))


@dataclass(frozen=True, eq=False, kw_only=True)
class Value:
    """With `rows`, the first axis runs over data rows. `axes` is empty, or one for each axis."""

    shape: Shape
    rows: bool = False
    axes: tuple[Axis | None, ...] = ()
    columns: tuple[str, ...] = ()
    unknowns: frozenset[str] = frozenset()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def axis(self, position: int) -> Axis | None:
        return self.axes[position] if self.axes else None


@dataclass(frozen=True, eq=False, kw_only=True)
class Known(Value):
    """Numbers, dense or sparse. With `labels`, they are positions in it."""

    array: Any = field(repr=False)
    labels: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Unknown(Value):
    name: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Apply(Value):
    operation: str
    operands: tuple[Value, ...] = field(repr=False)


def known(array: Any, **facts: Any) -> Known:
    if not sparse.issparse(array):
        array = np.asarray(array, dtype=np.float64)
    return Known(array=array, shape=array.shape, **facts)


def unknown(name: str, shape: Shape, axes: tuple[Axis | None, ...] = ()) -> Unknown:
    return Unknown(name=name, shape=shape, axes=axes, unknowns=frozenset([name]))


def walk(roots: Iterable[Value]) -> Iterator[Value]:
    """Each value under `roots` once, operands first."""
    seen: set[Value] = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        value, ready = pending.pop()
        if ready:
            yield value
        elif value not in seen:
            seen.add(value)
            pending.append((value, True))
            if isinstance(value, Apply):
                pending += [(operand, False) for operand in reversed(value.operands)]


def axis_labels(shape: Shape, axes: tuple[Axis | None, ...]) -> list[tuple[str, ...]]:
    """Those along each axis. One without levels is numbered."""
    pairs = zip_longest(shape, axes)
    return [axis.labels if axis else tuple(map(str, range(length))) for length, axis in pairs]


def is_operation(value: Value, *operations: str) -> bool:
    return isinstance(value, Apply) and value.operation in operations


def describe(value: Value) -> str:
    extent = " by ".join(f"{n:,}" for n in value.shape) if value.shape else "one"
    noun = "rows" if value.rows and value.ndim == 1 else "value" if value.size == 1 else "values"
    names = value.columns if value.rows else sorted(value.unknowns)
    return f"{extent} {noun}" + (f" ({listing(names, 3)})" if names else "")


def common_shape(values: Sequence[Value], shapes: Sequence[Shape] | None = None) -> Shape:
    """The shape to which `values` broadcast, taking `shapes` for theirs if given."""
    pairs = list(zip(values, shapes or [value.shape for value in values], strict=True))
    common: Shape = ()
    widest = Value(shape=common)
    for value, shape in pairs:
        try:
            wider = np.broadcast_shapes(common, shape)
        except ValueError:
            raise _unequal(widest, value) from None
        common, widest = wider, (value if wider != common else widest)
    full = [(value, shape) for value, shape in pairs if shape and len(shape) == len(common)]
    by_row = [value for value, _ in full if value.rows]
    for value, shape in full:
        if value.rows and shape[0] != common[0]:
            raise _unequal(widest, value)
        if by_row and not value.rows and (axis := value.axis(0)):
            raise MismatchError(
                f"this mixes one value for each level of `{axis.name}` with one for each row",
                f"pick each row's own with [{axis.name}]",
            )
    return common


def _unequal(a: Value, b: Value) -> MismatchError:
    return MismatchError(
        f"these do not match: {describe(a)} against {describe(b)}",
        "they need the same length; pick one element as b[0], or multiply matrices with @",
    )


def _layout(operation: str, operands: Sequence[Value]) -> dict[str, Any]:
    """The result's shape, and what its axes stand for."""
    first, last = operands[0], operands[-1]
    if operation in ELEMENTWISE or operation == "columns":
        shape = common_shape(operands)
        full = [operand for operand in operands if operand.shape == shape]
        axes = {operand.axes for operand in full if operand.axes}
        if len(axes) > 1:
            raise MismatchError("these have the levels of different columns", "index each by row")
        rows = any(operand.rows for operand in full)
        if operation == "columns":
            return {"shape": (*shape, len(operands)), "rows": rows}
        return {"shape": shape, "rows": rows, "axes": next(iter(axes), ())}
    if operation == "@":
        if not (0 < first.ndim < 3 and 0 < last.ndim < 3) or first.shape[-1] != last.shape[0]:
            raise MismatchError(
                f"@ cannot multiply {describe(first)} by {describe(last)}",
                "the columns on the left must number the rows on the right",
            )
        return {"shape": first.shape[:-1] + last.shape[1:], "rows": first.rows and first.ndim > 1}
    if operation == "list":
        return {"shape": (len(operands), *common_shape(operands))}
    if operation == "join":
        return {"shape": (sum(operand.shape[0] for operand in operands),)}
    if operation == "take":
        return {"shape": last.shape + first.shape[1:], "rows": last.rows}
    if operation == "softmax" and first.ndim == 0:
        raise MismatchError("softmax needs a vector or a matrix", "for two classes use invlogit")
    shapes = {
        "total": (),
        "flatten": (first.size,),
        "transpose": first.shape[::-1],
        "row_totals": first.shape[:-1],
    }
    by_row = operation in ("softmax", "row_totals") and first.rows and first.ndim > 1
    return {"shape": shapes.get(operation, first.shape), "rows": by_row}


def apply(operation: str, *given: Value | float) -> Value:
    operands = [operand if isinstance(operand, Value) else known(operand) for operand in given]
    if operation == "+":
        operands = [o for o in operands if not _is_number(o, 0)] or operands[:1]
    if operation == "*":
        operands = [o for o in operands if not _is_number(o, 1)] or operands[:1]
    if operation in ("+", "*", "join") and len(operands) == 1:
        return operands[0]
    first = operands[0]
    if operation == "flatten" and isinstance(first, Apply) and first.operation == "reshape":
        return first.operands[0]
    layout = _layout(operation, operands)
    if prod(layout["shape"]) > limits.ARRAY_CELLS:
        raise MismatchError(f"this holds more than the limit of {limits.ARRAY_CELLS:,} numbers")
    if operation == "list" and any(operand.shape != layout["shape"][1:] for operand in operands):
        raise MismatchError("the entries of this list differ in shape", "give each the same length")
    columns = tuple(dict.fromkeys(name for operand in operands for name in operand.columns))
    arrays = [operand.array for operand in operands if isinstance(operand, Known)]
    if len(arrays) < len(operands):
        unknowns = frozenset().union(*(operand.unknowns for operand in operands))
        return Apply(
            operation=operation,
            operands=tuple(operands),
            columns=columns,
            unknowns=unknowns,
            **layout,
        )
    if operation == "take":
        array = arrays[0][arrays[1].astype(int)]
    elif operation == "list":
        array = np.array(arrays)
    elif operation == "columns":
        array = np.moveaxis(
            np.array([np.broadcast_to(a, layout["shape"][:-1]) for a in arrays]), 0, -1
        )
    else:
        array = arrays[0] @ arrays[1] if operation == "@" else compute(operation, arrays)
    del layout["shape"]
    return known(array, columns=columns, **layout)


def _is_number(value: Value, number: float) -> bool:
    return isinstance(value, Known) and value.ndim == 0 and value.array == number


def reshape(vector: Value, shape: Shape) -> Value:
    return Apply(operation="reshape", operands=(vector,), shape=shape, unknowns=vector.unknowns)


def with_axes(value: Value, axes: tuple[Axis | None, ...]) -> Value:
    return replace(value, axes=axes if any(axes) else (), rows=False)


def take(value: Value, positions: Known) -> Value:
    """`value[positions]`, skipping the steps that only rearranged it."""
    if isinstance(value, Apply):
        if value.operation == "list" and positions.ndim == 0:
            return value.operands[int(positions.array)]
        inner = value.operands[-1]
        if value.operation == "take" and isinstance(inner, Known) and inner.ndim == 1:
            composed = inner.array[positions.array.astype(int)]
            return take(value.operands[0], replace(positions, array=np.asarray(composed)))
    if not positions.rows and np.array_equal(positions.array, np.arange(value.shape[0])):
        return replace(value, rows=False) if value.rows else value
    return apply("take", value, positions)


def column(matrix: Value, position: int) -> Value:
    """`matrix[:, position]`."""
    if isinstance(matrix, Apply) and matrix.operation == "columns":
        picked = matrix.operands[position]
        if picked.shape == matrix.shape[:-1]:
            return picked
    if isinstance(matrix, Known):
        return replace(matrix, array=matrix.array[:, position], shape=matrix.shape[:1], axes=())
    if matrix.rows:
        return apply("@", matrix, known(np.eye(matrix.shape[1])[position]))
    positions = np.arange(matrix.shape[0]) * matrix.shape[1] + position
    return take(apply("flatten", matrix), known(positions))


def element(value: Value, *positions: int) -> Value:
    flat = value if value.ndim == 1 else apply("flatten", value)
    return take(flat, known(np.ravel_multi_index(positions, value.shape)))


def per_level(value: Value, codes: np.ndarray, name: str) -> Value:
    """One entry for each level of the column `name`, from a value that repeats it in each row."""
    _, first = np.unique(codes, return_index=True)
    done: dict[Value, Value] = {}
    for part in walk([value]):
        if not part.rows or part.shape[0] != len(codes):
            done[part] = part
        elif isinstance(part, Known):
            kept = part.array[first]
            if (kept[codes] != part.array).sum():
                raise MismatchError(
                    f"{listing(part.columns) or 'this'} varies within a level of `{name}`",
                    f"it must be the same in all the rows of one `{name}`",
                )
            done[part] = known(kept, columns=part.columns)
        else:
            assert isinstance(part, Apply)
            operands = [done[operand] for operand in part.operands]
            if part.operation == "take" and isinstance(operands[1], Known):
                done[part] = replace(take(operands[0], operands[1]), axes=())
            else:
                done[part] = apply(part.operation, *operands)
    return done[value]


def weighted_total(value: Value, weights: np.ndarray) -> Value:
    """`weights @ value` for a vector, done on the data where the value is linear in it."""
    if value.ndim == 0:
        return apply("*", value, weights.sum())
    if isinstance(value, Apply) and value.ndim == 1:
        operands = value.operands
        if value.operation in ("+", "neg"):
            return apply(value.operation, *(weighted_total(o, weights) for o in operands))
        if value.operation == "@" and isinstance(operands[0], Known) and operands[0].ndim == 2:
            return apply("@", known(operands[0].array.T @ weights), operands[1])
        if value.operation == "*" and min(operand.ndim for operand in operands) == 0:
            scalar, vector = sorted(operands, key=lambda operand: operand.ndim)
            return apply("*", scalar, weighted_total(vector, weights))
    return apply("@", known(weights), value)
