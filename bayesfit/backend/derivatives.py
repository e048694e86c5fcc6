"""A scalar graph with its first and second derivatives, each linked when first needed."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt

from bayesfit.backend.building import building
from bayesfit.backend.program import Program, Routine


def gradient_of(scalar: Any, variables: Sequence[Any]) -> list[Any]:
    if not variables:
        return []
    return pytensor.grad(
        scalar, list(variables), disconnected_inputs="ignore", return_disconnected="zero"
    )


def inner_product(left: Sequence[Any], right: Sequence[Any]) -> Any:
    products = [(a * b).sum() for a, b in zip(left, right, strict=True)]
    return pt.add(pt.constant(np.float64(0)), *products)


class Derivatives:
    """Programs whose inputs are `variables`, `others`, any directions, and then `data`.

    `second` differentiates the gradient along the directions, in `variables` and in `also`.
    """

    def __init__(
        self,
        scalar: Any,
        variables: Sequence[Any],
        data: Sequence[Any],
        others: Sequence[Any] = (),
        also: Sequence[Any] = (),
        opaque: bool = False,
    ) -> None:
        self._link = partial(Program, opaque=opaque)
        self._scalar, self._variables, self._data = scalar, list(variables), list(data)
        self._leading, self._also = [*variables, *others], list(also)

    @cached_property
    def value(self) -> Program:
        return self._link([*self._leading, *self._data], [self._scalar])

    @cached_property
    def _gradient(self) -> list[Any]:
        with building():
            return gradient_of(self._scalar, self._variables)

    @cached_property
    def first(self) -> Program:
        return self._link([*self._leading, *self._data], [self._scalar, *self._gradient])

    @cached_property
    def only_first(self) -> Program:
        return self._link([*self._leading, *self._data], self._gradient)

    @cached_property
    def second(self) -> Program:
        with building():
            directions = [variable.type() for variable in self._variables]
            along = inner_product(self._gradient, directions)
            outputs = gradient_of(along, [*self._variables, *self._also])
        return self._link([*self._leading, *directions, *self._data], outputs)


def without_idle_nans(routine: Routine, *inputs: Any) -> list[Any]:
    """Runs a derivative. A branch not taken can turn it into NaN; then it is run with more care."""
    outputs = routine(*inputs)
    for output in outputs:
        total = np.add.reduce(output, None)
        if total != total:
            return routine.absorbing(*inputs)
    return outputs
