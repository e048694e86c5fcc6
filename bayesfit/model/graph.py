"""Bound values and laws as PyTensor tensors and PyMC distributions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from cachetools import LRUCache
from scipy import sparse

from bayesfit.backend.building import building
from bayesfit.backend.operations import OPERATIONS
from bayesfit.errors import listing
from bayesfit.language.distributions import DISTRIBUTIONS, PRACTICALLY_INFINITE
from bayesfit.model.bound import Law
from bayesfit.model.values import Apply, Known, Unknown, Value, walk

# Rewrites look for these, as in 1 - p and x ** 2, so they are part of a graph, not its input.
_LITERALS = (-1.0, 0.0, 0.5, 1.0, 2.0)
_CACHE: LRUCache[Any, Any] = LRUCache(256)


def _is_literal(value: Known) -> bool:
    return value.ndim == 0 and float(value.array) in _LITERALS


def _pattern(value: Value) -> tuple[int | None, ...]:
    return (None, *value.shape[1:]) if value.rows else value.shape


def _arrays(value: Known) -> list[np.ndarray]:
    if not sparse.issparse(value.array):
        return [value.array]
    entries = value.array.tocoo()
    return [entries.data, entries.row, entries.col, np.asarray(value.shape[0])]


class Graph:
    """Makes each value's tensor once. Data become constants, unless `inputs` stands in for them."""

    def __init__(self, symbolic: Sequence[Known] = ()) -> None:
        self.variables: dict[str, Any] = {}
        self._tensors: dict[Value, Any] = {}
        self.inputs: list[Any] = []
        for value in symbolic:
            if sparse.issparse(value.array):
                parts = [pt.dvector(), pt.lvector(), pt.lvector(), pt.lscalar()]
            else:
                parts = [pt.tensor(dtype="float64", shape=_pattern(value))]
            self._tensors[value] = parts if len(parts) > 1 else parts[0]
            self.inputs += parts

    def declare(self, value: Unknown, dtype: str = "float64") -> Any:
        """A free input that stands for `value`."""
        self.variables[value.name] = pt.tensor(dtype=dtype, shape=_pattern(value))
        return self.variables[value.name]

    def tensor(self, root: Value) -> Any:
        for value in walk([root]) if root not in self._tensors else ():
            if value not in self._tensors:
                self._tensors[value] = self._make(value)
        return self._tensors[root]

    def _make(self, value: Value) -> Any:
        if isinstance(value, Unknown):
            return self.variables[value.name].astype("float64")
        if isinstance(value, Known):
            parts = [pt.constant(np.asarray(array)) for array in _arrays(value)]
            return parts if len(parts) > 1 else parts[0]
        assert isinstance(value, Apply)
        operands = [self._tensors[operand] for operand in value.operands]
        if value.operation == "reshape":
            return operands[0].reshape(value.shape)
        if isinstance(operands[0], list):
            entries, rows, columns, length = operands[0]
            return pt.zeros((length,))[rows].inc(entries * operands[1][columns])
        return OPERATIONS[value.operation](*operands)

    def arguments(self, law: Law) -> dict[str, Any]:
        """The keywords that PyMC's class of that name takes."""
        distribution = law.distribution
        arguments = {}
        for name, value in law.arguments.items():
            tensor = self.tensor(value)
            if value.unknowns and (limit := dict(distribution.limitless).get(name)):
                tensor = pt.switch(tensor > PRACTICALLY_INFINITE, np.float64(limit), tensor)
            whole = distribution.domain(name).whole
            arguments[name] = tensor.astype("int64") if whole else tensor
        if together := [name for name in distribution.concentration if name in arguments]:
            total = pt.add(*(arguments[name] for name in together))
            shrink = pt.switch(total > PRACTICALLY_INFINITE, PRACTICALLY_INFINITE / total, 1.0)
            arguments |= {name: arguments[name] * shrink for name in together}
        scale = law.arguments.get("sigma") if distribution.widens_to_uniform else None
        if scale and scale.unknowns and {"mu", "lower", "upper"} <= arguments.keys():
            # On the way to that limit, the mass between the bounds is lost in rounding.
            lower, upper = arguments["lower"], arguments["upper"]
            widest = PRACTICALLY_INFINITE * (upper - lower)
            middle = pt.switch(pt.isinf(widest), 0.0, (lower + upper) / 2)
            arguments["mu"] = pt.switch(arguments["sigma"] > widest, middle, arguments["mu"])
            arguments["sigma"] = pt.minimum(arguments["sigma"], widest)
        parts = [self.distribution(part) for part in law.parts]
        if parts:
            key = "comp_dists" if distribution.mixture else "dist"
            arguments[key] = parts if len(parts) > 1 else parts[0]
        return arguments

    def distribution(self, law: Law, name: str | None = None, **options: Any) -> Any:
        """A variable of the current model if it has a `name`; otherwise a free-standing one."""
        if law.distribution.increasing:
            return self.distribution(law.parts[0], name, **options)
        if law.distribution.truncates and law.parts and law.parts[0].distribution.truncated:
            merged = {**law.parts[0].arguments, **law.arguments}
            law = Law(DISTRIBUTIONS[law.parts[0].distribution.truncated], merged, law.span)
        kind, arguments = getattr(pm, law.name), self.arguments(law)
        if name is not None and "cutpoints" in arguments:
            options["compute_p"] = False
        try:
            if name is None:
                return kind.dist(**arguments, **options)
            return kind(name, **arguments, **options)
        except (ValueError, TypeError, NotImplementedError) as error:
            reason = str(error).partition("\n")[0].rpartition("dist() ")[2]
            raise law.span.error(
                f"`{law.name}` cannot take these arguments: {reason}",
                f"its arguments are {listing(law.distribution.arguments)}",
            ) from None

    def log_density(self, law: Law, value: Any) -> Any:
        """PyMC's log density of each draw in `value`."""
        variable = self.distribution(law)
        try:
            return pm.logp(variable, value.astype(variable.dtype), warn_rvs=False)
        except NotImplementedError:
            raise law.span.error(
                f"bayesfit cannot fit `{law.name}` of `{law.core.name}`: PyMC has no cumulative "
                "distribution function for it",
                "choose another distribution",
            ) from None


def _law_key(law: Law, number: dict[Value, int]) -> tuple[Any, ...]:
    arguments = tuple((name, number[value]) for name, value in law.arguments.items())
    return law.name, arguments, tuple(_law_key(part, number) for part in law.parts)


def compiled[T](
    purpose: Any, laws: Sequence[Law], values: Sequence[Value], build: Callable[[Graph], T]
) -> tuple[T, list[Known]]:
    """What `build` makes of these laws and values, and the data that it takes as inputs.

    It is built once for each `purpose` and structure, whatever the numbers in the data.
    """
    number: dict[Value, int] = {}
    steps: list[Any] = []
    data = []
    for value in walk([*(value for law in laws for value in law.values), *values]):
        number[value] = len(number)
        if isinstance(value, Apply):
            shape = value.shape if value.operation == "reshape" else None
            steps.append((value.operation, shape, *(number[operand] for operand in value.operands)))
        elif isinstance(value, Unknown):
            steps.append((value.name, _pattern(value)))
        elif isinstance(value, Known) and _is_literal(value):
            steps.append(float(value.array))
        elif isinstance(value, Known):
            steps.append((sparse.issparse(value.array), _pattern(value)))
            data.append(value)
    roots = (*(_law_key(law, number) for law in laws), *(number[value] for value in values))
    key = (purpose, tuple(steps), roots)
    with building():
        if key not in _CACHE:
            _CACHE[key] = build(Graph(data))
        return _CACHE[key], data


def input_arrays(data: Sequence[Known]) -> list[np.ndarray]:
    """The arrays for `Graph.inputs`."""
    return [array for value in data for array in _arrays(value)]
