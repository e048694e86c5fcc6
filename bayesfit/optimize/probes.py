"""Probes of the objective's shape around a point, which trust values and not derivatives."""

import numpy as np

from bayesfit.density.objective import Objective
from bayesfit.optimize.newton import Whitening
from bayesfit.optimize.tolerances import FAR_LOG, TIE

# Steps in standard errors, of which any may pass. The fall must be within `_MISS` of this multiple
# of the parabola's, which leans high because a fall that is too slow is the worse sign.
_STEPS, _EXPECTED_FALL, _MISS = (0.03, 0.001, 0.3), 1.1, 0.5
# A straight line soon leaves a narrow ridge that bends. Steps this short come near rounding error,
# so each of four must agree, and more closely.
_SHORT_STEPS, _SHORT_MISS = (1e-4, 1e-5), 0.3
# An error this many times the conditional one suggests a flat direction, and a few are tried.
_VERY_LONG, _MOST_LONG = 1e3, 5
_DECADES, _BISECTIONS = 30.0, 9  # any unit's scale, to about 30%
_LONGEST_LOG = 3.0  # a longer step would leave the neighbourhood that is being described
_AT_A_WALL = 1e-9  # a scale that is this share of the value is only the distance to a wall
_SECANT, _SECANT_ROUNDS = 1.5, 3  # standard errors, which span many kinks; each round refines them
# Secant curvatures, where about 1 is expected: none, too little to trust, and the least used.
_NO_SECANT, _WEAK_SECANT, _LEAST_SECANT = 1e-10, 1e-3, 0.01
_NO_CHANGE, _RELATIVE_SLACK = 1e-8, 1e-11  # rounding: in a flat objective, and in a large sum


def is_quadratic(
    objective: Objective, x: np.ndarray, value: float, directions: np.ndarray
) -> np.ndarray:
    """For each direction of unit curvature, whether the objective falls as that curvature says."""
    agrees = np.zeros(directions.shape[1], dtype=bool)

    def shares_of_the_fall(*lengths: float) -> np.ndarray:
        steps = np.array(lengths)[:, None]
        moves = (steps[..., None] * directions[:, ~agrees].T).reshape(-1, len(x))
        return (value - objective.values(x + moves).reshape(len(steps), -1)) / (steps**2 / 2)

    for length in _STEPS:
        if not agrees.all():
            shares = shares_of_the_fall(length, -length)
            is_near = np.abs(shares.mean(axis=0) - _EXPECTED_FALL) < _MISS
            agrees[~agrees] = (shares > 0).all(axis=0) & is_near
    for length in _SHORT_STEPS:
        if not agrees.all():
            shares = shares_of_the_fall(length, -length, 2 * length, -2 * length)
            agrees[~agrees] = (np.abs(shares - 1) < _SHORT_MISS).all(axis=0)
    return agrees


def is_regular(objective: Objective, x: np.ndarray, value: float, whitening: Whitening) -> bool:
    """A direction that falls too fast spoils any blend of them all. One that does not fall would
    hide in a blend, but it shows as a very long one.
    """
    if whitening.null.size:
        return False
    if not (basis := whitening.basis).size:
        return True
    blends = np.random.default_rng(0).uniform(0.5, 1, (basis.shape[1], 2))
    blends[::2, 1] *= -1
    directions = basis @ (blends / np.linalg.norm(blends, axis=0))
    relative = basis / objective.curvature(x).scales[:, None]
    if np.abs(relative).max() > _VERY_LONG:
        _, lengths, turn = np.linalg.svd(relative, full_matrices=False)
        directions = np.hstack([directions, basis @ turn[lengths > _VERY_LONG][:_MOST_LONG].T])
    return bool(is_quadratic(objective, x, value, directions).all())


def conditional_scales(
    objective: Objective, x: np.ndarray, value: float, wide: bool = False
) -> np.ndarray:
    """How far each coordinate can move alone before the objective falls by about a half.

    It takes the nearer side or, if `wide`, the farther one: the nearer may be a wall or a step.
    With no fall on either side it is 1.
    """
    size = len(x)
    sides = np.concatenate([np.eye(size), -np.eye(size)])
    low, falls = np.full(2 * size, -_DECADES), np.zeros(2 * size)
    high = np.where(np.tile(objective.bounded, 2), 2.0, _DECADES)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        fall = value - objective.values(x + sides * 10.0 ** middle[:, None])
        beyond = fall > 0.5
        low, high = np.where(beyond, low, middle), np.where(beyond, middle, high)
        falls = np.where(beyond, fall, falls)
    lengths = np.where(falls > 0, 10.0**high, np.nan).reshape(2, size)
    found = np.nan_to_num((np.fmax if wide else np.fmin)(*lengths), nan=1.0)
    # A wall on one side, and no fall on the other.
    found = np.where(wide & (found < _AT_A_WALL * (1 + np.abs(x))), 1.0, found)
    # Far enough along an exactly flat coordinate, rounding error alone makes the objective fall.
    farthest: np.ndarray | float = np.inf
    if not wide:
        curvature = objective.curvature(x)
        farthest = np.where(curvature.felt, _VERY_LONG * curvature.scales, np.inf)
    return np.minimum(found, np.where(objective.bounded, _LONGEST_LOG, farthest))


def secant_basis(
    objective: Objective, x: np.ndarray, axes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Whitens by the change of the gradient over a standard error or two, which kinks do not upset.

    Returns that basis, and any directions in which nothing changes.
    """
    null = axes[:, :0]
    for attempt in range(_SECANT_ROUNDS if axes.shape[1] else 0):
        ends = [[objective.gradient(x + s * axis) for axis in axes.T] for s in (_SECANT, -_SECANT)]
        if not all(np.isfinite(value) for side in ends for value, _ in side):
            break
        matrix = np.array([b[1] - a[1] for a, b in zip(*ends, strict=True)]) @ axes / (2 * _SECANT)
        matrix = (matrix + matrix.T) / 2
        if attempt == 0:  # a step in the likelihood has no slope, though `axes` has felt it
            matrix += np.diag(np.abs(np.diag(matrix)) < _WEAK_SECANT)
        eigenvalues, vectors = np.linalg.eigh(matrix)
        directions = axes @ vectors
        if attempt == 0:
            flat = np.abs(eigenvalues) < _NO_SECANT
            centre = objective.value(x)
            flat &= np.abs(objective.values(x + directions.T) - centre) < _NO_CHANGE
            null = directions[:, flat]
            directions, eigenvalues = directions[:, ~flat], eigenvalues[~flat]
        elif eigenvalues.min() < _WEAK_SECANT:
            break
        axes = directions / np.sqrt(np.maximum(np.abs(eigenvalues), _LEAST_SECANT))
    return axes, null


def slack(value: float) -> float:
    """A change of the objective that is too small to count."""
    return TIE + _RELATIVE_SLACK * abs(value)


def far_logs(objective: Objective, x: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """The direction in which any logarithms have gone very far from the start."""
    return np.sign(x - origin) * (objective.bounded & (np.abs(x - origin) > FAR_LOG))
