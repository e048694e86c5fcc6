"""Reading PyTensor's graphs of a PyMC model."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Constant
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.random.type import RandomType

from bayesfit.language.distributions import DISTRIBUTIONS, Distribution

# These leave their first input's numbers as they are.
_IDLE = ("ViewOp", "Identity", "DimShuffle", "SpecifyShape", "Cast", "Alloc", "CheckParameterValue")


def frozen(tensors: Sequence[Any]) -> list[Any]:
    """Copies that hold `pm.Data` as it is now, and have random generators of their own."""
    copies = {}
    for shared in graph_inputs(tensors):
        if isinstance(shared, SharedVariable):
            value = deepcopy(shared.get_value(borrow=True))
            is_generator = isinstance(shared.type, RandomType)
            copies[shared] = (
                pytensor.shared(value) if is_generator else shared.type.make_constant(value)
            )
    return substituted(tensors, copies)


def substituted(tensors: Sequence[Any], replacements: Mapping[Any, Any]) -> list[Any]:
    return list(graph_replace(list(tensors), dict(replacements), strict=False)) if tensors else []


def kind_of(variable: Any) -> str:
    """The name of the operation that gives it, without any wrapper that broadcasts that."""
    if variable.owner is None:
        return ""
    op = variable.owner.op
    is_elementwise = type(op).__name__ == "Elemwise"
    return type(op.scalar_op if is_elementwise else getattr(op, "core_op", op)).__name__


def plain(variable: Any) -> Any:
    while kind_of(variable) in _IDLE:
        variable = variable.owner.inputs[0]
    return variable


def operands(variable: Any) -> list[Any]:
    """The inputs whose numbers count, and not only their shapes or their validity."""
    kind = kind_of(variable)
    if not kind or kind in ("Shape", "Shape_i"):
        return []
    inputs = variable.owner.inputs
    return inputs[:1] if kind in _IDLE else inputs[1:] if kind == "Second" else inputs


def sources(tensors: Iterable[Any]) -> Iterator[Any]:
    """Every variable on whose numbers those rest."""
    return iter(pytensor.graph.traversal.walk(tensors, operands))


def unknowns(tensors: Iterable[Any], names: Mapping[Any, str]) -> frozenset[str]:
    return frozenset(names[variable] for variable in sources(tensors) if variable in names)


def data_arrays(tensors: Iterable[Any]) -> list[np.ndarray]:
    """The constant arrays of numbers that they use. Indices are left out."""
    constants = (v.data for v in ancestors(tensors) if isinstance(v, Constant))
    return [
        a for a in constants if isinstance(a, np.ndarray) and a.dtype.kind == "f" and a.size > 1
    ]


_RECORDS = {
    kind: record
    for name, record in reversed(DISTRIBUTIONS.items())
    if (kind := getattr(getattr(pm.distributions, name, None), "rv_type", None))
}


def record_of(variable: Any) -> Distribution | None:
    """The row of our table for a random variable's distribution, if it has one."""
    return next((_RECORDS[k] for k in type(variable.owner.op).__mro__ if k in _RECORDS), None)


def distribution_name(variable: Any) -> str:
    op = variable.owner.op
    name = getattr(op, "_print_name", ("",))[0].partition("_")[0]
    record = record_of(variable)
    return (
        record.name
        if record
        else name
        if name.isidentifier() and name != "Unknown"
        else type(op).__name__.removesuffix("RV")
    )


def arguments_of(variable: Any) -> dict[str, Any]:
    """By the names that PyMC's log density gives them; none if it is built from other variables."""
    record, node = record_of(variable), variable.owner
    logp = record and vars(getattr(pm, record.name)).get("logp")
    if not logp:
        return {}
    names = list(inspect.signature(logp).parameters)[1:]
    values = node.op.dist_params(node)
    return dict(zip(names, values, strict=True)) if len(names) == len(values) else {}
