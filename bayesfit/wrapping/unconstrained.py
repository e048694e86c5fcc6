"""Each free variable as a function of coordinates that run over the whole real line."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Interval, _default_transform
from pymc.logprob.transforms import CircularTransform, SimplexTransform

from bayesfit import limits
from bayesfit.backend.interpreter import interpreted
from bayesfit.backend.simplex import StickBreaking
from bayesfit.errors import SpecError
from bayesfit.wrapping import graphs
from bayesfit.wrapping.declared import Declared, Term

# Moves of a coordinate at which the edge of a support that no transform keeps would be met.
_PROBES_IF_TRANSFORMED, _PROBES = (0.5, 2.0, 6.0), tuple(10.0 ** np.arange(-1, 7))
_ROUNDING = 1e-7  # of a log density's third difference, as a share of its second


@dataclass(frozen=True, eq=False)
class Unconstrained:
    """Its graphs are of `point`, and of the values of its parents. `start` gives the point of the
    value `given`. If it is `walled`, only its density keeps it inside its support.
    """

    term: Term
    point: Any
    value: Any
    log_density: Any
    log_jacobian: Any
    transform: Any = None
    given: Any = None
    start: Any = None
    states: tuple[int, ...] = ()
    walled: bool = False


def transform_of(term: Term, chosen: Any) -> Any:
    """The user's, or else PyMC's own: the MLE drops the prior, and needs it to keep the support.
    Ours take the place of two that would hide an edge or repeat a circle for ever.
    """
    variable = term.variable
    if chosen is None and not term.is_discrete:
        chosen = _default_transform(variable.owner.op, variable)
    if isinstance(chosen, SimplexTransform):
        return StickBreaking(term.example.shape[-1])
    return Interval(-np.pi, np.pi) if isinstance(chosen, CircularTransform) else chosen


def _at_the_centre(model: Declared, tensors: Sequence[Any], inputs: Sequence[Any] = ()) -> Any:
    """A function of `inputs`, with every other variable at its prior's centre."""
    centres = {term.value: term.value.type.make_constant(term.example) for term in model.free}
    return interpreted(inputs, graphs.substituted(tensors, centres))


def discrete(model: Declared, term: Term) -> Unconstrained:
    """It is summed over a short list of values, or refused."""
    record, ends = term.record, []
    for end in (record.support.lower, record.support.upper) if record else ():
        if end == "last category":
            end = term.arguments["p"].shape[-1] - 1
        ends.append(pt.as_tensor(term.arguments.get(end, np.inf) if isinstance(end, str) else end))
    lower, upper = -np.inf, np.inf
    if ends and not model.unknowns(ends):
        least, most = _at_the_centre(model, ends)()
        lower, upper = least.min(), most.max()
    if not term.example.size * np.log(upper - lower + 1) < np.log(limits.CHOICE_COMBINATIONS + 0.5):
        raise too_many_values(term.name)
    point = pt.tensor(dtype="float64", shape=term.example.shape)
    states = tuple(range(int(lower), int(upper) + 1))
    return Unconstrained(term, point, point, term.log_density, pt.zeros(()), states=states)


def too_many_values(name: str) -> SpecError:
    return SpecError(
        f"`{name}` is a discrete unknown, and cannot be summed out: that needs a fixed list of at "
        f"most {limits.CHOICE_COMBINATIONS:,} combinations of values. For a class in each row, use "
        "pm.Mixture; for an unknown count, sum over it in a pm.Potential"
    )


def discrete_latent(name: str) -> SpecError:
    return SpecError(
        f"`{name}` is a discrete latent variable, which bayesfit cannot sum out of the MLE and the "
        "MAP. For a class in each row, use pm.Mixture; for gaps in a discrete predictor, use it "
        "for those rows or leave them out"
    )


def standardized(term: Term) -> Unconstrained | None:
    """A Normal variable as `mu + sigma * z`, which stays exact as `sigma` goes to 0."""
    point = pt.tensor(dtype="float64", shape=term.example.shape)
    log_density = -(point**2 + np.log(2 * np.pi)) / 2
    if (record := term.record) and record.gaussian:
        location, scale = term.arguments.values()
        value = location + scale * point
        value = pt.exp(value) if record.logarithmic else value
        log_density += pt.switch(pt.all(scale >= 0), 0.0, -np.inf)
    elif isinstance(term.variable.owner.op, pm.MvNormal):
        location, covariance = term.arguments.values()
        value = location + pt.matvec(pt.linalg.cholesky(covariance), point)
    else:
        return None
    return Unconstrained(term, point, value, log_density, pt.zeros(()))


def transformed(
    model: Declared,
    term: Term,
    transform: Any,
    turn: np.ndarray | None = None,
    centred: bool = False,
    probes: bool = True,
) -> Unconstrained:
    """An angle's support is moved round by `turn`. If `centred`, 0 is its prior's centre."""
    inputs, given = term.variable.owner.inputs, pt.tensor(dtype="float64", shape=term.example.shape)
    is_turned = turn is not None and term.record and term.record.circular
    usual = np.angle(np.exp(1j * (term.example - turn))) if is_turned else term.example
    start = pt.switch(pt.isnan(given), usual, given)
    if transform is not None:
        (start,) = model.in_values([transform.forward(start, *inputs)])
    centre = term.example * 1.0
    if transform is not None:
        (centre,) = _at_the_centre(model, [start], [given])(centre)
    centre = np.nan_to_num(centre, posinf=0.0, neginf=0.0)
    point = pt.tensor(dtype="float64", shape=centre.shape)
    value, log_jacobian = point + centre if centred else point, pt.zeros(())
    if transform is not None:
        parts = [transform.backward(value, *inputs), transform.log_jac_det(value, *inputs)]
        value, log_jacobian = model.in_values(parts)
    inside = value
    if turn is not None:
        value = value + turn
        inside = pt.arctan2(pt.sin(value), pt.cos(value)) if is_turned else inside
    (log_density,) = graphs.substituted([term.log_density], {term.value: as_value(term, inside)})
    walled = probes and not (centred or term.arguments)
    if walled:
        evaluate = _at_the_centre(model, [log_density], [point])
        moves = [s * m for m in (_PROBES_IF_TRANSFORMED if transform else _PROBES) for s in (1, -1)]
        walled = not all(np.isfinite(evaluate(centre + move)[0]).all() for move in moves)
    return Unconstrained(
        term, point, value, log_density, log_jacobian, transform, given, start, walled=walled
    )


def as_value(term: Term, tensor: Any) -> Any:
    return term.value.type.filter_variable(tensor.astype(term.value.dtype))


def is_gaussian(model: Declared, each: Unconstrained) -> bool:
    """Whether its prior is quadratic in its coordinates, as a random walk's is."""
    term = each.term
    # The gaps in a multivariate variable have their density in that of its observed part.
    shared = [t.log_density for t in model.observed if t.variable.owner is term.variable.owner]
    shared = graphs.substituted(shared, {term.value: as_value(term, each.value)})
    total = pt.add(*(part.sum() for part in (each.log_density, each.log_jacobian, *shared)))
    evaluate = _at_the_centre(model, [total], [each.point])
    direction = np.random.default_rng(0).standard_normal(each.point.type.shape)
    heights = [evaluate(step * direction)[0] for step in (-1.0, 0.0, 1.0, 2.0)]
    return bool(abs(np.diff(heights, 3)[0]) < _ROUNDING * abs(np.diff(heights, 2)[0]))
