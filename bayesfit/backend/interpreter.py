"""PyTensor's own back end, for what has no NumPy form and as a check on what has."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor
from pymc.pytensorf import compile
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

from bayesfit.backend.building import building

_PYTHON = Mode("py", "fast_compile")


def interpreted(
    inputs: Sequence[Any], outputs: Sequence[Any], seed: int = 0
) -> Callable[..., list[np.ndarray]]:
    """A function of one point. It compiles nothing, unless an operation exists only compiled."""

    def link(mode: Any) -> Any:
        options = {"on_unused_input": "ignore", "allow_input_downcast": True}
        return compile(list(inputs), list(outputs), random_seed=seed, mode=mode, **options)

    with building(), pytensor.config.change_flags(mode=_PYTHON):
        linked = [link(_PYTHON)]

    def function(*values: Any) -> list[np.ndarray]:
        with building():
            try:
                with pytensor.config.change_flags(mode=_PYTHON):
                    return [np.array(result) for result in linked[0](*values)]
            except (NotImplementedError, pytensor.graph.utils.MethodNotDefined):
                linked[0] = link(None)
                return [np.array(result) for result in linked[0](*values)]

    return function


class Opaque(Op):
    """A whole graph as one operation."""

    def __init__(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self._function, self._types = interpreted(inputs, outputs), [o.type for o in outputs]

    def make_node(self, *inputs: Any) -> Any:
        return Apply(self, list(inputs), [kind() for kind in self._types])

    def perform(self, node: Any, inputs: list[Any], outputs: list[Any]) -> None:
        for cell, result in zip(outputs, self._function(*inputs), strict=True):
            cell[0] = result
