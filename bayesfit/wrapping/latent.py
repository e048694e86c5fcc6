"""Which of a PyMC model's variables are latent, and so integrated out of the MLE and the MAP."""

from collections.abc import Collection, Sequence
from typing import Any

from pytensor.graph.basic import Constant
from pytensor.graph.traversal import toposort

from bayesfit.errors import SpecError, listing, suggest
from bayesfit.wrapping.declared import Declared, Term
from bayesfit.wrapping.graphs import data_arrays, kind_of, operands, plain, sources

_DOZENS = 24  # fewer are more likely a list of conditions than a sample from a population
_PRODUCTS = ("Mul", "TrueDiv", "Dot")
_REARRANGING = (
    *("Neg", "Reshape", "CumOp", "Join", "Subtensor", "AdvancedSubtensor", "IncSubtensor"),
    "AdvancedIncSubtensor",
)
_ROOTS = ("Sqrt", "Abs", "Cholesky")


def is_standard(term: Term) -> bool:
    record, found = term.record, [plain(value) for value in term.arguments.values()]
    return (
        bool(record and record.gaussian and not record.logarithmic and term.example.size > 1)
        and all(isinstance(value, Constant) for value in found)
        and all((value.data == wanted).all() for value, wanted in zip(found, (0, 1), strict=True))
    )


def _is_scale(tensor: Any, model: Declared, constrained: Collection[str]) -> bool:
    """Whether this is an unknown that cannot be negative, or a factor of a covariance."""
    tensor = plain(tensor)
    kind = kind_of(tensor)
    has_data, unknowns = data_arrays([tensor]), model.unknowns([tensor])
    if not (has_data or unknowns.isdisjoint(constrained)):
        return True
    if kind in _ROOTS or (kind in ("Exp", "Softplus") and not has_data):
        return bool(unknowns)
    is_carried = kind in (*_PRODUCTS, *_REARRANGING, "Pow", "Sqr", "Reciprocal")
    return is_carried and any(_is_scale(part, model, constrained) for part in operands(tensor))


def non_centred(model: Declared, constrained: Collection[str]) -> dict[str, frozenset[str]]:
    """The standard Normal vectors that an unknown scale multiplies, and the unknowns in it."""
    carried = {term.value: {term.name} for term in model.free if is_standard(term)}
    found: dict[str, frozenset[str]] = {}
    terms = [term.log_density for term in (*model.free, *model.potentials)]
    for term in model.observed:
        terms += term.arguments.values() or [term.log_density]
    for node in toposort(terms) if carried else ():
        output = node.outputs[0]
        kind, parts = kind_of(output), operands(output)
        is_linear = kind in (*_PRODUCTS, *_REARRANGING) or plain(output) is not output
        if not is_linear or output.ndim == 0:
            continue
        carried[output] = set().union(*(carried.get(part, ()) for part in parts))
        for part in parts if kind in _PRODUCTS else ():
            scales = [o for o in parts if o is not part and carried.get(part)]
            if scales := [o for o in scales if _is_scale(o, model, constrained)]:
                found |= {
                    n: found.get(n, frozenset()) | model.unknowns(scales) for n in carried[part]
                }
    return found


def _grows_with_the_data(model: Declared) -> list[str]:
    """Those with dozens of levels that are standard Normal, or have one element for each row.
    Maximizing over them would bias the other estimates (Neyman and Scott 1948).
    """
    lengths = {len(term.example) for term in model.observed if term.example.ndim}
    steps = list(sources(term.log_density for term in model.likelihood))
    products = [step for step in steps if kind_of(step) == "Dot"]
    coefficients = model.unknowns(products)
    indexed = model.unknowns(s for s in steps if kind_of(s) == "AdvancedSubtensor")
    axes = {n for term in model.observed for n in term.example.shape if term.example.ndim > 1}
    found = [
        term
        for term in model.free
        if term.example.ndim and len(term.example) >= _DOZENS and term.name not in coefficients
        if (record := term.record)
        and not (term.is_discrete or record.improper or record.event_axes)
        if len(term.example) in lengths
        or (is_standard(term) and (term.name in indexed or len(term.example) in axes))
    ]
    return [term.name for term in sorted(found, key=lambda term: term.example.size)]


def unobserved(model: Declared) -> set[str]:
    """The variables on which nothing observed depends, though they depend on parameters or stand
    for gaps in the data. They are predictions, whose density integrates to 1.
    """
    needed = set(model.unknowns(term.log_density for term in model.likelihood))
    for term in reversed(model.free):
        needed |= model.parents[term.name] if term.name in needed else set()
    return {
        term.name
        for term in model.free
        if term.name not in needed
        if model.parents[term.name] or model.is_imputed(term) or term.is_discrete
    }


def find_latent(
    model: Declared, scaled: Collection[str], ordered: Collection[str], named: Sequence[str] | None
) -> list[str]:
    """`scaled` are the non-centred ones. `named` replaces all the rules but that for gaps."""
    continuous = {term.name: term for term in model.free if not term.is_discrete}
    for name in named or ():
        if name not in continuous:
            hint = suggest(name, continuous, f"they are {listing(continuous)}")
            raise SpecError(f"latent: `{name}` is not a continuous variable of the model; {hint}")
        if (record := continuous[name].record) and record.improper:
            raise SpecError(f"latent: `{name}` needs a proper prior, such as Normal(0, 1)")
    found = {*(named or ()), *unobserved(model)}
    found |= {term.name for term in model.free if model.is_imputed(term)}
    if named is None:
        found |= {t.name for t in model.free if model.parents[t.name] and t.example.size > 1}
        found |= set(scaled)
        growing = [n for n in _grows_with_the_data(model) if n not in {*found, *ordered}]
        # Something must be left to estimate.
        found |= set(growing[len(found) + len(growing) == len(model.free) :])
    for term in model.free:  # the others' priors must be known without the latent variables
        found |= {term.name} if model.parents[term.name] & found else set()
    return [term.name for term in model.free if term.name in found]
