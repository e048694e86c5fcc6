"""The search itself, by `pm.find_MAP`.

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
from bayesfit.optimize.newton import Trail, whiten

Gradient = Callable[[np.ndarray], tuple[float, np.ndarray]]
_LARGEST_LOG_MOVE = 12.0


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


def find_map(gradient: Gradient, size: int, **options: Any) -> np.ndarray:
    """The highest point that L-BFGS-B reaches from zero. Without `bounds`, its first step has
    length 1.
    """
    best: list[Any] = [-np.inf, np.zeros(size)]
    seen: dict[bytes, tuple[float, np.ndarray]] = {}

    def recorded(u: np.ndarray) -> tuple[float, np.ndarray]:
        if (key := u.tobytes()) not in seen:
            seen.clear()
            value, slope = gradient(u)
            if np.isfinite(value) and value > best[0]:
                best[:] = value, u.copy()
            if not np.isfinite(value):  # its line search needs a finite slope to back away on
                away = u - best[1]
                fall = 10 + abs(best[0]) if np.isfinite(best[0]) else 0.0
                value, slope = (
                    np.nan_to_num(best[0], neginf=0) - fall,
                    -2 * fall * away / max(away @ away, 1e-300),
                )
            seen[key] = value, slope
        return seen[key]

    mode = Mode("py", RewriteDatabaseQuery(include=["merge"]))
    chatter = logging.getLogger("better_optimize")
    with building(), serial_scipy(), pm.Model(model=None) as model:
        node = _LogDensity(recorded)
        pm.Potential("log_density", node(pm.Flat("point", shape=size))[0])
        level = chatter.level
        chatter.setLevel(logging.CRITICAL)
        try:
            pm.find_MAP(
                model=model,
                jitter=False,
                progressbar=False,
                compile_kwargs={"mode": mode},
                **options,
            )
        except _InterruptedError:
            raise KeyboardInterrupt from None
        finally:
            chatter.setLevel(level)
            del node.gradient  # the graph has cycles, which would keep the data in memory
    return best[1]


def ascend(
    objective: Objective, x: np.ndarray, trail: Trail, basis: np.ndarray | None
) -> np.ndarray:
    """Up from `x`. `basis` is an earlier whitening, if there is one."""
    start, slope = objective.gradient(x)
    if not np.isfinite(start):
        return x
    if basis is None:
        basis = whiten(objective, x, np.zeros((len(x), 0)), slope).basis
    if not basis.shape[1]:
        return x
    distance = max(float(np.linalg.norm(slope @ basis)), 1e-6)
    scaled = basis * distance

    def gradient(u: np.ndarray) -> tuple[float, np.ndarray]:
        move = scaled @ u
        if np.abs(move[objective.bounded]).max(initial=0) > _LARGEST_LOG_MOVE:
            return -np.inf, u
        value, turned = objective.gradient(x + move) if u.any() else (start, slope)
        if np.isfinite(value) and (not trail or value > trail[-1][0]):
            trail.append((value, x + move))
        return value - start, turned @ scaled

    options = {"maxiter": 25 if objective.cheap else 60, "gtol": 1e-4 * distance, "ftol": 1e-12}
    return x + scaled @ find_map(gradient, basis.shape[1], **options)
