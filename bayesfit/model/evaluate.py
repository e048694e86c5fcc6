"""Bound values as functions of the parameters, on the declared scale, many draws at a time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from bayesfit.backend.program import Program
from bayesfit.model.bound import Law
from bayesfit.model.graph import Graph, compiled, input_arrays
from bayesfit.model.values import Known, Shape, Unknown, Value, walk

Draws = Mapping[str, np.ndarray]  # each parameter's values, with a first axis of draws


class Evaluator:
    """Evaluates `values`; or, given `outputs`, the tensors that it makes of them and of `laws`.

    `purpose` must tell one `outputs` from another, since the result is cached by it.
    `stand_ins` for the data and `shapes` for the unknowns restrict it to some rows.
    """

    def __init__(
        self,
        values: Sequence[Value],
        laws: Sequence[Law] = (),
        purpose: str = "values",
        outputs: Callable[[Graph], list[Any]] | None = None,
        stand_ins: Mapping[Known, Known] | None = None,
        shapes: Mapping[str, Shape] | None = None,
    ) -> None:
        leaves = walk([*(value for law in laws for value in law.values), *values])
        unknowns = {leaf.name: leaf for leaf in leaves if isinstance(leaf, Unknown)}

        def build(graph: Graph) -> tuple[Program, list[int]]:
            inputs = [graph.declare(leaf) for leaf in unknowns.values()]
            tensors = outputs(graph) if outputs else [graph.tensor(value) for value in values]
            return Program([*inputs, *graph.inputs], tensors), [t.ndim for t in tensors]

        (program, self._ndims), data = compiled(purpose, laws, values, build)
        self.names = tuple(unknowns)
        examples = [np.zeros((shapes or {}).get(n, leaf.shape)) for n, leaf in unknowns.items()]
        data = [(stand_ins or {}).get(value, value) for value in data]
        self._routine = program.specialize(examples, input_arrays(data))

    def __call__(self, draws: Draws, count: int) -> list[np.ndarray]:
        """Each output, with a first axis of `count` draws. A parameter may lack that axis."""
        with np.errstate(all="ignore"):
            results = self._routine(*(np.asarray(draws[name], float) for name in self.names))
        return [
            result
            if result.ndim > ndim and len(result) >= count
            else np.broadcast_to(result, (count, *result.shape[result.ndim - ndim :]))
            for result, ndim in zip(results, self._ndims, strict=True)
        ]
