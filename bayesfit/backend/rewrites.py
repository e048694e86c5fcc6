"""Rewrites that keep a log density's value, but make it stable in the tails or cheap on arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from scipy import special

from bayesfit.backend.elementwise import Differenced

_DIFFERENCED = {
    "GammaInc": Elemwise(Differenced(special.gammainc, 2)),
    "GammaIncC": Elemwise(Differenced(special.gammaincc, 2)),
    "BetaInc": Elemwise(Differenced(special.betainc, 3, unit_argument=2)),
    "I0e": Elemwise(Differenced(special.i0e, 1)),
}


def prepare(outputs: Sequence[Any]) -> list[Any]:
    """The same quantities, ready to be differentiated and run."""
    inlined = _rebuild(outputs, _inline)
    return _rebuild(_rebuild(rewrite_pregrad(inlined), _simplify), _difference)


def _rebuild(outputs: Sequence[Any], rule: Any) -> list[Any]:
    """The graph built again from its inputs up, with `rule`'s replacement for any node."""
    new: dict[Any, Any] = {}
    for node in toposort(outputs):
        inputs = [new.get(variable, variable) for variable in node.inputs]
        changed = any(a is not b for a, b in zip(inputs, node.inputs, strict=True))
        current = node.clone_with_new_inputs(inputs, strict=False) if changed else node
        made = rule(current)
        made = current.outputs if made is None else made if isinstance(made, list) else [made]
        new.update(zip(node.outputs, made, strict=True))
    return [new.get(output, output) for output in outputs]


def _kind(variable: Any) -> str:
    if variable.owner is None:
        return ""
    op = variable.owner.op
    return type(op.scalar_op if isinstance(op, Elemwise) else op).__name__


def _inline(node: Any) -> Any:
    """Opens the wrappers around PyMC's parts, so that later rules see inside."""
    if isinstance(node.op, OpFromGraph) and not type(node.op).__module__.endswith(".special"):
        return _rebuild(node.op.fgraph.bind(node.inputs), _inline)
    if _kind(node.outputs[0]) == "Log1mexp":
        return _complement(node.inputs[0])
    return None


def _complement(log_p: Any) -> Any:
    """log(1 - p) from log(p), without the rounding of p to 1 far in a tail."""
    kind = _kind(log_p)
    inputs = log_p.owner.inputs if kind else []
    if kind in ("CheckParameterValue", "Alloc", "DimShuffle"):
        return log_p.owner.op(_complement(inputs[0]), *inputs[1:])
    if kind == "Switch":
        return pt.switch(inputs[0], _complement(inputs[1]), _complement(inputs[2]))
    if kind == "Log1mexp":
        return inputs[0]
    if kind == "Log" and _kind(inputs[0]) in ("GammaInc", "GammaIncC"):
        other = pt.gammaincc if _kind(inputs[0]) == "GammaInc" else pt.gammainc
        return pt.log(other(*inputs[0].owner.inputs))
    if kind == "Log" and _kind(inputs[0]) == "BetaInc":
        a, b, x = inputs[0].owner.inputs
        return pt.log(pt.betainc(b, a, 1 - x))
    return pt.log1mexp(log_p.astype("float64"))


def _is(variable: Any, value: float) -> bool:
    return isinstance(variable, Constant) and bool(np.all(variable.data == value))


def _is_probability(variable: Any) -> bool:
    if variable.owner is not None and isinstance(variable.owner.op, DimShuffle):
        return _is_probability(variable.owner.inputs[0])
    return _kind(variable) in ("Sigmoid", "Softmax")


def _simplify(node: Any) -> Any:
    output = node.outputs[0]
    kind = _kind(output)
    if kind in ("LE", "GE"):
        small, large = node.inputs if kind == "LE" else node.inputs[::-1]
        if (_is(large, 1) and _is_probability(small)) or (_is(small, 0) and _is_probability(large)):
            return pt.ones_like(output)
    if kind == "Sum" and _kind(node.inputs[0]) == "Softmax":
        if node.op.axis == node.inputs[0].owner.op.axis:
            return pt.ones_like(output)
    elif kind == "Switch":
        return _switch_inside(*node.inputs)
    return None


def _switch_inside(condition: Any, a: Any, b: Any) -> Any:
    """switch(c, f(x), f(y)) as f(switch(c, x, y)), which evaluates f once."""
    if _kind(a) == "Neg" and a.owner.inputs[0] is b:
        return b * pt.switch(condition, -1.0, 1.0)
    if _kind(a) == _kind(b) and _kind(a) in ("Neg", "Softplus", "Log"):
        x, y = a.owner.inputs[0], b.owner.inputs[0]
        inner = _switch_inside(condition, x, y)
        return a.owner.op(pt.switch(condition, x, y) if inner is None else inner)
    return None


def _difference(node: Any) -> Any:
    op = _DIFFERENCED.get(_kind(node.outputs[0]))
    return None if op is None else op(*(x.astype("float64") for x in node.inputs))
