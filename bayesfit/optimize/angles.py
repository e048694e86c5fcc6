"""Parameters that lie on a circle, such as a direction or a phase.

Their support is that circle, cut open at some point. A peak that the cut divides looks like two,
each against an edge. So the circle is cut again, opposite the peak, and the model is fitted there.
"""

import numpy as np
from scipy import special

from bayesfit.density.log_density import LogDensity
from bayesfit.density.objective import Objective
from bayesfit.optimize.peaks import Start
from bayesfit.optimize.search import Searcher

# Four equal steps across the cut, then a ring of points, as shares of the circle.
_PLACES = np.concatenate([np.array([-3e-4, -1e-4, 1e-4, 3e-4]) % 1, np.linspace(0.05, 0.95, 10)])
_SMOOTH = 2e-5  # of the density's range: a kink at the cut gives ten times that difference
# Values of the other parameters, since one alone may hide a kink by chance; and their sd, which is
# small so that the data stays possible.
_TRIED, _SPREAD = 4, 0.5


def find_turns(density: LogDensity, start: Start) -> dict[str, np.ndarray]:
    """For each angle, how far its peak lies from the middle of its support."""
    prior = density.prior
    with np.errstate(all="ignore"):
        angles = {k: ends for k, ends in density.traits.angles.items() if _joins_up(density, k)}
        if not angles:
            return {}
        peak = Searcher(density, start).search("mle" if prior.has_only_flat else "map").best
        values = prior.declared(peak.x, peak.choice)
    return {name: np.asarray(values[name] - sum(ends) / 2) for name, ends in angles.items()}


def _joins_up(density: LogDensity, name: str) -> bool:
    """Whether the posterior density runs smoothly from the support's upper end into its lower."""
    prior, generator = density.prior, np.random.default_rng(0)
    points = prior.centre() + generator.normal(0, _SPREAD, (_TRIED, 1, density.size))
    points = np.repeat(points, len(_PLACES), axis=1)
    points[..., prior.slices[name]] = special.logit(_PLACES)[:, None]
    heights = Objective(density, "map").values(points.reshape(-1, density.size)).reshape(_TRIED, -1)
    heights = heights[np.isfinite(heights).all(axis=1)]
    differences = np.abs(np.diff(heights[:, :4], 2)).max(axis=1)
    return bool(len(heights) and (differences < _SMOOTH * np.ptp(heights, axis=1)).all())
