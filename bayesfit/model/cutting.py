"""An observed line with only some of its rows, or with some of them repeated."""

from dataclasses import replace

import numpy as np

from bayesfit.backend.operations import ROW_BY_ROW
from bayesfit.model.bound import Observed
from bayesfit.model.laws import law_shape
from bayesfit.model.outcomes import with_arguments
from bayesfit.model.values import Apply, Known, Shape, Value, apply, known

_MOST_REPEATED = 1_000_000  # rows that are written out for PyMC and ArviZ


def batch_of(line: Observed) -> Shape:
    """The shape of the line's separate outcomes."""
    return line.data.shape[: line.data.ndim - len(law_shape(line.law)[1])]


def with_rows(line: Observed, rows: slice | np.ndarray) -> Observed:
    length, depth = len(line.data), len(batch_of(line))
    done: dict[Value, Value] = {}

    def along(value: Value, ndim: int) -> Value:
        """`value`, cut if its first axis lines up with that of a result with `ndim` axes."""
        if value.ndim != ndim or value.shape[0] != length:
            return value
        if value not in done:
            done[value] = cut(value)
        return done[value]

    def cut(value: Value) -> Value:
        if isinstance(value, Known):
            return known(value.array[rows], rows=True, columns=value.columns)
        if isinstance(value, Apply) and value.rows:
            operation, (first, *rest) = value.operation, value.operands
            if operation in ROW_BY_ROW:
                ndim = max(operand.ndim for operand in value.operands)
                return apply(operation, *(along(operand, ndim) for operand in value.operands))
            if operation == "@":
                return apply("@", along(first, 2), *rest)
            if operation == "take":
                return apply("take", first, along(rest[0], rest[0].ndim))
        return apply("take", value, known(np.arange(length)[rows], rows=True))

    law = with_arguments(line.law, lambda value, axes: along(value, depth + axes))
    weights = None if line.weights is None else line.weights[rows]
    value = replace(line.value, array=(data := line.data[rows]), shape=data.shape)
    return replace(line, value=value, law=law, weights=weights)


def written_out(line: Observed) -> Observed:
    """With each row as often as its weight says, unless that would be too many."""
    if line.weights is None or line.count > _MOST_REPEATED or (line.weights % 1).any():
        return line
    rows = np.repeat(np.arange(len(line.data)), line.weights.astype(int))
    return replace(with_rows(line, rows), weights=None)
