"""A PyMC model, ready to be fitted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesfit import limits
from bayesfit.backend.building import building
from bayesfit.backend.interpreter import interpreted
from bayesfit.errors import SpecError
from bayesfit.model.bound import Circle, Quantity
from bayesfit.model.values import Axis, Shape, Value
from bayesfit.wrapping import graphs
from bayesfit.wrapping import unconstrained as coordinates
from bayesfit.wrapping.covariance import covariance, is_covariance
from bayesfit.wrapping.declared import Declared, read_model
from bayesfit.wrapping.latent import find_latent, non_centred, unobserved
from bayesfit.wrapping.unconstrained import Unconstrained

_SHORTEST_SERIES = 12  # rows of a Potential's data; a shorter array may as well be a setting


@dataclass(frozen=True, eq=False)
class Wrapped:
    """`latent` variables are integrated out, unless some are `not_integrable`: then all are among
    the `parameters`. Those `left_out` are predictions that no answer depends on. `scales` are the
    parameters on which the latent variables' spread depends. `ends` are those of each angle.
    """

    source: pm.Model = field(repr=False)
    declared: Declared
    parameters: Sequence[Unconstrained]
    latent: Sequence[Unconstrained]
    not_integrable: Mapping[str, str]
    left_out: tuple[str, ...]
    scales: frozenset[str]
    named_latent: tuple[str, ...] | None
    turns: Mapping[str, np.ndarray]
    dims: Mapping[str, Sequence[str | None]]
    coords: Mapping[str, Any]
    start: Mapping[str, Any]
    text: str

    @property
    def variables(self) -> list[Unconstrained]:
        """In the order declared."""
        found = {each.term.name: each for each in (*self.parameters, *self.latent)}
        return [found[term.name] for term in self.declared.free if term.name in found]

    @cached_property
    def _values(self) -> dict[Any, Any]:
        found: dict[Any, Any] = {}
        for each in self.variables:
            (value,) = graphs.substituted([each.value], found)
            found[each.term.value] = coordinates.as_value(each.term, value)
        return found

    def in_points(self, tensors: Sequence[Any]) -> list[Any]:
        """Those graphs of the variables' values, as graphs of their coordinates."""
        with building():
            return graphs.substituted(tensors, self._values)

    def unknowns(self, tensors: Sequence[Any]) -> frozenset[str]:
        """The variables whose coordinates those graphs of the values depend on."""
        names = {each.point: each.term.name for each in self.variables}
        return graphs.unknowns(self.in_points(tensors), names)

    @cached_property
    def tensors(self) -> dict[str, Any]:
        """Each variable and `Deterministic` that does not rest on one that is left out."""
        declared = self.declared
        every = {term.name: term.value for term in declared.free} | dict(declared.deterministics)
        return {k: v for k, v in every.items() if declared.unknowns([v]).isdisjoint(self.left_out)}

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        """Of the `tensors`, and of each term's log density under its name and a `~`."""
        free = self.declared.free
        wanted = self.tensors | {f"{t.name}~": t.log_density for t in self.declared.likelihood}
        shapes = {term.name: term.example.shape for term in free}
        shapes |= {k: v.type.shape for k, v in wanted.items() if None not in v.type.shape}
        if rest := {name: tensor.shape for name, tensor in wanted.items() if name not in shapes}:
            found = interpreted([t.value for t in free], list(rest.values()))(
                *(t.example for t in free)
            )
            shapes |= {name: tuple(shape.tolist()) for name, shape in zip(rest, found, strict=True)}
        return shapes

    def axes(self, name: str, shape: Shape) -> dict[str, Any]:
        """The name and the labels of each axis, as ArviZ has them."""
        dims = [*self.dims.get(name, ()), *[None] * len(shape)]
        found = {}
        for i, (dim, length) in enumerate(zip(dims, shape, strict=False)):
            labels = self.coords.get(dim or "")
            is_usable = dim and dim not in found and (labels is None or len(labels) == length)
            key = dim if dim and is_usable else f"{name}_dim_{i}"
            found[key] = range(length) if labels is None or not is_usable else labels
        return found

    @cached_property
    def _row_counts(self) -> set[int]:
        declared = self.declared
        shapes = [term.example.shape for term in declared.observed]
        shapes += [
            self.shapes.get(n, ()) for n in declared.deterministics if declared.is_imputation(n)
        ]
        arrays = graphs.data_arrays(term.log_density for term in declared.potentials)
        shapes += [array.shape for array in arrays if len(array) >= _SHORTEST_SERIES]
        return {shape[0] for shape in shapes if shape and shape[0] > 1}

    @cached_property
    def quantities(self) -> tuple[Quantity, ...]:
        """A `Deterministic` with one value for each observation gets no rows, unless it is a
        latent vector's own declared form.
        """
        variables = {each.term.name: each for each in self.variables}
        latent = {*(each.term.name for each in self.latent), *self.not_integrable}
        found = []
        for name, tensor in self.tensors.items():
            shape, unknowns, each = self.shapes[name], self.unknowns([tensor]), variables.get(name)
            is_own = any(self.shapes[other] == shape for other in unknowns & latent)
            is_by_row = shape[:1] and shape[0] in self._row_counts and not is_own
            if not each and (is_by_row or not unknowns or self.declared.is_imputation(name)):
                continue
            kind: Any = "named" if not each else "choice" if each.states else "parameter"
            axes = []
            for dim, labels in self.axes(name, shape).items():
                texts = tuple(map(str, labels))
                axes.append(Axis(dim, texts) if len(set(texts)) == len(texts) else None)
            value = Value(shape=shape, axes=tuple(axes), unknowns=unknowns)
            candidates = tuple(map(float, each.states)) if each else ()
            quantity = Quantity(
                name, value, "effect" if unknowns & latent else kind, candidates=candidates
            )
            if name in self.turns:
                lower, upper = self.ends(name)
                parts = (lower, upper - lower, self.turns[name])
                quantity = replace(
                    quantity, circle=Circle(*(np.broadcast_to(p, shape) for p in parts))
                )
            found.append(quantity)
        return tuple(found)

    def ends(self, name: str) -> list[np.ndarray]:
        """Of a variable whose prior is uniform or circular, and has no parents."""
        term = next(term for term in self.declared.free if term.name == name)
        if term.record and term.record.circular:
            return [np.array(-np.pi), np.array(np.pi)]
        return interpreted([], list(term.arguments.values()))()


def _latent_form(model: Declared, term: Any, chosen: Any, transform: Any) -> Unconstrained:
    is_plain = chosen is None or (term.record and term.record.logarithmic and not chosen.ndim_supp)
    found = coordinates.standardized(term) if is_plain and term.arguments else None
    if found is None:
        return coordinates.transformed(model, term, transform, centred=True)
    given = pt.tensor(dtype="float64", shape=term.example.shape)
    return replace(found, given=given, start=pt.zeros(term.example.shape))


def wrap(
    source: pm.Model,
    latent: tuple[str, ...] | None = None,
    turns: Mapping[str, np.ndarray] | None = None,
) -> Wrapped:
    with building(), np.errstate(all="ignore"):
        return _wrap(source, latent, turns or {})


def _wrap(
    source: pm.Model, named: tuple[str, ...] | None, turns: Mapping[str, np.ndarray]
) -> Wrapped:
    model = read_model(source)
    if sum(term.example.size for term in model.free) > limits.PARAMETERS:
        raise SpecError(f"the model has more than the limit of {limits.PARAMETERS:,} parameters")
    terms = {term.name: term for term in model.free}
    chosen = {variable.name: source.rvs_to_transforms[variable] for variable in source.free_RVs}
    transforms = {t.name: coordinates.transform_of(t, chosen[t.name]) for t in model.free}
    constrained = {name for name, transform in transforms.items() if transform is not None}
    coupled = {name for name in constrained if transforms[name].ndim_supp}
    scaled = non_centred(model, constrained)
    latent, predictions = find_latent(model, scaled, coupled, named), unobserved(model)
    parents = frozenset().union(
        *(
            model.parents[n] | scaled.get(n, set())
            for n in latent
            if n not in predictions and not model.is_imputed(terms[n])
        )
    )
    forms, left_out, causes, combinations = {}, set[str](), {}, 1.0
    for term in model.free:
        name = term.name
        if model.parents[name] & left_out or (name in predictions and term.is_discrete):
            left_out.add(name)
        elif term.is_discrete:
            if name in latent:
                raise coordinates.discrete_latent(name)
            forms[name] = coordinates.discrete(model, term)
            combinations *= float(len(forms[name].states)) ** term.example.size
            if combinations > limits.CHOICE_COMBINATIONS:
                raise coordinates.too_many_values(name)
        elif name not in latent and is_covariance(term):
            forms[name] = covariance(model, term, name in parents)
        elif name not in latent:
            forms[name] = coordinates.transformed(model, term, transforms[name], turns.get(name))
        else:
            form = _latent_form(model, term, chosen[name], transforms[name])
            if (
                form.transform is None and term.record and term.record.gaussian
            ) or coordinates.is_gaussian(model, form):
                forms[name] = form
            elif name in predictions:
                left_out.add(name)
            else:
                forms[name], causes[name] = form, term.distribution
    latent = [name for name in latent if name in forms]
    apart = [] if causes else latent
    initial = {
        variable.name: source.rvs_to_initial_values[variable] for variable in source.free_RVs
    }
    return Wrapped(
        source,
        model,
        [form for name, form in forms.items() if name not in apart],
        [forms[name] for name in apart],
        {name: causes.get(name, "") for name in latent if causes},
        tuple(term.name for term in model.free if term.name in left_out),
        parents & constrained - set(latent),
        named,
        turns,
        dict(source.named_vars_to_dims),
        dict(source.coords),
        {
            name: value.eval(mode="FAST_COMPILE") if hasattr(value, "eval") else value
            for name, value in initial.items()
            if not isinstance(value, str | None) and name in forms and name not in latent
        },
        source.str_repr(),
    )
