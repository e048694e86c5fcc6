"""Finishes an ascent, and finds out what it has reached.

An optimizer stops for many reasons besides a peak. Here the objective must really fall away in
every direction; each direction in which it does not is named for what it is.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bayesfit.density.objective import Objective
from bayesfit.optimize.mode import Mode, Status
from bayesfit.optimize.newton import EXACT, History, NewtonResult, Whitening, newton, whiten
from bayesfit.optimize.nonsmooth import finish_nonsmooth
from bayesfit.optimize.probes import conditional_scales, far_logs, is_quadratic, is_regular, slack
from bayesfit.optimize.tolerances import (
    CLEAR_FALL,
    CONVERGED,
    FAR_LOG,
    NEGLIGIBLE_PART,
    REAL_CHANGE,
    ROUNDING,
)

UNCERTAIN_LOG = 4.0  # a logarithm with a larger standard error may be on its way to an edge
_MOST_PROBED = 12  # irregular directions; each takes two profiles
_KINKED_STEPS, _PROFILE_STEPS = 25, 30  # of Newton's method, which needs fewer wherever it works
# Roughly at first, so that edges are found before digits are spent; then once for each new edge.
_TOLERANCES = (CONVERGED, *[EXACT] * 8)
_PROFILE_TOLERANCE, _PROFILE_SLACKS = 1e-9, 10  # a profile errs by more than a single value does
# A bounded likelihood levels off within a few units of a far logarithm, and so gains less there.
_RECENT_LOG, _STEADY_GAIN = 2, 0.1
# Moving the coefficients by their last digit changes each row this much only in an exact fit.
_LAST_DIGIT, _EXACT_FIT_CHANGE = 1e-15, 2e-4
# A logarithm may also be at an edge if it has gone this far, or has any part in a flat direction.
_DISTANT_LOG, _FLAT_ERROR = 8, 1e3
_PAST_THE_START, _MOST_LOOKS_BACK = 4, 60  # in unit steps: a better point may lie behind the start
# This far out, a scale is 1e-11 of what it was. The point moves there only if that gains little,
# as a finite limit does, and loses far less than the usual slack.
_ONTO_THE_EDGE, _EDGE_GAIN, _STRICTER = 25, 0.01, 100
_LOST_LOG = 1e-9  # a logarithm that is this sharply fixed has only rounding error to fit
_BACK = (1, 2, 4)  # multiples of a runaway's last move, within which the objective must fall
_BISECTIONS = 25  # to 3e-8 of that way back


@dataclass(frozen=True, eq=False)
class _Edge:
    outward: np.ndarray
    reopening: np.ndarray


def classify_optimum(
    objective: Objective,
    x: np.ndarray,
    origin: np.ndarray,
    history: History,
    zeros: tuple[int, ...] = (),
) -> Mode:
    """`origin` is where the search began, and `zeros` are coordinates to hold still."""
    size = len(x)
    if not size:
        return Mode(x, objective.value(x), objective.choice, np.zeros((0, 0)))
    held = np.eye(size)[:, list(zeros)]
    if objective.density.traits.nonsmooth:
        end = newton(objective, x, held, history, steps=_KINKED_STEPS)
        if np.isfinite(end.value):
            whitening = whiten(objective, end.x, held)
            smooth = end.converged and is_regular(objective, end.x, end.value, whitening)
            if not smooth and (mode := finish_nonsmooth(objective, end.x, zeros, origin, history)):
                return mode
        x = end.x
    edges: list[_Edge] = []
    for tolerance in _TOLERANCES:
        pinned = np.column_stack([held, *(edge.outward for edge in edges)])
        end = NewtonResult(x, objective.value(x), np.inf)
        if not _fits_exactly(objective, end, origin):
            end = newton(objective, x, pinned, history, tolerance)
        if (
            end.value == -np.inf
            or _fits_exactly(objective, end, origin)
            or _keeps_gaining(objective, end, origin, history)
        ):
            status: Status = "unbounded" if end.value > -np.inf else "not_converged"
            edge = far_logs(objective, end.x, origin)
            return Mode(end.x, end.value, objective.choice, np.zeros((size, 0)), status, edge)
        x, found = _find_edges(objective, end, whiten(objective, end.x, pinned), origin, edges)
        edges += found
        if tolerance == EXACT and x is end.x and not found:
            break
    mode = _classify(objective, end, pinned, origin, history)
    if end.still_rising:
        mode = replace(mode, status="not_converged", runaway=None, flat=None)
    if edges:
        outward = np.sum([edge.outward for edge in edges], axis=0)
        reopened = mode.inside + np.sum([edge.reopening for edge in edges], axis=0)
        mode = replace(mode, edge=outward, reopened=reopened)
    return replace(mode, zeros=zeros)


def _keeps_gaining(
    objective: Objective, end: NewtonResult, origin: np.ndarray, history: History
) -> bool:
    """Whether a logarithm that has gone far gains as much with every step outward."""
    far = far_logs(objective, end.x, origin)
    if end.converged or not far.any():
        return False
    earlier = [
        value for value, x in history if _RECENT_LOG < far @ (end.x - x) / (far @ far) < FAR_LOG
    ]
    return bool(earlier) and end.value - max(earlier) > _STEADY_GAIN


def _fits_exactly(objective: Objective, end: NewtonResult, origin: np.ndarray) -> bool:
    """Whether a spread has shrunk until only rounding error is left to explain."""
    if not far_logs(objective, end.x, origin).any():
        return False
    count = max(sum(each.count for each in objective.density.likelihoods), 1)
    nudge = _LAST_DIGIT * end.x * ~objective.bounded
    nudged = objective.values(end.x + np.array([nudge, nudge * np.resize([1, -1], len(nudge))]))
    changes = np.abs(end.value - nudged)
    return bool(np.isfinite(changes).all() and changes.max() > _EXACT_FIT_CHANGE * count)


def _find_edges(
    objective: Objective,
    end: NewtonResult,
    whitening: Whitening,
    origin: np.ndarray,
    known: list[_Edge],
) -> tuple[np.ndarray, list[_Edge]]:
    """The edges that `end` lies against, and a point on them; or a better point inside."""
    x, value = end.x, end.value
    found: list[_Edge] = []
    errors = np.linalg.norm(whitening.basis, axis=1)
    errors += _FLAT_ERROR * np.abs(whitening.null).sum(axis=1)
    is_doubtful = (errors > UNCERTAIN_LOG) | (np.abs(x - origin) > _DISTANT_LOG)
    for j in np.flatnonzero(objective.bounded & is_doubtful):
        if abs(travelled := x[j] - origin[j]) < 1:
            continue
        outward = np.zeros(len(x))
        outward[j] = np.sign(travelled)
        if any(np.array_equal(outward, edge.outward) for edge in known):
            continue
        if objective.values(x + np.outer([1, 2], outward)).min() < value - slack(value):
            continue
        # The gradient vanishes toward an edge whether or not the best point is there.
        length = abs(travelled) + _PAST_THE_START
        back = np.linspace(1, length, min(int(length), _MOST_LOOKS_BACK))
        inside = objective.values(x - np.outer(back, outward))
        if inside.max() > value + slack(value):
            return x - back[inside.argmax()] * outward, found
        lower = inside < value - min(CLEAR_FALL, (value - inside.min()) / 2)
        if lower.any() and inside.min() < value - REAL_CHANGE:
            beyond = objective.value(x + _ONTO_THE_EDGE * outward)
            is_level = value - slack(value) / _STRICTER <= beyond < value + _EDGE_GAIN
            push = _ONTO_THE_EDGE * is_level
            found.append(_Edge(outward, -(push + back[lower.argmax()]) * outward))
            x, value = x + push * outward, (beyond if push else value)
    return x, found


def _classify(
    objective: Objective,
    end: NewtonResult,
    pinned: np.ndarray,
    origin: np.ndarray,
    history: History,
) -> Mode:
    whitening = whiten(objective, end.x, pinned)
    if whitening.saddle is None and is_regular(objective, end.x, end.value, whitening):
        status: Status = "found" if end.converged else "not_converged"
        return Mode(end.x, end.value, objective.choice, whitening.basis, status)
    scales = conditional_scales(objective, end.x, end.value)[:, None]
    if (scales[objective.bounded] < _LOST_LOG).any():
        return Mode(end.x, end.value, objective.choice, whitening.basis[:, :0], "not_converged")
    irregular = np.zeros((len(end.x), 0))  # orthonormal, in units of `scales`
    for _ in range(len(end.x)):
        failing = whitening.null / scales
        if not failing.size and whitening.basis.size:
            directions, lengths, _ = np.linalg.svd(whitening.basis / scales, full_matrices=False)
            passes = is_quadratic(objective, end.x, end.value, scales * directions * lengths)
            failing = directions[:, ~passes & (lengths > NEGLIGIBLE_PART * lengths[0])]
        if not failing.size:
            break
        failing[np.abs(failing) < ROUNDING * np.abs(failing).max(axis=0)] = 0.0
        irregular = np.linalg.qr(np.hstack([irregular, failing / np.abs(failing).max(axis=0)]))[0]
        whitening = whiten(objective, end.x, np.hstack([pinned, irregular / scales]))
    irregular[pinned.any(axis=1)] = 0.0
    held = np.hstack([pinned, irregular / scales])
    decrement = float(np.sum((objective.gradient(end.x)[1] @ whitening.basis) ** 2))

    def profile(move: np.ndarray) -> float:
        """The change of the objective, once the regular directions have adjusted."""
        straight = objective.value(end.x + move) - end.value
        if straight > -slack(end.value):
            return straight
        best = newton(objective, end.x + move, held, [], _PROFILE_TOLERANCE, _PROFILE_STEPS)
        return best.value - end.value

    margin = _PROFILE_SLACKS * slack(end.value)
    anchor = next((x for value, x in reversed(history) if value < end.value - CLEAR_FALL), origin)
    runaway = reopened = None
    for heading in _headings(objective, end.x, [anchor, origin]) if irregular.size else ():
        heading = (scales * irregular) @ (irregular.T @ (heading / scales[:, 0]))
        if profile(heading) > -margin and any(profile(-k * heading) < -REAL_CHANGE for k in _BACK):
            runaway, reopened = heading, _short_of_the_limit(objective, end, _BACK[-1] * heading)
            break
    changes = np.zeros((irregular.shape[1], 2))
    for i, direction in enumerate((scales * irregular).T[:_MOST_PROBED] if runaway is None else ()):
        changes[i] = profile(direction / 2), profile(-direction / 2)
    is_flat = changes.max(axis=1) > -margin
    # A smooth objective may be flatter than quadratic one way; in several, the fault is numerical.
    settled = decrement < CONVERGED and changes.max(initial=0) < REAL_CHANGE
    status = "found" if settled and (~is_flat).sum() <= 1 else "not_converged"
    flat, rough = (
        scales * irregular[:, mask] if mask.any() else None for mask in (is_flat, ~is_flat)
    )
    mode = Mode(end.x, end.value, objective.choice, whitening.basis, status)
    return replace(mode, reopened=reopened, runaway=runaway, flat=flat, rough=rough)


def _headings(
    objective: Objective, x: np.ndarray, earlier: list[np.ndarray]
) -> Iterator[np.ndarray]:
    """Ways to go on as the ascent came: straight, or straight on the declared scale."""
    prior = objective.prior
    yield from (x - since for since in earlier)
    for since in earlier:
        now, then = (prior.declared(point, objective.choice) for point in (x, since))
        onward = prior.start({name: 2 * now[name] - then[name] for name in now}, objective.choice)
        yield np.where(np.isfinite(onward), onward - x, 0.0)


def _short_of_the_limit(objective: Objective, end: NewtonResult, heading: np.ndarray) -> np.ndarray:
    """The point back along `heading` at which the objective has just begun to fall."""
    near, far = 0.0, 1.0
    for _ in range(_BISECTIONS):
        middle = (near + far) / 2
        has_fallen = objective.value(end.x - middle * heading) < end.value - CLEAR_FALL
        near, far = (near, middle) if has_fallen else (middle, far)
    return end.x - near * heading
