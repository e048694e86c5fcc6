"""What binding read and learnt from the data, as plain text and numbers."""

from typing import Any

import numpy as np

from bayesfit.binding.new_data import faithful_column
from bayesfit.binding.uses import factor_names
from bayesfit.data.table import Column
from bayesfit.language.formula import Factor
from bayesfit.model.bound import Bound


def used_columns(bound: Bound) -> list[Column]:
    rows, factors = bound.rows, factor_names(bound.spec)
    return [faithful_column(rows.source, name, name in factors) for name in rows.tables]


def encodings(bound: Bound) -> list[tuple[str, list[str], np.ndarray]]:
    """What binding learned from the data: for each subject, its labels and its numbers."""
    found = [(f"response {line.name}", line.labels, ()) for line in bound.observed]
    for key, learned in bound.scope.learned.items():
        if isinstance(key, Factor) and isinstance(learned, dict):
            found.append((f"transform {key.name}", (), _numbers(learned)))
        elif isinstance(key, Factor):
            found.append((f"levels {key.name}", learned, ()))
        elif isinstance(key, tuple) and key[1] == "coefficients":
            found.append((f"columns {key[0]}", learned[0], ()))
    axes = {axis for parameter in bound.parameters for axis in parameter.axes if axis}
    found += [(f"axis {axis.name}", axis.labels, ()) for axis in axes]
    ordered = sorted(found, key=lambda entry: entry[:2])
    return [
        (subject, list(labels), np.array(numbers, float)) for subject, labels, numbers in ordered
    ]


def _numbers(state: Any) -> Any:
    if isinstance(state, dict):
        return [number for key in sorted(state, key=str) for number in _numbers(state[key])]
    return [] if state is None else np.ravel(state).tolist()
