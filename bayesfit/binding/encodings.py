"""What binding read and learnt from the data, as plain text and numbers."""

import numpy as np

from bayesfit.binding.new_data import faithful_column
from bayesfit.data.table import Column
from bayesfit.model.bound import Bound


def used_columns(bound: Bound) -> list[Column]:
    rows, factors = bound.rows, bound.spec.factors
    return [faithful_column(rows.source, name, name in factors) for name in rows.tables]


def encodings(bound: Bound) -> list[tuple[str, list[str], np.ndarray]]:
    """What binding learned from the data: for each subject, its labels and its numbers."""
    terms = (term for own in bound.terms.values() for term in own)
    found = list({entry[0]: entry for term in terms for entry in term.encodings()}.values())
    found += [(f"response {line.name}", line.labels, ()) for line in bound.observed]
    axes = {axis for parameter in bound.parameters for axis in parameter.axes if axis}
    found += [(f"axis {axis.name}", axis.labels, ()) for axis in axes]
    ordered = sorted(found, key=lambda entry: entry[:2])
    return [
        (subject, list(labels), np.array(numbers, float)) for subject, labels, numbers in ordered
    ]
