"""Models with too many parameters for a Hessian, or too much symmetry for one to mean anything."""

from dataclasses import replace

import numpy as np

from bayesfit.density.axes import Axes
from bayesfit.density.estimands import Estimands
from bayesfit.density.log_density import LogDensity
from bayesfit.density.objective import Objective
from bayesfit.optimize.find_map import find_map
from bayesfit.optimize.kinks import Kinks, Unkinked, climb_with_kinks, find_kinks
from bayesfit.optimize.mode import Mode
from bayesfit.optimize.starts import possible, scan_logs
from bayesfit.optimize.tolerances import REAL_CHANGE, ROUNDING

MOST_FOR_A_HESSIAN = 2_500  # parameters: 50 MB, and seconds for each factorization
_MOST_IN_A_SOFTMAX = 400  # whose Hessian takes a Gram matrix for each pair of classes
# What may be left to gain, as a share of the objective.
_ROUGH, _CLOSE, _EXACT = 1e-6, 1e-7, 1e-12
_EXPENSIVE = 20_000  # microseconds for an evaluation, past which a MAP is only taken to _ROUGH
_ROUNDS = (50, 100, 200, 400, 800, *[1_600] * 6)  # L-BFGS iterations, each on fresh axes
_CERTAINTY = -1e-3  # a log-likelihood at which every outcome is predicted surely
_COLLAPSE = 14.0  # the fall in a scale's logarithm that only an exact fit explains
# Conjugate gradients stop once the squared residual has shrunk this much, or once this many more
# steps like the last would not change the verdict.
_SOLVED, _PATIENCE, _MOST_CONJUGATE_STEPS = 1e-4, 20, 100
_DIFFERENCE = 1e-4  # in standard errors, for a Hessian-vector product: truncation against rounding
_BACK_UP = 5  # in a collapsed logarithm; if undoing that much loses over 1, it is still gaining
_FIRST_SPREAD = 0.5  # of a hidden unit's input, at which it is still nearly linear
_FEW_FLAT = 100  # parameters with flat priors, for which a MAP is not worth two more climbs
_PUSHES, _SIGNS = 16, 8  # random directions, which give the sizes of moves well enough to compare
# In standard errors. A flat direction keeps much of a push, and each of its coordinates a little;
# less is the search's own error. One that runs away also moved late in the climb.
_FLAT_KEEPS, _COORDINATE_KEEPS, _LATE_MOVE = 0.02, 2e-4, 0.3
_CANCELLED = 0.01  # of the change that a row's coordinates would make with other signs


def is_large(density: LogDensity) -> bool:
    most = _MOST_IN_A_SOFTMAX if density.traits.multiclass else MOST_FOR_A_HESSIAN
    return density.size > most or density.traits.layered


def break_symmetry(objective: Objective, x: np.ndarray) -> np.ndarray:
    """Hidden units that start alike stay alike, so each weight starts at its own small value."""
    if not objective.density.traits.layered:
        return x
    generator, move = np.random.default_rng(0), np.zeros(len(x))
    for parameter in objective.prior.continuous:
        place = objective.prior.slices[parameter.name]
        if parameter.shape and np.ptp(x[place]) == 0:
            spread = _FIRST_SPREAD / np.sqrt(parameter.shape[0])
            move[place] = generator.normal(0, spread, len(x[place]))
    return x + objective.density.unsaturated(x, move, objective.choice)


def first_order(objective: Objective, x: np.ndarray) -> tuple[Mode, int]:
    """The mode that L-BFGS reaches from `x`, checked by a Hessian-free Newton step (Nocedal and
    Wright 2006, section 7.1); and its number of iterations.
    """
    if (start := possible(objective, x)) is None:
        return Mode(x, -np.inf, objective.choice, None, "not_converged"), 0
    climber = _Climber(objective, scan_logs(objective, start))
    traits = objective.density.traits
    quick = objective.cost > _EXPENSIVE or objective.target == "posterior"
    if traits.layered or traits.nonsmooth:
        mode = climber.climb(climber.start, _ROUGH if quick or traits.nonsmooth else _CLOSE)
    elif _may_lack_a_peak(objective):
        mode = _examined(climber)
    else:
        mode = climber.climb(climber.start, _ROUGH if quick else _EXACT)
    return mode, climber.iterations


def _may_lack_a_peak(objective: Objective) -> bool:
    flat = int(objective.prior.flat.sum())
    return objective.target == "mle" or (objective.target == "map" and flat > _FEW_FLAT)


def _examined(climber: "_Climber") -> Mode:
    """A coordinate that does not come back when it is pushed has no single best value. If it also
    went far while the objective gained next to nothing, it is on its way to infinity.
    """
    rough = climber.climb(climber.start, _ROUGH)
    mode = climber.climb(rough.x, _EXACT) if rough.is_regular else rough
    if not mode.is_regular:
        return mode
    axes, generator = climber.preconditioner(mode.x), np.random.default_rng(0)
    pushes = np.array([axes.move(step) for step in generator.normal(size=(_PUSHES, len(mode.x)))])
    errors = np.sqrt((pushes**2).mean(axis=0))
    again = climber.climb(mode.x + pushes[0], _EXACT)
    drift, late = again.x - mode.x, mode.x - rough.x
    kept = np.abs(drift) / errors * ~climber.objective.bounded
    is_other = again.status != "found" or abs(again.value - mode.value) > REAL_CHANGE
    if is_other or kept.max() < _FLAT_KEEPS:
        return mode
    loose = kept > _COORDINATE_KEEPS
    runaway = np.where(loose & (np.abs(late) > _LATE_MOVE * errors), late, 0.0)
    flat = np.where(loose, drift, 0.0)[:, None]
    return replace(mode, flat=flat, runaway=runaway if runaway.any() else None)


class _Climber:
    def __init__(self, objective: Objective, start: np.ndarray) -> None:
        self.counted = objective
        kinks = find_kinks(objective, start)
        kinked = np.zeros(0, np.intp) if kinks is None else kinks.places
        self.preconditioner = objective.density.preconditioner(objective, kinked)
        if kinks is not None and objective.target == "posterior":
            objective = Unkinked(objective, kinks)
        self.objective, self.start, self.iterations = objective, start, 0
        discrete = all(each.discrete for each in objective.density.likelihoods)
        self.ceiling = _CERTAINTY if discrete and objective.target == "mle" else np.inf

    def _kinks(self, x: np.ndarray) -> Kinks | None:
        return find_kinks(self.objective, x) if self.objective.target == "map" else None

    def climb(self, x: np.ndarray, tolerance: float) -> Mode:
        objective = self.objective
        value = objective.value(x)
        for iterations in _ROUNDS:
            axes, before = self.preconditioner(x), value
            options = {"maxiter": iterations, "ftol": tolerance, "gtol": 0.0}
            allowed = self.counted.evaluations + iterations
            if (kinks := self._kinks(x)) is None:
                x, taken = self._ascend(x, axes, options)
            else:
                x, taken = climb_with_kinks(objective, x, kinks, axes, **options)
            self.iterations += taken
            value = objective.value(x)
            if (mode := self._without_peak(x, value)) is not None:
                return mode
            if self.counted.evaluations >= allowed:
                continue  # it was still climbing
            enough = tolerance * (1 + abs(value))
            if objective.density.traits.nonsmooth or objective.density.traits.layered:
                left = value - before  # no quadratic describes these, so progress is the only test
            else:
                x, value, left = _newton_step(objective, x, axes, self._kinks(x), enough)
            if left < enough:
                # A scale that has sunk to nothing has no slope left to show that it should rise.
                if (scanned := scan_logs(objective, x)) is x:
                    return self._mode(x, value)
                x = scanned
        return replace(self._mode(x, value), status="not_converged")

    def _mode(self, x: np.ndarray, value: float) -> Mode:
        kinks = self._kinks(x)
        return Mode(x, value, self.objective.choice, None, zeros=kinks.zeros(x) if kinks else ())

    def _without_peak(self, x: np.ndarray, value: float) -> Mode | None:
        if value > self.ceiling:
            idle = x == self.start
            flat = 1.0 * idle[:, None] if idle.any() else None
            return replace(self._mode(x, value), runaway=np.where(idle, 0.0, x), flat=flat)
        fallen = self.objective.bounded & (x < self.start - _COLLAPSE)
        if fallen.any() and value - self.objective.value(np.where(fallen, x + _BACK_UP, x)) > 1:
            return replace(self._mode(x, value), status="unbounded", edge=-1.0 * fallen)
        return None

    def _ascend(self, x: np.ndarray, axes: Axes, options: dict) -> tuple[np.ndarray, int]:
        objective = self.objective
        # L-BFGS takes a first step of length 1, which this makes the Newton step.
        distance = max(float(np.linalg.norm(axes.slope(objective.gradient(x)[1]))), ROUNDING)

        def gradient(u: np.ndarray) -> tuple[float, np.ndarray]:
            value, slope = objective.gradient(x + axes.move(distance * u))
            return value, axes.slope(slope) * (distance if value < self.ceiling else 0.0)

        u, iterations = find_map(gradient, len(x), **options)
        return x + axes.move(distance * u), iterations


def _newton_step(
    objective: Objective, x: np.ndarray, axes: Axes, kinks: Kinks | None, enough: float
) -> tuple[np.ndarray, float, float]:
    """The point and value after the step, and the gain that the curvature promised before it."""
    smooth, free, left = objective, np.ones(len(x), dtype=bool), 0.0
    if kinks is not None:
        sides = kinks.sides(x)
        smooth, free[kinks.places] = Unkinked(objective, kinks, sides), sides != 0
    value, slope = smooth.gradient(x)
    if kinks is not None:
        excess = np.maximum(np.abs(slope[kinks.places]) - kinks.rates, 0) * (sides == 0)
        left = float(np.sum((excess * axes.scales[kinks.places]) ** 2) / 2)
    residual = axes.slope(slope) * free
    step, direction, first = np.zeros(len(x)), residual, residual @ residual
    for _ in range(_MOST_CONJUGATE_STEPS if first > 0 else 0):
        reach = _DIFFERENCE / np.linalg.norm(direction)
        product = axes.slope(slope - smooth.gradient(x + axes.move(reach * direction))[1]) * free
        size, curvature = residual @ residual, direction @ product / reach
        if not curvature > 0:
            left += size / 2
            break
        step += size / curvature * direction
        left += (gain := size**2 / curvature / 2)
        residual = residual - size / curvature / reach * product
        if residual @ residual < _SOLVED * first or _PATIENCE * gain < abs(enough - left):
            break
        direction = residual + residual @ residual / size * direction
    if left < enough and objective.cost > _EXPENSIVE:
        return x, value, left
    moved = x + axes.move(step)
    if kinks is not None:
        crossed = kinks.sides(moved) != sides
        moved[kinks.places[crossed]] = kinks.centres[crossed]
    after = objective.value(moved)
    return (moved, after, left) if after >= value else (x, value, left)


def row_headings(rows: Estimands, mode: Mode, direction: np.ndarray | None) -> np.ndarray:
    """The sign of each row's change along a large model's `runaway` or `flat`.

    A row in which the coordinates' moves cancel, as in an uncentred intercept, stays put.
    """
    if direction is None:
        return np.zeros(len(rows.names))
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (_SIGNS, len(mode.x)))
    signs[0] = 1
    changes = rows(mode.x + signs * direction.ravel(), mode.choice) - rows(mode.x, mode.choice)
    moves = np.abs(changes[0]) > _CANCELLED * np.abs(changes).max(axis=0)
    return np.where(moves, np.sign(changes[0]), 0)
