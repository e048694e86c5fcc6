"""The climb, by `pm.find_MAP` and its L-BFGS-B (Byrd, Lu, Nocedal and Zhu 1995).

It is given the model's log density in coordinates where the curvature at the start is 1 in every
direction. That makes it indifferent to units, and spares it from compiling the density again.
"""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.graph.rewriting.db import RewriteDatabaseQuery

from bayesfit.backend.building import building
from bayesfit.backend.threads import serial_scipy
from bayesfit.density.objective import Objective
from bayesfit.optimize.newton import History, whiten
from bayesfit.optimize.tolerances import FAR_LOG, ROUNDING, TINY

Gradient = Callable[[np.ndarray], tuple[float, np.ndarray]]
# Ordinary models converge in tens. On a ridge, which needs more, Newton's steps do better.
_MOST_ITERATIONS = 200
_CLOSE, _SHORTEST = 1e-4, 1e-6  # standard errors: left to Newton's method, and of the first step
_PENALTY = 10  # in log density: puts an impossible point clearly below the last iterate


class _InterruptedError(BaseException):
    """Carries Ctrl-C past the optimizer, which would take it for a request to stop early."""


class _LogDensity(Op):
    def __init__(self, gradient: Gradient) -> None:
        self.gradient = gradient

    def make_node(self, point: Any) -> Any:
        return Apply(self, [point], [pt.dscalar(), point.type()])

    def perform(self, node: Any, inputs: list[Any], outputs: list[Any]) -> None:
        try:
            value, outputs[1][0] = self.gradient(inputs[0])
        except KeyboardInterrupt:
            raise _InterruptedError from None
        outputs[0][0] = np.asarray(value)

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [cotangents[0] * outputs[1]]


def find_map(gradient: Gradient, size: int, **options: Any) -> tuple[np.ndarray, int]:
    """The point that `pm.find_MAP` returns from zero, and its number of iterations. Without
    `bounds`, its first step has length 1.
    """
    seen: dict[bytes, tuple[float, np.ndarray]] = {}
    iterate, height, iterations = np.zeros(size), 0.0, 0

    def finite(u: np.ndarray) -> tuple[float, np.ndarray]:
        if (key := u.tobytes()) not in seen:
            seen.clear()
            value, slope = gradient(u)
            if not np.isfinite(value):  # its line search needs a finite slope to back away on
                away, fall = u - iterate, _PENALTY + abs(height)
                value, slope = height - fall, -2 * fall * away / max(away @ away, TINY)
            seen[key] = value, slope
        return seen[key]

    def advance(result: Any) -> None:
        nonlocal iterate, height, iterations
        iterate, height, iterations = result.x.copy(), -float(result.fun), iterations + 1

    height = finite(iterate)[0]

    mode = Mode("py", RewriteDatabaseQuery(include=["merge"]))
    chatter = logging.getLogger("better_optimize")
    with building(), serial_scipy(), pm.Model(model=None) as model:
        node = _LogDensity(finite)
        pm.Potential("log_density", node(pm.Flat("point", shape=size))[0])
        level = chatter.level
        chatter.setLevel(logging.CRITICAL)
        try:
            found = pm.find_MAP(
                model=model,
                jitter=False,
                progressbar=False,
                return_inferencedata=False,
                callback=advance,
                compile_kwargs={"mode": mode},
                **options,
            )
        except _InterruptedError:
            raise KeyboardInterrupt from None
        finally:
            chatter.setLevel(level)
            del node.gradient  # the graph has cycles, which would keep the data in memory
    return found["point"], iterations


def ascend(
    objective: Objective, x: np.ndarray, history: History, basis: np.ndarray | None
) -> tuple[np.ndarray, int | None]:
    """Up from `x`, as `find_map`, unless it has no curvature. `basis` is any earlier whitening."""
    start, slope = objective.gradient(x)
    if not np.isfinite(start):
        return x, None
    if basis is None:
        basis = whiten(objective, x, np.zeros((len(x), 0)), slope).basis
    if not basis.shape[1]:
        return x, None
    distance = max(float(np.linalg.norm(slope @ basis)), _SHORTEST)
    scaled = basis * distance

    def gradient(u: np.ndarray) -> tuple[float, np.ndarray]:
        move = scaled @ u
        if np.abs(move[objective.bounded]).max(initial=0) > FAR_LOG:
            return -np.inf, u
        value, turned = objective.gradient(x + move) if u.any() else (start, slope)
        if np.isfinite(value) and (not history or value > history[-1][0]):
            history.append((value, x + move))
        return value - start, turned @ scaled

    options = {"maxiter": _MOST_ITERATIONS, "gtol": _CLOSE * distance, "ftol": ROUNDING}
    u, iterations = find_map(gradient, basis.shape[1], **options)
    return x + scaled @ u, iterations
