"""What the graph of a PyMC model says about its likelihood."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesfit.density.log_density import Traits, noise_parameters
from bayesfit.density.prior import Prior
from bayesfit.language.distributions import Distribution
from bayesfit.wrapping.graphs import kind_of, operands, plain, sources
from bayesfit.wrapping.wrapped import Wrapped

_NONSMOOTH = (
    *("Abs", "Maximum", "Minimum", "ScalarMaximum", "ScalarMinimum", "Clip", "Sign", "Floor"),
    *("Ceil", "LT", "LE", "GT", "GE", "Max", "Min", "Argmax", "SortOp"),
)
_INVERSE_LINKS = {"Sigmoid": "invlogit", "Exp": "exp", "Softmax": "softmax"}


@dataclass(frozen=True, eq=False)
class Argument:
    """Of an observed variable: the inverse `link` of a `predictor`."""

    record: Distribution
    name: str
    link: str
    predictor: Any
    unknowns: frozenset[str]


def find_arguments(model: Wrapped) -> list[Argument]:
    found = []
    for term in model.declared.observed:
        for name, value in term.arguments.items():
            assert term.record is not None
            link = _INVERSE_LINKS.get(kind_of(plain(value)), "identity")
            is_linked = link != "identity" and link in term.record.links(name)
            predictor = plain(value).owner.inputs[0] if is_linked else value
            link = link if is_linked else "identity"
            found.append(Argument(term.record, name, link, predictor, model.unknowns([value])))
    return found


def _steps(tensors: Iterable[Any], model: Wrapped) -> Iterator[str]:
    """The kinds of the operations that act on continuous unknowns, in loops too."""
    names = {each.term.name for each in model.variables if not each.states}
    for step in sources(tensors):
        kind = kind_of(step)
        if kind in (*_NONSMOOTH, "Scan") and model.declared.unknowns([step]) & names:
            inner = sources(step.owner.op.inner_outputs) if kind == "Scan" else ()
            yield from [kind, *map(kind_of, inner)]


def _is_nonsmooth(model: Wrapped) -> bool:
    """A known distribution's own switches only guard its range or its digits."""
    written: list[Any] = []
    for term in model.declared.likelihood:
        record, arguments = term.record, term.arguments
        ends = (record.support.lower, record.support.upper) if record else ()
        bounds = [arguments[end] for end in ends if isinstance(end, str) and end in arguments]
        if (record and record.kinked) or model.unknowns(bounds):
            return True
        if arguments or term.variable is None:
            written += arguments.values() or [term.log_density]
        elif record or "Custom" not in type(term.variable.owner.op).__name__:
            written += model.declared.in_values(term.variable.owner.inputs)
        else:
            written.append(term.log_density)
    is_walled = any(each.walled for each in model.parameters)
    return is_walled or not set(_steps(written, model)).isdisjoint(_NONSMOOTH)


def _angles(model: Wrapped) -> dict[str, list[np.ndarray]]:
    declared = model.declared
    steps = sources(term.log_density for term in (*declared.free, *declared.likelihood))
    turning = declared.unknowns(step for step in steps if kind_of(step) in ("Sin", "Cos"))
    return {
        term.name: model.ends(term.name)
        for term in (each.term for each in model.parameters)
        if (record := term.record) and not (record.improper or declared.parents[term.name])
        if record.circular or (record.uniform and term.name in turning)
    }


def find_traits(
    model: Wrapped,
    prior: Prior,
    arguments: list[Argument],
    is_affine: Callable[[frozenset[str]], bool],
) -> Traits:
    """`is_affine` says whether the predictors are, in those parameters and the latent variables."""
    declared, terms = model.declared, {each.term.name: each.term for each in model.parameters}
    latent = frozenset(each.term.name for each in model.latent)
    linked = [a for a in arguments if a.link in a.record.links(a.name)]
    others = frozenset().union(*(a.unknowns for a in arguments if a not in linked))
    logs = frozenset(name for name, own in prior.slices.items() if prior.bounded[own].any())
    coefficients = frozenset(prior.slices) - others - model.scales
    is_known = all(term.arguments for term in declared.likelihood) and not model.not_integrable
    is_linear = bool(
        is_known
        and coefficients
        and others <= logs | {p.name for p in prior.discrete}
        and not any(a.unknowns & others - model.scales for a in linked)
        and is_affine(coefficients)
    )
    records = [term.record for term in declared.observed if term.record]
    has_fixed_priors = not any(p.parents & coefficients for p in prior.parameters) and all(
        not model.unknowns([each.log_density]) & coefficients for each in model.latent
    )
    priors = [terms[name].record for name in coefficients]
    is_concave = is_linear and has_fixed_priors and all(r and r.log_concave for r in priors)
    spreads = [a for a in arguments if a not in linked and a.unknowns]
    is_normal = (
        is_linear
        and not (latent or prior.discrete)
        and all(record.gaussian for record in records)
        and len(others) <= 1
        and len(spreads) in (0, len(records))
        and all(_is_one_parameter(model, a.predictor) for a in spreads)
    )
    return Traits(
        regression=is_linear and all(record.regular for record in records),
        concave=coefficients if is_concave else None,
        normal_mean=coefficients if is_normal else None,
        nonsmooth=_is_nonsmooth(model),
        mixture=any(term.record and term.record.mixture for term in declared.observed),
        heavy_tailed=not all(record.concave or record.log_concave for record in records),
        angles=_angles(model),
        **noise_parameters(((a.record, a.name, a.unknowns) for a in arguments), model.scales),
    )


def _is_one_parameter(model: Wrapped, tensor: Any) -> bool:
    """Whether it is a single parameter, perhaps multiplied by data."""
    tensor = plain(tensor)
    if kind_of(tensor) == "Mul":
        varying = [part for part in operands(tensor) if model.unknowns([part])]
        return len(varying) == 1 and _is_one_parameter(model, varying[0])
    return tensor in model.declared.names and tensor.ndim == 0
