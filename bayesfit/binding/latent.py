"""Which parameters under a fixed prior are latent variables, to be integrated out.

If their number grows with the data, maximizing over them biases the other estimates however much
data there is (Neyman and Scott 1948).
"""

from collections.abc import Collection, Mapping, Sequence

from bayesfit.binding.noncentred import is_standard
from bayesfit.model.bound import Observed, Parameter
from bayesfit.model.values import Apply, walk

_DOZENS = 24  # fewer are more likely a list of conditions than a sample from a population


def find_latent(
    parameters: Mapping[str, Parameter], lines: Sequence[Observed], declared: Collection[str]
) -> tuple[str, ...]:
    """Those with dozens of levels that are standard Normal, or have one element for each row."""
    lengths = {len(line.data) for line in lines}
    ordinary = [p for p in parameters.values() if not p.role.endswith("effect")]
    candidates = [
        p
        for p in ordinary
        if p.name in declared and p.role == "continuous" and p.shape and p.shape[0] >= _DOZENS
        if p.shape[0] in lengths or (p.axes and is_standard(p))
        if not (p.law.distribution.improper or p.law.distribution.event_axes)
        if not p.law.distribution.increasing
    ]
    steps = walk(value for line in lines for value in line.law.values) if candidates else ()
    products = (v for v in steps if isinstance(v, Apply) and v.operation == "@")
    coefficients = {name for v in products if v.operands[0].rows for name in v.operands[1].unknowns}
    found = sorted((p for p in candidates if p.name not in coefficients), key=lambda p: p.size)
    # Something must be left to estimate.
    return tuple(p.name for p in found[len(found) == len(ordinary) :])
