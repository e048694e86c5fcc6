"""The PyMC model of a bound spec."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Interval, Ordered
from pytensor.graph.replace import graph_replace

from bayesfit.backend.building import building
from bayesfit.backend.rewrites import prepare
from bayesfit.backend.simplex import StickBreaking
from bayesfit.model.bound import Bound, Observed, Parameter, Quantity
from bayesfit.model.cutting import written_out
from bayesfit.model.graph import Graph
from bayesfit.model.laws import support
from bayesfit.model.outcomes import with_arguments
from bayesfit.model.values import Known, Unknown, Value, unknown


def variable_name(name: str) -> str:
    """PyMC, xarray and netCDF read `/` and `::` in a name as structure."""
    return name.replace("/", "\N{DIVISION SLASH}").replace("::", ":\N{RATIO}")


def fixed_bounds(parameter: Parameter) -> tuple[Known | None, Known | None] | None:
    """The ends of a scalar support, None where it has none; or None if they are not fixed."""
    if parameter.role == "choice" or parameter.law.core.distribution.event_axes:
        return None
    lower, upper = support(parameter.law)
    if not (isinstance(lower, Known) and isinstance(upper, Known)):
        return None
    return (
        lower if np.isfinite(lower.array).any() else None,
        upper if np.isfinite(upper.array).any() else None,
    )


Bounds = tuple[Value | None, Value | None] | None


class _OrderedFromTies(Ordered):
    """PyMC starts all the elements at one value. An `initval` would part them, but bars a model
    from PyMC's functions that transform it, such as `compute_log_likelihood`.
    """

    def forward(self, value: Any, *inputs: Any) -> Any:
        steps = super().forward(value, *inputs)
        return pt.switch(pt.isinf(steps) | pt.isnan(steps), 0.0, steps)


def add_parameter(
    graph: Graph, parameter: Parameter, bounds: Bounds, ordered: type = Ordered, **options: Any
) -> None:
    """Declares a parameter in the current model.

    The MLE drops the prior, so the transform alone must keep a parameter inside its support.
    PyMC's own does not for every law: Truncated(Gamma, upper=5) would go below zero.
    """
    if parameter.law.distribution.increasing:
        assert bounds is not None
        options["default_transform"] = ordered(positive=bounds[0] is not None)
    elif parameter.law.core.distribution.simplex:
        options["default_transform"] = StickBreaking(parameter.shape[-1])
    elif bounds is not None:
        ends = [None if end is None else graph.tensor(end) for end in bounds]
        unbounded = ends == [None, None]
        options["default_transform"] = None if unbounded else Interval(bounds_fn=lambda *_: ends)
    graph.variables[parameter.name] = graph.distribution(
        parameter.law, variable_name(parameter.name), shape=parameter.shape, **options
    )


def dimensions(name: str, value: Value | Parameter) -> dict[str, Any]:
    """The name and the labels of each axis."""
    found: dict[str, Any] = {}
    for i, length in enumerate(value.shape):
        axis = value.axes[i] if value.axes else None
        label = f"{axis.name}_level" if axis else f"{name}_dim_{i}"
        label = variable_name(label if label not in found else f"{label}_{i}")
        label = label.replace(",", "\N{SINGLE LOW-9 QUOTATION MARK}")  # nutpie splits at commas
        found[label] = list(axis.labels) if axis else range(length)
    return found


def build_model(bound: Bound) -> pm.Model:
    graph = Graph()
    with building(), pm.Model(model=None) as model:

        def dims(name: str, value: Value | Parameter) -> tuple[str, ...] | None:
            found = dimensions(name, value)
            model.add_coords(found)
            return tuple(found) or None

        for parameter in bound.parameters:
            options: dict[str, Any] = {"dims": dims(parameter.name, parameter)}
            add_parameter(graph, parameter, fixed_bounds(parameter), _OrderedFromTies, **options)
        for quantity in bound.quantities:
            _report(graph, quantity, dims)
        for line in map(written_out, bound.observed):
            name = variable_name(line.name)
            data = line.data.astype(int) if line.law.core.distribution.discrete else line.data
            graph.distribution(line.law, name, observed=np.array(data))
            if line.weights is not None:
                pm.Potential(
                    f"{name}_repeats", (_rows_logp(graph, line).T * (line.weights - 1)).sum()
                )
    return model


def _rows_logp(graph: Graph, line: Observed) -> Any:
    """Built apart from the model, so that the law's own random variables can be rewritten away."""
    apart = Graph()
    arguments: dict[Any, Any] = {}

    def stand_in(value: Value, _: int) -> Value:
        if not value.unknowns:
            return value
        free = unknown(str(len(arguments)), value.shape)
        tensor = apart.declare(free)
        arguments[tensor] = pt.specify_shape(graph.tensor(value), value.shape)
        return free

    each = apart.log_density(with_arguments(line.law, stand_in), pt.constant(line.data))
    return graph_replace(prepare([each])[0], arguments)


def _report(graph: Graph, quantity: Quantity, dims: Any) -> None:
    value = quantity.value
    if isinstance(value, Unknown) and value.name == quantity.name:
        return
    tensor = graph.tensor(value)
    for position, name in enumerate(quantity.names):
        pm.Deterministic(variable_name(name), tensor[position])
    if not quantity.names:
        pm.Deterministic(variable_name(quantity.name), tensor, dims=dims(quantity.name, value))
