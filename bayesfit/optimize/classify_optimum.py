"""Finishes an ascent, and finds out what it has reached.

An optimizer stops for many reasons besides a peak. Here the objective must really fall away in
every direction; each direction in which it does not is named for what it is.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bayesfit.density.objective import Objective
from bayesfit.optimize.mode import Mode, Status
from bayesfit.optimize.newton import EXACT, Frame, Top, Trail, newton, whiten
from bayesfit.optimize.nonsmooth import finish_nonsmooth
from bayesfit.optimize.probes import far_logs, is_quadratic, is_regular, reaches, slack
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
    trail: Trail,
    zeros: tuple[int, ...] = (),
) -> Mode:
    """`origin` is where the search began, and `zeros` are coordinates to hold still."""
    size = len(x)
    if not size:
        return Mode(x, objective.value(x), objective.choice, np.zeros((0, 0)))
    held = np.eye(size)[:, list(zeros)]
    if objective.density.traits.nonsmooth:
        top = newton(objective, x, held, trail, steps=_KINKED_STEPS)
        if np.isfinite(top.value):
            frame = whiten(objective, top.x, held)
            smooth = (
                top.converged
                and not frame.null.size
                and is_regular(objective, top.x, top.value, frame.basis)
            )
            if not smooth and (mode := finish_nonsmooth(objective, top.x, zeros, origin, trail)):
                return mode
        x = top.x
    edges: list[_Edge] = []
    for tolerance in _TOLERANCES:
        pinned = np.column_stack([held, *(edge.outward for edge in edges)])
        top = Top(x, objective.value(x), np.inf)
        if not _fits_exactly(objective, top, origin):
            top = newton(objective, x, pinned, trail, tolerance)
        if (
            top.value == -np.inf
            or _fits_exactly(objective, top, origin)
            or _keeps_gaining(objective, top, origin, trail)
        ):
            status: Status = "unbounded" if top.value > -np.inf else "not_converged"
            edge = far_logs(objective, top.x, origin)
            return Mode(top.x, top.value, objective.choice, np.zeros((size, 0)), status, edge)
        x, found = _find_edges(objective, top, whiten(objective, top.x, pinned), origin, edges)
        edges += found
        if tolerance == EXACT and x is top.x and not found:
            break
    mode = _classify(objective, top, pinned, origin, trail)
    if top.crept:
        mode = replace(mode, status="not_converged", runaway=None, flat=None)
    if edges:
        outward = np.sum([edge.outward for edge in edges], axis=0)
        reopened = mode.inside + np.sum([edge.reopening for edge in edges], axis=0)
        mode = replace(mode, edge=outward, reopened=reopened)
    return replace(mode, zeros=zeros)


def _keeps_gaining(objective: Objective, top: Top, origin: np.ndarray, trail: Trail) -> bool:
    """Whether a logarithm that has gone far gains as much with every step outward."""
    far = far_logs(objective, top.x, origin)
    if top.converged or not far.any():
        return False
    earlier = [
        value for value, x in trail if _RECENT_LOG < far @ (top.x - x) / (far @ far) < FAR_LOG
    ]
    return bool(earlier) and top.value - max(earlier) > _STEADY_GAIN


def _fits_exactly(objective: Objective, top: Top, origin: np.ndarray) -> bool:
    """Whether a spread has shrunk until only rounding error is left to explain."""
    if not far_logs(objective, top.x, origin).any():
        return False
    count = max(sum(each.count for each in objective.density.likelihoods), 1)
    nudge = _LAST_DIGIT * top.x * ~objective.bounded
    nudged = objective.values(top.x + np.array([nudge, nudge * np.resize([1, -1], len(nudge))]))
    changes = np.abs(top.value - nudged)
    return bool(np.isfinite(changes).all() and changes.max() > _EXACT_FIT_CHANGE * count)


def _find_edges(
    objective: Objective, top: Top, frame: Frame, origin: np.ndarray, known: list[_Edge]
) -> tuple[np.ndarray, list[_Edge]]:
    """The edges that `top` lies against, and a point on them; or a better point inside."""
    x, value = top.x, top.value
    found: list[_Edge] = []
    spreads = np.linalg.norm(frame.basis, axis=1) + _FLAT_ERROR * np.abs(frame.null).sum(axis=1)
    for j in np.flatnonzero(
        objective.bounded & ((spreads > UNCERTAIN_LOG) | (np.abs(x - origin) > _DISTANT_LOG))
    ):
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
            push = _ONTO_THE_EDGE * (
                value - slack(value) / _STRICTER <= beyond < value + _EDGE_GAIN
            )
            found.append(_Edge(outward, -(push + back[lower.argmax()]) * outward))
            x, value = x + push * outward, (beyond if push else value)
    return x, found


def _classify(
    objective: Objective, top: Top, pinned: np.ndarray, origin: np.ndarray, trail: Trail
) -> Mode:
    frame = whiten(objective, top.x, pinned)
    if (
        not frame.null.size
        and frame.rising is None
        and is_regular(objective, top.x, top.value, frame.basis)
    ):
        status: Status = "found" if top.converged else "not_converged"
        return Mode(top.x, top.value, objective.choice, frame.basis, status)
    scales = reaches(objective, top.x, top.value)[:, None]
    if (scales[objective.bounded] < _LOST_LOG).any():
        return Mode(top.x, top.value, objective.choice, frame.basis[:, :0], "not_converged")
    odd = np.zeros((len(top.x), 0))  # orthonormal, in units of `scales`
    for _ in range(len(top.x)):
        failing = frame.null / scales
        if not failing.size and frame.basis.size:
            directions, lengths, _ = np.linalg.svd(frame.basis / scales, full_matrices=False)
            passes = is_quadratic(objective, top.x, top.value, scales * directions * lengths)
            failing = directions[:, ~passes & (lengths > NEGLIGIBLE_PART * lengths[0])]
        if not failing.size:
            break
        failing[np.abs(failing) < ROUNDING * np.abs(failing).max(axis=0)] = 0.0
        odd = np.linalg.qr(np.hstack([odd, failing / np.abs(failing).max(axis=0)]))[0]
        frame = whiten(objective, top.x, np.hstack([pinned, odd / scales]))
    odd[pinned.any(axis=1)] = 0.0
    held = np.hstack([pinned, odd / scales])
    remaining = float(np.sum((objective.gradient(top.x)[1] @ frame.basis) ** 2))

    def profile(move: np.ndarray) -> float:
        """The change of the objective, once the regular directions have adjusted."""
        straight = objective.value(top.x + move) - top.value
        if straight > -slack(top.value):
            return straight
        return (
            newton(
                objective, top.x + move, held, [], _PROFILE_TOLERANCE, steps=_PROFILE_STEPS
            ).value
            - top.value
        )

    margin = _PROFILE_SLACKS * slack(top.value)
    anchor = next((x for value, x in reversed(trail) if value < top.value - CLEAR_FALL), origin)
    runaway = reopened = None
    for heading in _headings(objective, top.x, [anchor, origin]) if odd.size else ():
        heading = (scales * odd) @ (odd.T @ (heading / scales[:, 0]))
        if profile(heading) > -margin and any(profile(-k * heading) < -REAL_CHANGE for k in _BACK):
            runaway, reopened = heading, _short_of_the_limit(objective, top, _BACK[-1] * heading)
            break
    changes = np.zeros((odd.shape[1], 2))
    for i, direction in enumerate((scales * odd).T[:_MOST_PROBED] if runaway is None else ()):
        changes[i] = profile(direction / 2), profile(-direction / 2)
    is_level = changes.max(axis=1) > -margin
    # A smooth objective may be flatter than quadratic one way; in several, the fault is numerical.
    settled = remaining < CONVERGED and changes.max(initial=0) < REAL_CHANGE
    status = "found" if settled and (~is_level).sum() <= 1 else "not_converged"
    level, rough = (scales * odd[:, mask] if mask.any() else None for mask in (is_level, ~is_level))
    mode = Mode(top.x, top.value, objective.choice, frame.basis, status)
    return replace(mode, reopened=reopened, runaway=runaway, flat=level, rough=rough)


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


def _short_of_the_limit(objective: Objective, top: Top, heading: np.ndarray) -> np.ndarray:
    """The point back along `heading` at which the objective has just begun to fall."""
    near, far = 0.0, 1.0
    for _ in range(_BISECTIONS):
        middle = (near + far) / 2
        has_fallen = objective.value(top.x - middle * heading) < top.value - CLEAR_FALL
        near, far = (near, middle) if has_fallen else (middle, far)
    return top.x - near * heading
