"""Finishes an ascent, and finds out what it has reached.

An optimizer stops for many reasons besides a peak. Here the objective must really fall away in
every direction; each direction in which it does not is named for what it is.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from bayesfit.inference.climb import Frame, Top, Trail, bfgs, newton, whiten
from bayesfit.inference.marginal import make_objective
from bayesfit.inference.mode import Mode
from bayesfit.inference.objective import Objective
from bayesfit.inference.shape import is_quadratic, is_regular, reaches, secant_basis

_MOST_PROBED = 12
_UNCERTAIN_LOG = 4.0  # a logarithm with a larger standard error may be on its way to an edge


def _slack(value: float) -> float:
    """A change of the objective that is too small to count."""
    return 1e-6 + 1e-11 * abs(value)


@dataclass(frozen=True, eq=False)
class _Edge:
    outward: np.ndarray
    reopening: np.ndarray


def settle(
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
    if objective.density.traits.cornered:
        top = newton(objective, x, held, trail, steps=25)
        frame = whiten(objective, top.x, held) if np.isfinite(top.value) else None
        smooth = top.converged and frame and not frame.null.size
        if frame and not (smooth and is_regular(objective, top.x, top.value, frame.basis)):  # type: ignore[union-attr]
            if mode := _settle_at_corner(objective, top.x, zeros, origin, trail):
                return mode
        x = top.x
    edges: list[_Edge] = []
    for tolerance in (1e-5, *[1e-17] * 8):
        pinned = np.column_stack([held, *(edge.outward for edge in edges)])
        top = newton(objective, x, pinned, trail, tolerance)
        if top.value == -np.inf or _has_no_maximum(objective, top, origin, trail):
            status = "unbounded" if top.value > -np.inf else "not_converged"
            return Mode(
                top.x,
                top.value,
                objective.choice,
                np.zeros((size, 0)),
                status,
                edge=_far_logs(objective, top.x, origin),
            )  # type: ignore[arg-type]
        x, found = _find_edges(objective, top, whiten(objective, top.x, pinned), origin, edges)
        edges += found
        if tolerance < 1e-10 and x is top.x and not found:
            break
    mode = _classify(objective, top, pinned, origin, trail)
    if edges:
        outward = np.sum([edge.outward for edge in edges], axis=0)
        reopened = mode.inside + np.sum([edge.reopening for edge in edges], axis=0)
        mode = replace(mode, edge=outward, reopened=reopened)
    return replace(mode, zeros=zeros)


def _far_logs(objective: Objective, x: np.ndarray, origin: np.ndarray) -> np.ndarray:
    return np.sign(x - origin) * (objective.bounded & (np.abs(x - origin) > 12))


def _has_no_maximum(objective: Objective, top: Top, origin: np.ndarray, trail: Trail) -> bool:
    """Either a logarithm gains as much with every step outward, or the model fits so exactly that
    only rounding error is left to explain.
    """
    far = _far_logs(objective, top.x, origin)
    if not far.any():
        return False
    if not top.converged:
        earlier = [value for value, x in trail if 2 < far @ (top.x - x) / (far @ far) < 12]
        if earlier and top.value - max(earlier) > 0.1:
            return True
    count = sum(line.count for line in objective.density.bound.observed)
    nudge = 1e-15 * top.x * ~objective.bounded
    nudged = objective.values(top.x + np.array([nudge, nudge * np.resize([1, -1], len(nudge))]))
    changes = np.abs(top.value - nudged)
    return bool(np.isfinite(changes).all() and changes.max() > 2e-4 * count)


def _find_edges(
    objective: Objective, top: Top, frame: Frame, origin: np.ndarray, known: list[_Edge]
) -> tuple[np.ndarray, list[_Edge]]:
    """The edges that `top` lies against, and a point on them; or a better point inside."""
    x, value, found = top.x, top.value, []
    spreads = np.linalg.norm(frame.basis, axis=1) + 1e3 * np.abs(frame.null).sum(axis=1)
    for j in np.flatnonzero(
        objective.bounded & ((spreads > _UNCERTAIN_LOG) | (np.abs(x - origin) > 8))
    ):
        if abs(travelled := x[j] - origin[j]) < 1:
            continue
        outward = np.zeros(len(x))
        outward[j] = np.sign(travelled)
        if any(np.array_equal(outward, edge.outward) for edge in known):
            continue
        if objective.values(x + np.outer([1, 2], outward)).min() < value - _slack(value):
            continue
        # The gradient vanishes toward an edge whether or not the best point is there.
        back = np.linspace(1, abs(travelled) + 4, min(int(abs(travelled)) + 4, 60))
        inside = objective.values(x - np.outer(back, outward))
        if inside.max() > value + _slack(value):
            return x - back[inside.argmax()] * outward, found
        if (
            lower := inside < value - min(0.05, (value - inside.min()) / 2)
        ).any() and inside.min() < value - 1e-3:
            beyond = objective.value(x + 25 * outward)
            push = 25 * (value - _slack(value) / 100 <= beyond < value + 0.01)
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
        status = "found" if top.converged else "not_converged"
        return Mode(top.x, top.value, objective.choice, frame.basis, status)  # type: ignore[arg-type]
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
        if straight > -_slack(top.value):
            return straight
        return newton(objective, top.x + move, held, [], 1e-9, steps=30).value - top.value

    slack = 10 * _slack(top.value)
    anchor = next((x for value, x in reversed(trail) if value < top.value - 0.05), origin)
    runaway = reopened = None
    for heading in _headings(objective, top.x, [anchor, origin]) if odd.size else ():
        heading = (scales * odd) @ (odd.T @ (heading / scales[:, 0]))
        if profile(heading) > -slack and min(profile(-k * heading) for k in (1, 2, 4)) < -1e-3:
            runaway, reopened = heading, _short_of_the_limit(objective, top, 4 * heading)
            break
    changes = np.zeros((odd.shape[1], 2))
    for i, direction in enumerate((scales * odd).T[:_MOST_PROBED] if runaway is None else ()):
        changes[i] = profile(direction / 2), profile(-direction / 2)
    is_level = changes.max(axis=1) > -slack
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
        level=level,
        rough=rough,
    )  # type: ignore[arg-type]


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


def _settle_at_corner(
    objective: Objective, x: np.ndarray, zeros: tuple[int, ...], origin: np.ndarray, trail: Trail
) -> Mode | None:
    """For a likelihood with kinks, steps or walls. None if the point is leaving for an edge."""
    size, value, walls = len(x), objective.value(x), []
    gain = np.inf
    for _ in range(12):
        scales = reaches(objective, x, value, wide=True)
        before, steps = value, _stepping(objective, x, scales)
        for j in sorted(set(range(size)) - {*zeros, *walls}):
            if (
                wall := _against_wall(objective, x, value, scales[j] * np.eye(size)[j])
            ) is not None:
                x, value, walls = wall, objective.value(wall), [*walls, j]
        free = sorted(set(range(size)) - {*zeros, *walls, *steps})
        basis, null = secant_basis(objective, x, np.diag(scales)[:, free])

        def gradient(
            u: np.ndarray, x: np.ndarray = x, basis: np.ndarray = basis
        ) -> tuple[float, np.ndarray]:
            moved, slope = objective.gradient(x + basis @ u)
            return moved, slope @ basis

        count = basis.shape[1]
        u, moved, _ = bfgs(gradient, np.zeros(count), np.eye(count), 1e-13, 100 + 30 * count)
        if moved > value:
            x, value = x + basis @ u, moved
        # A kink in a location stalls BFGS, but leaves the spreads smooth.
        still = ~objective.bounded | ~np.isin(np.arange(size), free)
        if (
            not still.all()
            and (top := newton(objective, x, np.eye(size)[:, still], [], steps=8)).value > value
        ):
            x, value = top.x, top.value
        # BFGS stalls on a ridge or a step, where a move along the axes may still gain.
        tries = np.concatenate([basis.T, np.diag(scales)[[*free, *steps]]])
        tries = np.concatenate([tries, -tries])
        points = x + np.concatenate([tries * length for length in (1.0, 0.3, 0.03, 1e-3, 1e-5)])
        if len(points) and (values := objective.values(points)).max() > value + 1e-12:
            x, value = points[values.argmax()], float(values.max())
        trail.append((value, x))
        if (gain := value - before) < 1e-9:
            break
    if _far_logs(objective, x, origin)[free].any() and (
        not np.isfinite(value)
        or gain > 1e-4
        or objective.value(x + _far_logs(objective, x, origin)) > value - _slack(value)
    ):
        return None
    stuck = sorted({*walls, *steps})
    frame = whiten(objective, x, np.eye(size)[:, [*zeros, *stuck]])
    smooth = not frame.null.size and is_regular(objective, x, value, frame.basis)
    if smooth:
        top = newton(objective, x, np.eye(size)[:, [*zeros, *stuck]], trail)
        x, value = top.x, top.value
    return Mode(
        x,
        value,
        objective.choice,
        frame.basis if smooth else basis,
        "found" if gain < 1e-4 else "not_converged",
        level=null if null.size else None,
        rough=np.diag(scales)[:, stuck] if stuck else None,
        walls=tuple(walls),
        zeros=zeros,
        secant=not smooth,
    )


def _stepping(objective: Objective, x: np.ndarray, scales: np.ndarray) -> list[int]:
    """The coordinates in which the likelihood changes only by jumps, as at a threshold."""
    likelihood = make_objective(objective.density, "mle", objective.choice)
    value, gradient = likelihood.gradient(x)
    found = []
    for j in np.flatnonzero(gradient == 0):
        move = 2 * scales[j] * np.eye(len(x))[j]
        ends = [likelihood.gradient(x + side * move) for side in (1, -1)]
        if all(slope[j] == 0 for _, slope in ends) and any(end != value for end, _ in ends):
            found.append(int(j))
    return found


def _against_wall(
    objective: Objective, x: np.ndarray, value: float, move: np.ndarray
) -> np.ndarray | None:
    """The last possible point along `move` or against it, if the objective rises right up to it."""
    for step in (move, -move):
        lengths = 4.0 ** np.arange(-20, 4)
        impossible = objective.values(x + np.outer(lengths, step)) == -np.inf
        if not impossible.any():
            continue
        low, high = 0.0, lengths[impossible.argmax()]
        for _ in range(12):
            grid = np.linspace(low, high, 34)
            first = max(int((objective.values(x + np.outer(grid, step)) == -np.inf).argmax()), 1)
            low, high = grid[first - 1], grid[first]
        wall = x + low * step
        at, near = objective.values(np.array([wall, wall - 1e-4 * step]))
        if at >= value - 1e-12 and at > near:
            return wall
    return None
