"""Draws of a PyMC model's variables, and its graphs at many draws."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bayesfit.backend.building import building
from bayesfit.backend.interpreter import interpreted
from bayesfit.backend.program import CELLS_AT_A_TIME, Program
from bayesfit.backend.rewrites import prepare
from bayesfit.errors import SpecError
from bayesfit.wrapping import graphs
from bayesfit.wrapping.declared import Declared


def forward_draws(
    model: Declared,
    names: Sequence[str],
    given: Mapping[str, np.ndarray],
    count: int,
    generator: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Of those variables and `Deterministic`s. `given` has `count` values of the ones to hold."""
    random = {term.name: term.variable for term in (*model.free, *model.observed)}
    inputs = {random[name]: random[name].type() for name in given}
    wanted = [(random | dict(model.random))[name] for name in names]
    try:
        with building():
            outputs = [
                inputs.get(a, b)
                for a, b in zip(wanted, graphs.substituted(wanted, inputs), strict=True)
            ]
        draw = interpreted(list(inputs.values()), outputs, int(generator.integers(2**31)))
        each = [draw(*(values[i] for values in given.values())) for i in range(count)]
    except (NotImplementedError, ValueError, TypeError) as error:
        reason = str(error).partition("\n")[0]
        raise SpecError(
            f"PyMC cannot draw from this model ({reason}); give it proper priors"
        ) from None
    return dict(zip(names, map(np.array, zip(*each, strict=True)), strict=True))


def at_draws(
    model: Declared, tensors: Sequence[Any], values: Mapping[str, np.ndarray]
) -> list[np.ndarray]:
    """Those graphs of the free variables, at each draw of their `values`."""
    terms = [term for term in model.free if term.name in values]
    arrays = [values[term.name].astype(np.int64 if term.is_discrete else float) for term in terms]
    with building():
        program = Program([term.value for term in terms], prepare(list(tensors)))
        routine = program.specialize([array[0] for array in arrays])
    count, step, parts = len(arrays[0]), max(CELLS_AT_A_TIME // routine.widest, 1), []
    for start in range(0, count, step):
        with np.errstate(all="ignore"):
            results = routine(*(array[start : start + step] for array in arrays))
        batch = min(step, count - start)
        parts.append(
            [
                np.broadcast_to(r, (batch, *r.shape[r.ndim - t.ndim :]))
                for r, t in zip(results, tensors, strict=True)
            ]
        )
    return list(map(np.concatenate, zip(*parts, strict=True)))
