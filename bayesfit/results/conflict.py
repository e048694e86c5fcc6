"""Whether an MLE lies far in its prior's tail."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from bayesfit.density.estimands import Estimands
from bayesfit.errors import listing
from bayesfit.findings import Finding
from bayesfit.intervals.small_samples import normal_multiple
from bayesfit.results.estimate import Estimate

_TAIL = float(special.ndtr(-3))  # three standard deviations, which chance seldom gives
_LEAST_FALL = 2  # of the log prior; an estimate within two of its standard deviations is not far
# Multiples of the way from the prior's centre to the MLE, from 1e-4 to 600: any prior's mass.
_GRID = np.sinh(np.linspace(-14, 14, 281)) * 1e-3
_MOST_CHECKED = 300  # coordinates, each of which may take a whole grid


def prior_conflicts(rows: Estimands, mle: Estimate, level: float) -> Iterator[Finding]:
    """The chance, under the prior, of an estimate at least this far out, allowing for its error."""
    if mle.mode is None or mle.mode.basis is None or mle.mode.status != "found":
        return
    prior, choice = rows.density.prior, mle.mode.choice
    centre = prior.centre(choice)
    table = dict(zip(mle.table.index, mle.table.to_numpy(), strict=True))
    angles = {quantity.name: quantity.rows for quantity in rows.quantities if quantity.circle}
    checked = [
        (parameter, j, row)
        for parameter in prior.continuous
        if not parameter.default and not parameter.improper and not parameter.parents
        for j, row in zip(
            range(prior.size)[prior.slices[parameter.name]],
            angles.get(parameter.name, parameter.rows),
            strict=False,
        )
        if row in table and np.isfinite(table[row][[0, 2, 3]]).all()
    ]
    names = []
    with np.errstate(all="ignore"):
        for parameter, j, row in checked[:_MOST_CHECKED]:
            if parameter.is_ordered and j > prior.slices[parameter.name].start:
                continue
            distance = mle.mode.inside[j] - centre[j]
            points = np.tile(centre, (len(_GRID) + 2, 1))
            points[:, j] += np.append(_GRID, [0, 1]) * distance
            heights = np.broadcast_to(prior.forward(points[-2:], choice, "map")[0], 2)
            if not heights[0] - heights[1] > _LEAST_FALL:
                continue
            masses = prior.forward(points[:-2], choice, "posterior")[0] + np.log(np.gradient(_GRID))
            masses = special.softmax(np.nan_to_num(masses, nan=-np.inf, neginf=-np.inf))
            values = prior.declared(points, choice)[parameter.name].reshape(len(points), -1)
            values = values[:, j - prior.slices[parameter.name].start]
            estimate, _, lower, upper = table[row]
            at = values[-1] if parameter.name in angles else estimate  # an angle is held turned
            side = np.sign(at - values[-2])
            error = abs(estimate - (lower if side > 0 else upper)) / normal_multiple(level)
            chances = special.ndtr(side * (values[:-2] - at) / error)
            if masses @ np.nan_to_num(chances) < _TAIL:
                names.append(row)
    if names:
        yield Finding(
            "prior_conflict",
            None,
            tuple(names),
            f"The MLE of {listing(names)} lies far in the tail of its prior, so prior and data "
            "disagree, and the MAP and the posterior are a compromise between them. Check the "
            "prior's units and width.",
        )
