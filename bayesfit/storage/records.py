"""The plain parts of a fit as records of text and numbers, and back."""

from collections.abc import Sequence
from dataclasses import asdict, astuple, fields
from typing import Any

import numpy as np
import pandas as pd

from bayesfit.attempts import Attempt
from bayesfit.density.log_density import Likelihood
from bayesfit.findings import Finding
from bayesfit.model.bound import Circle, Quantity
from bayesfit.model.values import Axis, Value
from bayesfit.results.outline import Outline

Record = dict[str, Any]


def with_tuples(record: Record) -> Record:
    return {key: tuple(each) if isinstance(each, list) else each for key, each in record.items()}


def findings_of(entries: list[Record]) -> tuple[Finding, ...]:
    return tuple(Finding(**with_tuples(entry)) for entry in entries)


def attempts_of(entries: list[Record]) -> tuple[Attempt, ...]:
    return tuple(Attempt(**entry) for entry in entries)


def table_record(table: pd.DataFrame) -> Record:
    return {"columns": list(table.columns), "values": table.to_numpy(dtype=float)}


def table_of(record: Record, names: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame(record["values"], pd.Index(names, dtype="str"), record["columns"])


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
    likelihoods = [Likelihood(**with_tuples(each)) for each in record["likelihoods"]]
    quantities = list(map(_quantity_of, record["quantities"]))
    return Outline(**with_tuples(record | {"likelihoods": likelihoods, "quantities": quantities}))


def agree(now: np.ndarray, saved: np.ndarray) -> bool:
    """To more digits than any error of estimation has, and fewer than rounding may cost."""
    return np.shape(now) == np.shape(saved) and np.allclose(now, saved, 1e-6, 1e-9, equal_nan=True)
