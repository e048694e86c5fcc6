"""The plain parts of a fit as records of text and numbers, and back."""

from dataclasses import asdict, astuple, fields
from typing import Any

import numpy as np
import pandas as pd

from bayesfit.density.estimands import RowNames
from bayesfit.density.log_density import Likelihood
from bayesfit.model.bound import Circle, Quantity
from bayesfit.model.values import Axis, Value
from bayesfit.results.outline import Outline

Record = dict[str, Any]
# More digits than any error of estimation has, and fewer than rounding may cost.
_RELATIVE, _ABSOLUTE = 1e-6, 1e-9


def with_tuples(record: Record) -> Record:
    return {key: tuple(each) if isinstance(each, list) else each for key, each in record.items()}


def each_of[T](kind: type[T], entries: list[Record]) -> tuple[T, ...]:
    """Dataclasses of that kind, from what `asdict` gave."""
    return tuple(kind(**with_tuples(entry)) for entry in entries)


def table_record(table: pd.DataFrame) -> Record:
    return {"columns": list(table.columns), "values": table.to_numpy(dtype=float)}


def table_of(record: Record, rows: RowNames) -> pd.DataFrame:
    return pd.DataFrame(record["values"], rows.index, record["columns"])


def _quantity_record(quantity: Quantity) -> Record:
    return {
        "name": quantity.name,
        "kind": quantity.kind,
        "shape": quantity.value.shape,
        "axes": [axis and asdict(axis) for axis in quantity.value.axes],
        "names": quantity.names,
        "symmetric": quantity.symmetric,
        "candidates": quantity.candidates,
        "circle": quantity.circle and astuple(quantity.circle),
    }


def _quantity_of(record: Record) -> Quantity:
    record = with_tuples(record)
    axes = tuple(axis and Axis(**with_tuples(axis)) for axis in record.pop("axes"))
    value, circle = Value(shape=record.pop("shape"), axes=axes), record.pop("circle")
    return Quantity(value=value, circle=circle and Circle(*circle), **record)


def outline_record(outline: Outline) -> Record:
    return {part.name: getattr(outline, part.name) for part in fields(outline)} | {
        "likelihoods": list(map(asdict, outline.likelihoods)),
        "quantities": list(map(_quantity_record, outline.quantities)),
    }


def outline_of(record: Record) -> Outline:
    likelihoods = each_of(Likelihood, record["likelihoods"])
    quantities = list(map(_quantity_of, record["quantities"]))
    return Outline(**with_tuples(record | {"likelihoods": likelihoods, "quantities": quantities}))


def agree(now: np.ndarray, saved: np.ndarray) -> bool:
    same_shape = np.shape(now) == np.shape(saved)
    return same_shape and np.allclose(now, saved, _RELATIVE, _ABSOLUTE, equal_nan=True)
