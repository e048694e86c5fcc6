"""Parameters that lie on a circle, such as a direction or a phase.

Their support is that circle, cut open at some point. A peak that the cut divides looks like two,
each against an edge. So the circle is cut again, opposite the peak, and the model is fitted there.
"""

import numpy as np
from scipy import special

from bayesfit.density.objective import Objective
from bayesfit.density.structured.density import StructuredDensity
from bayesfit.model.bound import Bound, Parameter
from bayesfit.model.laws import support
from bayesfit.model.values import Known, is_operation, walk
from bayesfit.optimize.peaks import Start
from bayesfit.optimize.search import Searcher

# Four equal steps across the cut, then a ring of points, as shares of the circle.
_PLACES = np.concatenate([np.array([-3e-4, -1e-4, 1e-4, 3e-4]) % 1, np.linspace(0.05, 0.95, 10)])
_SMOOTH = 2e-5  # of the density's range: a kink at the cut would bend it ten times as much


def find_turns(density: StructuredDensity, start: Start) -> dict[str, np.ndarray]:
    """For each angle, how far its peak lies from the middle of its support."""
    prior = density.prior
    with np.errstate(all="ignore"):
        angles = [p for p in _candidates(density.bound) if _joins_up(density, p)]
        if not angles:
            return {}
        peak = Searcher(density, start).search("mle" if prior.has_only_flat else "map").best
        values = prior.declared(peak.x, peak.choice)
    return {p.name: np.asarray(values[p.name] - sum(_ends(p)) / 2) for p in angles}


def _ends(parameter: Parameter) -> list[np.ndarray]:
    return [end.array for end in support(parameter.law) if isinstance(end, Known)]


def _candidates(bound: Bound) -> list[Parameter]:
    """Those with a prior that is the same all round a circle, and that a sine or a cosine takes."""
    outermost = [line.law for line in bound.observed] + [p.law for p in bound.parameters]
    laws = [part for law in outermost for part in law.walk()]
    turning = [
        v for v in walk(v for law in laws for v in law.values) if is_operation(v, "sin", "cos")
    ]
    turning += [
        law.arguments["mu"] for law in laws if law.distribution.circular and "mu" in law.arguments
    ]
    names = frozenset().union(*(value.unknowns for value in turning))
    return [
        p
        for p in bound.with_role("continuous")
        if p.name in names
        and (p.law.distribution.uniform or p.law.distribution.circular)
        and len(_ends(p)) == 2
        if p.name in bound.spec.declarations
    ]


def _joins_up(density: StructuredDensity, parameter: Parameter) -> bool:
    """Whether the posterior density runs smoothly from the support's upper end into its lower."""
    prior, generator = density.prior, np.random.default_rng(0)
    points = prior.centre() + generator.normal(0, 0.5, (4, 1, density.size))
    points = np.repeat(points, len(_PLACES), axis=1)
    points[..., prior.slices[parameter.name]] = special.logit(_PLACES)[:, None]
    heights = Objective(density, "map").values(points.reshape(-1, density.size)).reshape(4, -1)
    heights = heights[np.isfinite(heights).all(axis=1)]
    bends = np.abs(np.diff(heights[:, :4], 2)).max(axis=1)
    return bool(len(heights) and (bends < _SMOOTH * np.ptp(heights, axis=1)).all())
