"""From the values that a user gives by name to a point."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesfit.density.estimands import Estimands
from bayesfit.errors import SpecError, listing, suggest
from bayesfit.optimize.tolerances import ROUNDING, TINY

_SOLVED, _MATCHED = 1e-13, 1e-7  # relative gaps: where the steps stop, and what a user would accept
_MOST_STEPS = 100  # each moves a logarithm by at most 1


@dataclass(frozen=True, eq=False)
class Located:
    """`missing` are the parameters' rows that were given no value."""

    x: np.ndarray
    choice: int
    missing: tuple[str, ...]


def _by_row(rows: Estimands, values: Mapping[str, Any], what: str) -> dict[str, float]:
    quantities = {quantity.name: quantity for quantity in rows.quantities}
    found: dict[str, float] = {}
    for name, value in values.items():
        if name not in rows.names and name not in quantities:
            hint = suggest(str(name), [*quantities, *rows.names], f"it has {listing(rows.names)}")
            raise SpecError(f"{what}: `{name}` is not a parameter of the model; {hint}")
        if hasattr(value, "items") and name in quantities:
            found |= _by_row(rows, {f"{name}[{key}]": v for key, v in value.items()}, what)
            continue
        shape = () if name in rows.names else quantities[name].value.shape
        try:
            numbers = np.broadcast_to(np.asarray(value, dtype=float), shape).ravel()
        except (TypeError, ValueError):
            wanted = f"numbers in the shape {shape}" if shape else "one number"
            raise SpecError(f"{what}: `{name}` must be {wanted}") from None
        if not np.isfinite(numbers).all():
            raise SpecError(f"{what}: `{name}` must be finite")
        if name in rows.names:
            found[name] = numbers[0]
        else:
            quantity = quantities[name]
            found |= dict(zip(quantity.rows, numbers[quantity.positions], strict=True))
    return found


def locate(rows: Estimands, values: Mapping[str, Any], what: str, inside: bool) -> Located:
    """With `inside`, a value on the edge of its support is refused. `what` begins any message."""
    prior = rows.density.prior
    wanted = _by_row(rows, values, what)
    given = {
        p.name: np.reshape([wanted.get(row, np.nan) for row in p.rows], p.shape)
        for p in prior.continuous
        if len(p.rows) == p.size
    }
    places = np.array([rows.names.index(name) for name in wanted], dtype=int)
    every = np.full(len(rows.names), np.nan)
    every[places] = list(wanted.values())
    targets = rows.unwrapped(every)[places]
    with np.errstate(all="ignore"):
        choice = _choice(rows, places, targets)
        x = prior.start(given, choice)
        unset = ~prior.mask([name for name, each in given.items() if not np.isnan(each).all()])
        ordered = prior.mask([p.name for p in prior.continuous if p.is_ordered])
        x = np.where(np.isfinite(x) | ~(unset | ordered), x, 0.0)
        x = _solve(rows, x, choice, places, targets) if wanted else np.where(np.isfinite(x), x, 0.0)
        reached = rows(x, choice)[places]
    matched = np.isclose(reached, targets, _MATCHED, ROUNDING)
    if wrong := [name for name, ok in zip(wanted, matched, strict=True) if not ok]:
        raise SpecError(
            f"{what}: the model does not allow these values of {listing(wrong)}; check the priors' "
            "ranges"
        )
    if inside and not np.isfinite(x).all():
        raise SpecError(
            f"{what}: a value among {listing(wanted)} is on the edge of its range; move it inside"
        )
    missing = tuple(name for name in rows.named(rows.kinds != "named") if name not in wanted)
    return Located(x, choice, missing)


def _choice(rows: Estimands, places: np.ndarray, targets: np.ndarray) -> int:
    chosen = rows.kinds[places] == "choice"
    if not chosen.any():
        return 0
    every = np.arange(len(rows.density.prior.combinations))
    candidates = rows(np.zeros((len(every), rows.density.size)), every)[:, places[chosen]]
    return int(np.abs(candidates - targets[chosen]).sum(axis=1).argmin())


def _solve(
    rows: Estimands, x: np.ndarray, choice: int, places: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Gauss-Newton, for rows that are not parameters themselves, such as a covariance."""
    bounded = rows.density.prior.bounded
    for _ in range(_MOST_STEPS):
        gaps = targets - rows(x, choice)[places]
        if not np.isfinite(gaps).all() or (np.abs(gaps) <= _SOLVED * np.abs(targets)).all():
            break
        steps = np.where(bounded, 1.0, np.maximum(np.abs(x), 1.0))
        slopes = np.nan_to_num(rows.slopes(x, np.diag(steps), choice)[places])
        sizes = np.maximum(np.abs(slopes).max(axis=1, initial=0), TINY)
        move = steps * np.linalg.lstsq(slopes / sizes[:, None], gaps / sizes)[0]
        x = x + move / max(np.abs(move[bounded]).max(initial=0), 1.0)
    return x
