"""The least and the greatest value of any function of the parameters, over a confidence region.

These are the ends of its profile interval (Neale and Miller 1997). They are found as a constrained
optimization, so the function may bend, have kinks, or pass through infinity as a ratio does.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

_ZOOM_POINTS, _ZOOMS = 17, 7  # each zoom is eight times as close
_POLE_GROWTH = 30.0  # over the last three zooms, where a smooth maximum hardly grows at all
_OUTSIDE = 2e-3  # in squared standard errors: how far out of the region a solution may lie
_OPTIONS = {"maxiter": 60, "ftol": 1e-7}  # from a walked start, SLSQP needs few steps or fails
_FARTHEST, _IMPOSSIBLE = 1e9, -1e6  # finite stand-ins, since SLSQP cannot take an infinity


@dataclass(frozen=True, eq=False)
class Region:
    """The points `u` at which `constraint` is 0 or more; it gives that with its gradient. The
    region is about a ball around zero. `values` gives the function at a batch of points, and
    `slope` its gradient at one. `scale` is about its standard error.
    """

    constraint: Callable[[np.ndarray], tuple[float, np.ndarray]]
    values: Callable[[np.ndarray], np.ndarray]
    slope: Callable[[np.ndarray], np.ndarray]
    scale: float

    def holds(self, u: np.ndarray) -> bool:
        return self.constraint(u)[0] > -_OUTSIDE

    def has_pole(self, start: np.ndarray, ends: np.ndarray, side: int) -> bool:
        """Whether the function goes to that side's infinity inside the region, on a line from
        `start` to one of the `ends`.
        """
        low, high, heights = np.zeros(len(ends)), np.ones(len(ends)), []
        every, here = np.arange(len(ends)), self.values(start[None])[0]
        for _ in range(_ZOOMS):
            steps = np.linspace(low, high, _ZOOM_POINTS)
            points = start + steps[..., None] * (ends - start)
            values = side * (self.values(points.reshape(-1, len(start))) - here)
            values = values.reshape(steps.shape)
            best = np.nan_to_num(values, nan=-np.inf).argmax(axis=0)
            low, high = (steps[np.clip(best + k, 0, _ZOOM_POINTS - 1), every] for k in (-1, 1))
            heights.append(values[best, every])
        growing = heights[-1] > _POLE_GROWTH * np.maximum(heights[-4], self.scale)
        return any(map(self.holds, points[best, every][growing]))

    def farthest(self, start: np.ndarray, side: int) -> np.ndarray:
        """The best point of the region that a search from `start` meets; or else `start`."""
        from scipy.optimize import minimize

        centre = self.values(np.zeros((1, len(start))))[0]
        best: list = [-np.inf, start]

        def distance(u: np.ndarray) -> float:
            return float(side * (self.values(u[None])[0] - centre) / self.scale)

        def objective(u: np.ndarray) -> float:
            if (away := distance(u)) > best[0] and self.holds(u):
                best[:] = away, u.copy()
            away = np.nan_to_num(away, nan=-_FARTHEST, posinf=_FARTHEST, neginf=-_FARTHEST)
            return -float(np.arcsinh(away))

        def gradient(u: np.ndarray) -> np.ndarray:
            return np.nan_to_num(-side * self.slope(u) / self.scale / np.hypot(1, distance(u)))

        inside = {
            "type": "ineq",
            "fun": lambda u: max(self.constraint(u)[0], _IMPOSSIBLE),
            "jac": lambda u: self.constraint(u)[1],
        }
        found = minimize(
            objective, start, jac=gradient, method="SLSQP", constraints=inside, options=_OPTIONS
        ).x
        is_best = self.holds(found) and distance(found) > best[0] - _OUTSIDE
        return found if is_best else best[1]
