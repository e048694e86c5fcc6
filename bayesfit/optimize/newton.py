"""Local ascent: Newton's method where the objective is smooth (Nocedal and Wright 2006, chapter 3),
and BFGS where it may not be (Lewis and Overton 2013).
"""

from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
from scipy.linalg import null_space

from bayesfit.density.cholesky import inverse_factor
from bayesfit.density.objective import HESSIAN_IS_EXPENSIVE, NO_CURVATURE, Curvature, Objective
from bayesfit.optimize.tolerances import CONVERGED, REAL_CHANGE, ROUNDING, TINY

History = list[tuple[float, np.ndarray]]  # the points passed on the way up, with their values
FARTHEST = 250.0  # a logarithm past this is about to overflow when squared
EXACT = 1e-17  # a squared Newton decrement that only rounding error ends
_MOST_STEPS, _MOST_BFGS_STEPS = 200, 100  # so many are taken only along a ridge
# A logarithm that leaps too far lands where the gradient has vanished, and stays there.
_LONGEST_LOG_STEP, _LONGEST_LOG_TRY = 3.0, 9.0
_WELL_CURVED, _EPSILON = 1e3 * NO_CURVATURE, 1e-15  # safe for Cholesky; lost beside the largest
_REUSE, _STALLED = 0.05, 0.8  # ratios of successive decrements: quadratic convergence, and none
# A step gains half the decrement on a parabola. Outside these shares, another length does better.
_POOR_GAIN, _HIGH_GAIN = 0.25, 0.6
# A value's relative error; and a gain so small that, under this decrement, the gradient is surer.
_VALUE_ERROR, _UNSEEN_GAIN, _NEARLY_THERE = 1e-13, 1e-9, 1e-7
_SADDLE_GAIN, _LEAST_GAIN = 1e-7, 1e-11  # above that error, so that noise is not taken for progress
_MOST_CHECKED = 4  # of a batch's best points, each of which takes a gradient
# Step lengths. A cheap objective takes a whole batch for the price of one value, so it gets many.
_LENGTHS, _BACKTRACKS = 2.0 ** np.arange(3, -50, -1), 0.3 ** np.arange(30)
_SADDLE_LENGTHS, _FEW_LENGTHS = 2.0 ** np.arange(3, -40, -1), 4.0 ** np.arange(0, -4, -1)
_LONGER = [2, 4, 8]
# Levenberg and Marquardt's dampings of relative moves, in which no size is under this many errors.
_DAMPINGS, _LEAST_SIZE = 10.0 ** np.arange(-3, 9, 0.5), 1e-3
_ARMIJO = 0.05  # of the promised gain; strict, since each step costs a Hessian
_WOLFE_GAIN, _WOLFE_SLOPE = 1e-4, 0.9  # Wolfe's conditions, as Nocedal and Wright advise for BFGS
_FUTILE = 10  # a try that promises less than the tolerance over this is not worth shortening
# Its first try is at most this many standard errors. It grows to a limit, or halves to rounding.
_FIRST_TRY, _GROWTH, _LONGEST_TRY, _MOST_TRIES = 4, 3, 1e3, 45


@dataclass(frozen=True, eq=False)
class Whitening:
    """`basis` has unit curvature along each column, `null` has none, and `saddle` bends upward."""

    basis: np.ndarray
    null: np.ndarray
    saddle: np.ndarray | None = None


_WHITENINGS: WeakKeyDictionary[Curvature, Whitening] = WeakKeyDictionary()


def whiten(
    objective: Objective, x: np.ndarray, pinned: np.ndarray, gradient: np.ndarray | None = None
) -> Whitening:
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
        return _whitening(axes, matrix)
    if curvature not in _WHITENINGS:
        _WHITENINGS[curvature] = _whitening(axes, matrix)
    return _WHITENINGS[curvature]


def _whitening(axes: np.ndarray, matrix: np.ndarray) -> Whitening:
    if (factor := inverse_factor(matrix, _WELL_CURVED)) is not None:
        return Whitening(axes @ factor, axes[:, :0])
    eigenvalues, vectors = np.linalg.eigh(matrix)
    directions, sizes = axes @ vectors, np.abs(eigenvalues)
    curved = sizes > max(NO_CURVATURE, _EPSILON * sizes.max())
    saddle = directions[:, 0] / np.sqrt(sizes[0]) if curved[0] and eigenvalues[0] < 0 else None
    return Whitening(directions[:, curved] / np.sqrt(sizes[curved]), directions[:, ~curved], saddle)


def restricted(
    axes: np.ndarray, matrix: np.ndarray, pinned: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    normals = pinned.T @ axes
    sizes = np.abs(normals).max(axis=1, keepdims=True)
    free = null_space(np.nan_to_num(normals / sizes), rcond=ROUNDING)
    moves = axes @ free
    moves[np.nonzero(pinned[:, (pinned != 0).sum(axis=0) == 1])[0]] = 0.0
    return moves, free.T @ matrix @ free


@dataclass(frozen=True, eq=False)
class NewtonResult:
    """Where an ascent ended. `decrement` is the squared Newton decrement: twice the gain left.

    Along a narrow ridge that bends, that is far too little, and it is `still_rising` at the end.
    """

    x: np.ndarray
    value: float
    decrement: float
    still_rising: bool = False

    @property
    def converged(self) -> bool:
        return self.decrement < CONVERGED


def newton(
    objective: Objective,
    x: np.ndarray,
    pinned: np.ndarray,
    history: History,
    tolerance: float = EXACT,
    steps: int = _MOST_STEPS,
) -> NewtonResult:
    value, gradient = objective.gradient(x)
    whitening, decrement = None, np.inf
    for _ in range(steps):
        if not np.isfinite(value) or np.abs(x[objective.bounded]).max(initial=0) > FARTHEST:
            return NewtonResult(x, value, np.inf)
        history.append((value, x))
        before = decrement
        # While the steps shrink fast, an expensive Hessian serves for several.
        fresh = (
            whitening is None
            or objective.cheap
            or not np.sum((gradient @ whitening.basis) ** 2) < _REUSE * min(before, 1.0)
        )
        if fresh:
            whitening = whiten(objective, x, pinned, gradient)
        assert whitening is not None
        whitened = gradient @ whitening.basis
        step, decrement = whitening.basis @ whitened, float(whitened @ whitened)
        slide = gradient @ whitening.null
        if (rise := float(np.linalg.norm(slide))) > REAL_CHANGE:  # a straight slope, as in a tail
            step, decrement = step + whitening.null @ slide / rise, max(decrement, rise)
        if whitening.saddle is not None and decrement < 1:
            better = _off_the_saddle(objective, x, value, whitening.saddle)
            if better is not None:
                x, whitening, decrement = better, None, np.inf
                value, gradient = objective.gradient(x)
                continue
        if decrement < tolerance or (before < ROUNDING and decrement > _STALLED * before):
            break
        noise = _VALUE_ERROR * (1 + abs(value)) + _UNSEEN_GAIN * (decrement < _NEARLY_THERE)
        moved, slope = objective.gradient(x + step)
        gain = moved - value
        if objective.size >= HESSIAN_IS_EXPENSIVE and _HIGH_GAIN * decrement + noise < gain < 1:
            # Down an exponential tail, each of Newton's steps goes only so far.
            farther = x + _allowed(objective, np.outer(_LONGER, step))
            if (better := best_of(objective, farther, moved)) is not None:
                x, whitening = better, None
                value, gradient = objective.gradient(x)
                continue
        if gain > _POOR_GAIN * decrement - noise and (
            gain < _HIGH_GAIN * decrement + noise or not objective.cheap
        ):
            x, value, gradient = x + step, moved, slope
            continue
        better = _search(objective, x, value, step, gradient, whitening)
        if better is None and fresh:
            break
        whitening = None
        if better is not None:
            x = better
            value, gradient = objective.gradient(x)
    else:
        still_rising = value - history[-steps // 2][0] > CONVERGED
        return NewtonResult(x, value, decrement, still_rising)
    return NewtonResult(x, value, decrement)


def _allowed(objective: Objective, moves: np.ndarray) -> np.ndarray:
    return moves[np.abs(moves[:, objective.bounded]).max(axis=1, initial=0) <= _LONGEST_LOG_TRY]


def best_of(
    objective: Objective, points: np.ndarray, to_beat: float, checked: int = _MOST_CHECKED
) -> np.ndarray | None:
    """The best of `points` with a usable gradient, if it beats `to_beat`."""
    values = objective.values(points) if len(points) else np.zeros(0)
    for i in np.argsort(-values, kind="stable")[:checked]:
        if values[i] > to_beat and np.isfinite(objective.gradient(points[i])[0]):
            return points[i]
    return None


def _off_the_saddle(
    objective: Objective, x: np.ndarray, value: float, direction: np.ndarray
) -> np.ndarray | None:
    moves = np.outer(_SADDLE_LENGTHS if objective.cheap else _FEW_LENGTHS, direction)
    points = x + _allowed(objective, np.vstack([moves, -moves]))
    return best_of(objective, points, value + _SADDLE_GAIN)


def _search(
    objective: Objective,
    x: np.ndarray,
    value: float,
    step: np.ndarray,
    gradient: np.ndarray,
    whitening: Whitening,
) -> np.ndarray | None:
    """A better point along the step, or along the path that bends toward the gradient."""
    if not objective.cheap:
        for move in _allowed(objective, np.outer(_BACKTRACKS, step)):
            if gradient @ move < _LEAST_GAIN * (1 + abs(value)):
                break
            if objective.value(x + move) > value + _ARMIJO * (gradient @ move):
                return x + move
        return None
    lengths = np.linalg.norm(whitening.basis, axis=1)
    moves = [np.outer(_LENGTHS, step)]
    if whitening.basis.shape[1] > 1 and np.isfinite(lengths).all():
        sizes = np.maximum(np.abs(x), _LEAST_SIZE * lengths + TINY)
        sizes[objective.bounded] = 1.0
        _, stretch, turn = np.linalg.svd(whitening.basis / sizes[:, None], full_matrices=False)
        directions = whitening.basis @ turn.T
        moves.append((gradient @ directions) / (1 + np.outer(_DAMPINGS, stretch**2)) @ directions.T)
    return best_of(objective, x + _allowed(objective, np.concatenate(moves)), value)


def bfgs(
    gradient_of: Callable[[np.ndarray], tuple[float, np.ndarray]],
    u: np.ndarray,
    inverse: np.ndarray,
    tolerance: float,
    steps: int = _MOST_BFGS_STEPS,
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
        short, long, found = 0.0, np.inf, None
        length = min(1.0, _FIRST_TRY / np.linalg.norm(direction))
        for _ in range(_MOST_TRIES):
            moved, turned = gradient_of(u + length * direction)
            if not moved > value + _WOLFE_GAIN * length * slope:
                long = length
            else:
                short, found = length, (moved, turned)
                if turned @ direction < _WOLFE_SLOPE * slope or length > _LONGEST_TRY:
                    break
            if length * slope < tolerance / _FUTILE:
                break
            length = _GROWTH * length if long == np.inf else (short + long) / 2
        if found is None:
            break
        move, change = short * direction, gradient - found[1]
        u, (value, gradient) = u + move, found
        if (overlap := move @ change) > ROUNDING * short * slope:
            image = inverse @ change
            other = ((1 + change @ image / overlap) * move / 2 - image) / overlap
            inverse += np.array([move, other]).T @ np.array([other, move])
    return u, value, gradient
