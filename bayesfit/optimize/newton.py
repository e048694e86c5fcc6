"""Local ascent: Newton's method where the objective is smooth, BFGS where it may not be."""

from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from scipy.linalg import null_space

from bayesfit.density.cholesky import inverse_factor
from bayesfit.density.objective import NO_CURVATURE, Curvature, Objective

Trail = list[tuple[float, np.ndarray]]  # the points passed on the way up, with their values
FARTHEST = 250.0  # a logarithm past this is about to overflow when squared
_LONGEST_LOG_STEP = 3.0
_CREEP = 1e-5  # gained over the later half of the steps, where a converged ascent gains nothing
_EXPENSIVE_SIZE = 100  # parameters, with which a Hessian costs far more than a few values


@dataclass(frozen=True, eq=False)
class Frame:
    """`basis` has unit curvature along each column, `null` has none, and `rising` bends upward."""

    basis: np.ndarray
    null: np.ndarray
    rising: np.ndarray | None = None


_FRAMES: WeakKeyDictionary[Curvature, Frame] = WeakKeyDictionary()


def whiten(
    objective: Objective, x: np.ndarray, pinned: np.ndarray, gradient: np.ndarray | None = None
) -> Frame:
    """The curvature among moves orthogonal to the columns of `pinned`.

    Given the `gradient`, logarithms get enough added curvature that no step in them is wild.
    """
    curvature = objective.curvature(x)
    axes, matrix = curvature.axes, curvature.matrix
    if gradient is not None and objective.bounded.any():
        logs = axes[objective.bounded]
        matrix = matrix + logs.T * (np.abs(gradient[objective.bounded]) / _LONGEST_LOG_STEP) @ logs
    if pinned.shape[1]:
        axes, matrix = restricted(axes, matrix, pinned)
    if matrix is not curvature.matrix:
        return _frame(axes, matrix)
    if curvature not in _FRAMES:
        _FRAMES[curvature] = _frame(axes, matrix)
    return _FRAMES[curvature]


def _frame(axes: np.ndarray, matrix: np.ndarray) -> Frame:
    if (factor := inverse_factor(matrix, 1e3 * NO_CURVATURE)) is not None:
        return Frame(axes @ factor, axes[:, :0])
    eigenvalues, vectors = np.linalg.eigh(matrix)
    directions, sizes = axes @ vectors, np.abs(eigenvalues)
    curved = sizes > max(NO_CURVATURE, 1e-15 * sizes.max())
    rising = directions[:, 0] / np.sqrt(sizes[0]) if curved[0] and eigenvalues[0] < 0 else None
    return Frame(directions[:, curved] / np.sqrt(sizes[curved]), directions[:, ~curved], rising)


def restricted(
    axes: np.ndarray, matrix: np.ndarray, pinned: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    normals = pinned.T @ axes
    sizes = np.abs(normals).max(axis=1, keepdims=True)
    free = null_space(np.nan_to_num(normals / sizes), rcond=1e-12)
    moves = axes @ free
    moves[np.nonzero(pinned[:, (pinned != 0).sum(axis=0) == 1])[0]] = 0.0
    return moves, free.T @ matrix @ free


@dataclass(frozen=True, eq=False)
class Top:
    """Where an ascent ended. `remaining` is twice the gain that Newton's method still expects.

    Along a narrow ridge that bends, it expects far too little, and `crept` on to its last step.
    """

    x: np.ndarray
    value: float
    remaining: float
    crept: bool = False

    @property
    def converged(self) -> bool:
        return self.remaining < 1e-5


def newton(
    objective: Objective,
    x: np.ndarray,
    pinned: np.ndarray,
    trail: Trail,
    tolerance: float = 1e-17,
    steps: int = 200,
) -> Top:
    value, gradient = objective.gradient(x)
    frame, remaining, fresh = None, np.inf, False
    for _ in range(steps):
        if not np.isfinite(value) or np.abs(x[objective.bounded]).max(initial=0) > FARTHEST:
            return Top(x, value, np.inf)
        trail.append((value, x))
        before = remaining
        # While the steps shrink fast, a dear Hessian serves for several of them.
        fresh = (
            frame is None
            or objective.cheap
            or not np.sum((gradient @ frame.basis) ** 2) < 0.05 * min(before, 1.0)
        )
        if fresh:
            frame = whiten(objective, x, pinned, gradient)
        assert frame is not None
        whitened = gradient @ frame.basis
        step, remaining = frame.basis @ whitened, float(whitened @ whitened)
        slide = gradient @ frame.null
        if (rise := float(np.linalg.norm(slide))) > 1e-3:  # a straight slope, as far out in a tail
            step, remaining = step + frame.null @ slide / rise, max(remaining, rise)
        if frame.rising is not None and remaining < 1:
            better = _best_along(objective, x, value + 1e-7, [frame.rising, -frame.rising])
            if better is not None:
                x, frame, remaining = better, None, np.inf
                value, gradient = objective.gradient(x)
                continue
        if remaining < tolerance or (before < 1e-12 and remaining > 0.8 * before):
            break
        noise = 1e-13 * (1 + abs(value)) + 1e-9 * (remaining < 1e-7)
        moved, slope = objective.gradient(x + step)
        gain = moved - value
        if objective.size >= _EXPENSIVE_SIZE and 0.6 * remaining + noise < gain < 1:
            # Down an exponential tail, each of Newton's steps goes only so far.
            farther = x + _allowed(objective, np.outer([2, 4, 8], step))
            if (better := best_of(objective, farther, moved)) is not None:
                x, frame = better, None
                value, gradient = objective.gradient(x)
                continue
        if gain > 0.25 * remaining - noise and (
            gain < 0.6 * remaining + noise or not objective.cheap
        ):
            x, value, gradient = x + step, moved, slope
            continue
        better = _search(objective, x, value, step, gradient, frame)
        if better is None and fresh:
            break
        frame = None
        if better is not None:
            x = better
            value, gradient = objective.gradient(x)
    else:
        return Top(x, value, remaining, crept=value - trail[-steps // 2][0] > _CREEP)
    return Top(x, value, remaining)


def _allowed(objective: Objective, moves: np.ndarray) -> np.ndarray:
    """A logarithm that leaps too far lands where the gradient has vanished, and stays there."""
    return moves[
        np.abs(moves[:, objective.bounded]).max(axis=1, initial=0) <= 3 * _LONGEST_LOG_STEP
    ]


def best_of(objective: Objective, points: np.ndarray, to_beat: float) -> np.ndarray | None:
    """The best of `points` with a usable gradient, if it beats `to_beat`."""
    values = objective.values(points) if len(points) else np.zeros(0)
    for i in np.argsort(-values, kind="stable")[:4]:
        if values[i] > to_beat and np.isfinite(objective.gradient(points[i])[0]):
            return points[i]
    return None


def _best_along(
    objective: Objective, x: np.ndarray, to_beat: float, directions: list[np.ndarray]
) -> np.ndarray | None:
    lengths = 2.0 ** np.arange(3, -40, -1) if objective.cheap else 4.0 ** np.arange(0, -4, -1)
    moves = np.concatenate([np.outer(lengths, direction) for direction in directions])
    return best_of(objective, x + _allowed(objective, moves), to_beat)


def _search(
    objective: Objective,
    x: np.ndarray,
    value: float,
    step: np.ndarray,
    gradient: np.ndarray,
    frame: Frame,
) -> np.ndarray | None:
    """A better point along the step, or along the path that bends toward the gradient."""
    if not objective.cheap:
        for move in _allowed(objective, np.outer(0.3 ** np.arange(30), step)):
            if gradient @ move < 1e-11 * (1 + abs(value)):
                break
            if objective.value(x + move) > value + 0.05 * (gradient @ move):
                return x + move
        return None
    lengths = np.sqrt((frame.basis**2).sum(axis=1))
    moves = [np.outer(2.0 ** np.arange(3, -50, -1), step)]
    if frame.basis.shape[1] > 1 and np.isfinite(lengths).all():
        sizes = np.maximum(np.abs(x), np.where(objective.bounded, 1.0, 1e-3 * lengths + 1e-300))
        sizes[objective.bounded] = 1.0
        _, stretch, turn = np.linalg.svd(frame.basis / sizes[:, None], full_matrices=False)
        directions = frame.basis @ turn.T
        dampings = 10.0 ** np.arange(-3, 9, 0.5)[:, None]
        moves.append((gradient @ directions) / (1 + dampings * stretch**2) @ directions.T)
    return best_of(objective, x + _allowed(objective, np.concatenate(moves)), value)


def bfgs(
    gradient_of: Callable[[np.ndarray], tuple[float, np.ndarray]],
    u: np.ndarray,
    inverse: np.ndarray,
    tolerance: float,
    steps: int = 100,
) -> tuple[np.ndarray, float, np.ndarray]:
    """Ascends from `u` within the range of `inverse`, the inverse curvature, which it updates.

    Its line search only bisects, so kinks and impossible points do not stop it.
    """
    value, gradient = gradient_of(u)
    for _ in range(steps if np.isfinite(value) else 0):
        direction = inverse @ gradient
        slope = direction @ gradient
        if slope < tolerance:
            break
        short, long, length, found = 0.0, np.inf, min(1.0, 4 / np.linalg.norm(direction)), None
        for _ in range(45):
            moved, turned = gradient_of(u + length * direction)
            if not moved > value + 1e-4 * length * slope:
                long = length
            else:
                short, found = length, (moved, turned)
                if turned @ direction < 0.9 * slope or length > 1e3:
                    break
            if length * slope < tolerance / 10:
                break
            length = 3 * length if long == np.inf else (short + long) / 2
        if found is None:
            break
        move, change = short * direction, gradient - found[1]
        u, (value, gradient) = u + move, found
        if (overlap := move @ change) > 1e-12 * short * slope:
            image = inverse @ change
            other = ((1 + change @ image / overlap) * move / 2 - image) / overlap
            inverse += np.array([move, other]).T @ np.array([other, move])
    return u, value, gradient
