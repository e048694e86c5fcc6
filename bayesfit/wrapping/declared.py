"""A PyMC model's log density, term by term, in its variables as they were declared."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pymc.variational.minibatch_rv import MinibatchRandomVariable

from bayesfit.backend.interpreter import interpreted
from bayesfit.errors import SpecError, listing
from bayesfit.language.distributions import Distribution
from bayesfit.wrapping import graphs

_IMPUTED = "_unobserved"  # PyMC's suffix for the gaps in an observed variable


@dataclass(frozen=True, eq=False)
class Term:
    """A random variable or a `Potential`, which has no `variable`. `value` stands for a free
    variable in the other graphs, and is an observed one's data. `example` is that data, or the
    centre of the free variable's prior.
    """

    name: str
    variable: Any
    value: Any
    example: np.ndarray
    log_density: Any
    arguments: Mapping[str, Any]

    @property
    def record(self) -> Distribution | None:
        return None if self.variable is None else graphs.record_of(self.variable)

    @property
    def distribution(self) -> str:
        return "" if self.variable is None else graphs.distribution_name(self.variable)

    @property
    def is_discrete(self) -> bool:
        return self.variable is not None and not self.variable.dtype.startswith("float")


@dataclass(frozen=True, eq=False)
class Declared:
    """`free` variables come after their parents. `random` has each `Deterministic` in terms of the
    random variables, and `deterministics` has it in terms of their values.
    """

    free: Sequence[Term]
    observed: Sequence[Term]
    potentials: Sequence[Term]
    deterministics: Mapping[str, Any]
    random: Mapping[str, Any]

    @property
    def likelihood(self) -> list[Term]:
        return [*self.observed, *self.potentials]

    @cached_property
    def names(self) -> dict[Any, str]:
        return {term.value: term.name for term in self.free}

    def unknowns(self, tensors: Iterable[Any]) -> frozenset[str]:
        return graphs.unknowns(tensors, self.names)

    @cached_property
    def parents(self) -> dict[str, frozenset[str]]:
        return {term.name: self.unknowns([term.log_density]) - {term.name} for term in self.free}

    def in_values(self, tensors: Sequence[Any]) -> list[Any]:
        values = {term.variable: term.value for term in (*self.free, *self.observed)}
        return replace_rvs_by_values(tensors, rvs_to_values=values) if tensors else []

    def is_imputed(self, term: Term) -> bool:
        whole = term.name.removesuffix(_IMPUTED)
        return whole != term.name and whole in self.deterministics

    def is_imputation(self, name: str) -> bool:
        """Whether that `Deterministic` is an observed variable with its gaps filled."""
        return any(term.name == name + _IMPUTED for term in self.free)


def _check(model: pm.Model) -> None:
    if not (model.observed_RVs or model.potentials):
        raise SpecError(
            "the PyMC model has no observed variable and no Potential, so it has no likelihood; "
            "give a variable its data with observed="
        )
    if not model.free_RVs:
        raise SpecError("the PyMC model has no free variable, so there is nothing to estimate")
    for variable in model.basic_RVs:
        if not isinstance(variable.type, pt.TensorType):
            raise SpecError(
                f"`{variable.name}` comes from `pymc.dims`, which bayesfit cannot read; declare it "
                "with the class of that name in `pymc`, and dims="
            )
    kinds = (MinibatchRandomVariable, pm.Simulator)
    if names := [v.name for v in model.observed_RVs if isinstance(v.owner.op, kinds)]:
        raise SpecError(
            f"the likelihood of {listing(names)} is random, as with a Simulator or a Minibatch, so "
            "it has no maximum; give it a density and all of its data"
        )


def read_model(model: pm.Model) -> Declared:
    """It shares nothing that can change with the `model`."""
    _check(model)
    data = [model.rvs_to_values[variable] for variable in model.observed_RVs]
    groups = [model.free_RVs, model.observed_RVs, data, model.potentials, model.deterministics]
    copies = graphs.frozen([tensor for group in groups for tensor in group])
    free, observed, data, potentials, deterministics = (
        [copies.pop(0) for _ in group] for group in groups
    )
    variables = [*free, *observed]
    # The same data may be observed twice, and PyMC keeps the terms apart by their values.
    values = [variable.type() for variable in variables]
    by_variable = dict(zip(variables, values, strict=True))
    try:
        densities = transformed_conditional_logp(
            variables, rvs_to_values=by_variable, rvs_to_transforms={}
        )
    except (ValueError, NotImplementedError, RuntimeError, TypeError) as error:
        reason = str(error).partition("\n")[0]
        raise SpecError(f"PyMC cannot derive this model's log density: {reason}") from error
    arguments = list(map(graphs.arguments_of, variables))
    rest = [*potentials, *deterministics, *(v for each in arguments for v in each.values())]
    rest = replace_rvs_by_values(rest, rvs_to_values=by_variable) if rest else []
    centres = make_initial_point_expression(
        free_rvs=free, rvs_to_transforms={}, initval_strategies={}
    )
    examples = interpreted([], [*centres, *data])()
    known = {
        value: value.type.filter_variable(pt.constant(example.astype(value.dtype)))
        for value, example in zip(values[len(free) :], examples[len(free) :], strict=True)
    }
    rest = graphs.substituted([*densities, *rest], known)
    densities, potentials, named = ([rest.pop(0) for _ in g] for g in (variables, *groups[3:]))
    names = [variable.name for variable in model.basic_RVs]
    terms = [
        Term(
            name, variable, known.get(value, value), example, density, {k: rest.pop(0) for k in own}
        )
        for name, variable, value, example, density, own in zip(
            names, variables, values, examples, densities, arguments, strict=True
        )
    ]
    return Declared(
        terms[: len(free)],
        terms[len(free) :],
        [
            Term(original.name, None, None, np.zeros(0), pt.as_tensor(potential), {})
            for original, potential in zip(model.potentials, potentials, strict=True)
        ],
        {each.name: tensor for each, tensor in zip(model.deterministics, named, strict=True)},
        {each.name: t for each, t in zip(model.deterministics, deterministics, strict=True)},
    )
