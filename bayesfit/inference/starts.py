"""Where searches begin."""

import numpy as np

from bayesfit.binding.values import Known, Value, walk
from bayesfit.compiler.density import Density
from bayesfit.compiler.likelihood import Block
from bayesfit.inference.climb import newton
from bayesfit.inference.objective import Objective

_LOG_MOVES = np.array([s * m for m in (0.5, 1, 2, 3, 4, 6, 8, 11, 16, 23, 32) for s in (1, -1)])
_MAGNITUDES = np.array([s * 10.0**e for e in np.arange(-9, 10, 0.5) for s in (1, -1)])
_MOST_SCANNED = 40


def landmarks(density: Density) -> np.ndarray:
    """Values from the data, any of which a location or a threshold may lie near."""
    lines = density.bound.observed
    columns = [line.data for line in lines]
    columns += [
        v.array
        for line in lines
        for v in walk(line.law.values)
        if isinstance(v, Known) and v.rows and v.ndim == 1
    ][:4]
    shares = np.linspace(0, 1, 61)
    found = [
        np.quantile(c.ravel()[:: 1 + c.size // 5000], shares, method="nearest") for c in columns
    ]
    values = np.unique(np.concatenate(found))
    return values[np.isfinite(values)]


def _alternatives(objective: Objective, x: np.ndarray, j: int, marks: np.ndarray) -> np.ndarray:
    """`x` with other values of one coordinate, in increasing order."""
    if objective.bounded[j]:
        tried = np.concatenate([x[j] + _LOG_MOVES, np.log(marks[marks > 0])])
        tried = np.concatenate([tried, np.linspace(-5, 5, 41)]) if len(marks) else tried
    else:
        tried = np.concatenate([marks, _MAGNITUDES])
    points = np.tile(x, (len(tried), 1))
    points[:, j] = np.sort(tried)
    return points


def scan_logs(objective: Objective, x: np.ndarray) -> np.ndarray:
    """Brings each scale to the right order of magnitude."""
    logs = np.flatnonzero(objective.bounded).tolist()
    if not 0 < len(logs) <= _MOST_SCANNED:
        return x
    value = objective.value(x)
    for j in logs:
        points = _alternatives(objective, x, j, np.zeros(0))
        values = objective.values(points)
        if values.max() > value + 2:
            # Of nearly equal points, the nearest: a far one may lie where the gradient is gone.
            near = np.where(
                values >= values.max() - 1, np.abs(points[:, j] - x[j]), np.inf
            ).argmin()
            x, value = points[near], values[near]
    return x


def possible(objective: Objective, x: np.ndarray) -> np.ndarray | None:
    """A point near `x` at which the data could have arisen."""
    if np.isfinite(objective.gradient(x)[0]):
        return x
    marks, generator = landmarks(objective.density), np.random.default_rng(0)
    batches = [_alternatives(objective, x, j, marks) for j in range(min(len(x), _MOST_SCANNED))]
    scattered = generator.choice(_MAGNITUDES, (500, len(x)))
    batches.append(np.where(objective.bounded, generator.normal(x, 6, scattered.shape), scattered))
    batches.append(x + generator.normal(size=(100, len(x))))
    for points in batches if len(x) else ():
        values = objective.values(points)
        order = np.argsort(-values, kind="stable")[: np.isfinite(values).sum()]
        for point in points[order[:10]]:
            if np.isfinite(objective.gradient(point)[0]):
                return point
    return None


def _location(block: Block) -> Value | None:
    if any(law.name == "Mixture" for law in block.law.walk()):
        return None
    core = block.law.core
    location = core.arguments.get(core.distribution.location)
    return location if location is not None and location.unknowns else None


def least_squares(objective: Objective, x: np.ndarray) -> np.ndarray:
    """Fits each line's location to its response, which from afar is surer than the likelihood."""
    density = objective.density
    if density.traits.normal_mean is not None:
        return newton(objective, x, np.eye(len(x))[:, objective.bounded], [], steps=1).x
    blocks = [block for block in density.thinned(2000).lines if _location(block)]
    if not blocks or len(x) > 100:
        return x
    from scipy.optimize import least_squares as solve

    parts = []
    for block in blocks:
        response = block.response
        if block.law.core.distribution.logarithmic:
            response = np.log(np.maximum(response, response[response > 0].min(initial=1.0)))
        location = _location(block)
        assert location is not None
        parts.append((block, block.evaluator(location), response))

    def residuals(points: np.ndarray) -> np.ndarray:
        c, found = objective.forward(points)[1], []
        for block, evaluator, response in parts:
            slots = {slot.name: v for slot, v in zip(block.slots, block.inputs(c), strict=True)}
            (fitted,) = evaluator(slots, len(points))
            fitted = fitted.reshape(
                len(points), *[1] * (response.ndim + 1 - fitted.ndim), *fitted.shape[1:]
            )
            roots = np.sqrt(np.abs(block.weights)).reshape(-1, *[1] * (response.ndim - 1))
            found.append(((fitted - response) * roots).reshape(len(points), -1))
        return np.hstack(found)

    rounding = 1e-14 * max(np.abs(response).max() for _, _, response in parts)

    def jacobian(point: np.ndarray) -> np.ndarray:
        steps = 1e-6 * np.where(objective.bounded | (point == 0), 1.0, np.abs(point))
        ahead, behind = np.split(
            residuals(point + np.concatenate([np.diag(steps), -np.diag(steps)])), 2
        )
        changes = np.nan_to_num(ahead - behind, posinf=0.0, neginf=0.0)
        changes[np.abs(changes).max(axis=1) < rounding] = 0.0
        return changes.T / (2 * steps)

    if not np.isfinite(np.square(residuals(x[None])).sum()):
        return x
    best, least = x, np.inf
    # Each scaling of the trust region reaches answers that the other misses.
    for scale in ("jac",) if density.traits.regression else (1.0, "jac"):
        try:
            found = solve(
                lambda point: residuals(point[None])[0],
                x,
                jacobian,
                x_scale=scale,
                ftol=1e-11,
                xtol=1e-11,
                gtol=None,
                max_nfev=_evaluations(objective),
            )
        except (ValueError, np.linalg.LinAlgError):
            continue
        if found.cost < least * (1 - 1e-6):
            best, least = found.x, found.cost
    return np.where(objective.bounded, np.clip(best, x - 15, x + 15), best)


def _evaluations(objective: Objective) -> int:
    return 25 if objective.density.traits.cornered or objective.density.traits.regression else 1500
