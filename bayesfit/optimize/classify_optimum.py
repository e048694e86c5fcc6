"""Finishes an ascent, and finds out what it has reached.

An optimizer stops for many reasons besides a peak. Here the objective must really fall away in
every direction; each direction in which it does not is named for what it is.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bayesfit.density.objective import Objective
from bayesfit.optimize.mode import Mode, Status
from bayesfit.optimize.newton import Frame, Top, Trail, newton, whiten
from bayesfit.optimize.nonsmooth import finish_nonsmooth
from bayesfit.optimize.probes import (
    far_logs,
    is_quadratic,
    is_regular,
    reaches,
    slack,
)

_MOST_PROBED = 12
UNCERTAIN_LOG = 4.0  # a logarithm with a larger standard error may be on its way to an edge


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
        top = newton(objective, x, held, trail, steps=25)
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
    for tolerance in (1e-5, *[1e-17] * 8):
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
            return Mode(
                top.x,
                top.value,
                objective.choice,
                np.zeros((size, 0)),
                status,
                edge=far_logs(objective, top.x, origin),
            )
        x, found = _find_edges(objective, top, whiten(objective, top.x, pinned), origin, edges)
        edges += found
        if tolerance < 1e-10 and x is top.x and not found:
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
    earlier = [value for value, x in trail if 2 < far @ (top.x - x) / (far @ far) < 12]
    return bool(earlier) and top.value - max(earlier) > 0.1


def _fits_exactly(objective: Objective, top: Top, origin: np.ndarray) -> bool:
    """Whether a spread has shrunk until only rounding error is left to explain."""
    if not far_logs(objective, top.x, origin).any():
        return False
    count = max(sum(each.count for each in objective.density.likelihoods), 1)
    nudge = 1e-15 * top.x * ~objective.bounded
    nudged = objective.values(top.x + np.array([nudge, nudge * np.resize([1, -1], len(nudge))]))
    changes = np.abs(top.value - nudged)
    return bool(np.isfinite(changes).all() and changes.max() > 2e-4 * count)


def _find_edges(
    objective: Objective, top: Top, frame: Frame, origin: np.ndarray, known: list[_Edge]
) -> tuple[np.ndarray, list[_Edge]]:
    """The edges that `top` lies against, and a point on them; or a better point inside."""
    x, value = top.x, top.value
    found: list[_Edge] = []
    spreads = np.linalg.norm(frame.basis, axis=1) + 1e3 * np.abs(frame.null).sum(axis=1)
    for j in np.flatnonzero(
        objective.bounded & ((spreads > UNCERTAIN_LOG) | (np.abs(x - origin) > 8))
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
        back = np.linspace(1, abs(travelled) + 4, min(int(abs(travelled)) + 4, 60))
        inside = objective.values(x - np.outer(back, outward))
        if inside.max() > value + slack(value):
            return x - back[inside.argmax()] * outward, found
        if (
            lower := inside < value - min(0.05, (value - inside.min()) / 2)
        ).any() and inside.min() < value - 1e-3:
            beyond = objective.value(x + 25 * outward)
            push = 25 * (value - slack(value) / 100 <= beyond < value + 0.01)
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
    if (scales[objective.bounded] < 1e-9).any():  # the objective is all rounding error here
        return Mode(top.x, top.value, objective.choice, frame.basis[:, :0], "not_converged")
    odd = np.zeros((len(top.x), 0))  # orthonormal, in units of `scales`
    for _ in range(len(top.x)):
        failing = frame.null / scales
        if not failing.size and frame.basis.size:
            directions, lengths, _ = np.linalg.svd(frame.basis / scales, full_matrices=False)
            passes = is_quadratic(objective, top.x, top.value, scales * directions * lengths)
            failing = directions[:, ~passes & (lengths > 1e-6 * lengths[0])]
        if not failing.size:
            break
        failing[np.abs(failing) < 1e-12 * np.abs(failing).max(axis=0)] = 0.0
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
        return newton(objective, top.x + move, held, [], 1e-9, steps=30).value - top.value

    margin = 10 * slack(top.value)
    anchor = next((x for value, x in reversed(trail) if value < top.value - 0.05), origin)
    runaway = reopened = None
    for heading in _headings(objective, top.x, [anchor, origin]) if odd.size else ():
        heading = (scales * odd) @ (odd.T @ (heading / scales[:, 0]))
        if profile(heading) > -margin and any(profile(-k * heading) < -1e-3 for k in (1, 2, 4)):
            runaway, reopened = heading, _short_of_the_limit(objective, top, 4 * heading)
            break
    changes = np.zeros((odd.shape[1], 2))
    for i, direction in enumerate((scales * odd).T[:_MOST_PROBED] if runaway is None else ()):
        changes[i] = profile(direction / 2), profile(-direction / 2)
    is_level = changes.max(axis=1) > -margin
    # A smooth objective may be flatter than quadratic one way; in several, the fault is numerical.
    settled = remaining < 1e-5 and changes.max(initial=0) < 1e-3 and (~is_level).sum() <= 1
    status = "found" if settled else "not_converged"
    level, rough = (scales * odd[:, mask] if mask.any() else None for mask in (is_level, ~is_level))
    return Mode(
        top.x,
        top.value,
        objective.choice,
        frame.basis,
        status,
        reopened=reopened,
        runaway=runaway,
        flat=level,
        rough=rough,
    )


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
    for _ in range(25):
        middle = (near + far) / 2
        has_fallen = objective.value(top.x - middle * heading) < top.value - 0.05
        near, far = (near, middle) if has_fallen else (middle, far)
    return top.x - near * heading
