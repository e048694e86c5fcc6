"""The terms of a linear predictor, as binding leaves them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from bayesfit.model.scope import Scope
from bayesfit.model.values import Value, apply, known

Encoding = tuple[str, Sequence[str], Sequence[float]]  # a subject, its labels and its numbers
Declared = Mapping[str, np.ndarray]  # each quantity's values, with a first axis of draws
Equations = Iterator[tuple[Value, np.ndarray]]


class Invertible(Protocol):
    def equations(self, declared: Declared) -> Equations:
        """Values with the draws that they must equal, to be solved in turn for its parameters."""


class Term[Design](ABC):
    """It is immutable, holds what it learnt from the training rows, and holds none of the rows."""

    @abstractmethod
    def design(self, scope: Scope, length: int) -> Design:
        """What it reads from the `length` rows of `scope`, whichever those are."""

    @abstractmethod
    def summands(self, scope: Scope, design: Design) -> list[Value]:
        """What it adds to the predictor of those rows."""

    def equations(self, declared: Declared) -> Equations:
        """As for `Invertible`."""
        return iter(())

    def encodings(self) -> Iterator[Encoding]:
        """What it learnt, as plain text and numbers."""
        return iter(())


def predictor(scope: Scope, designs: Sequence[tuple[Term[Any], Any]], length: int) -> Value:
    """The sum of some terms, each with its design, for fitting and for prediction alike."""
    total = apply("+", *(part for term, design in designs for part in term.summands(scope, design)))
    return total if total.rows else apply("+", total, known(np.zeros(length), rows=True))
