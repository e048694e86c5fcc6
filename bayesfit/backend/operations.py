"""The language's operators and functions, each written once, in PyTensor."""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.graph.basic import Constant

from bayesfit.backend.building import building
from bayesfit.backend.program import Program


def _indicator(compare: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, b: compare(a, b).astype("float64")


def _away_from_zero(function: Callable[..., Any], base: Any, *others: Any) -> Any:
    """A power whose derivatives are 0 where its base is 0 or infinite, as for an untreated control.

    The chain rule would multiply 0 by infinity there, though the power does not change at all.
    """
    stuck = pt.eq(base, 0) | pt.isinf(base)
    limit = function(*map(disconnected_grad, (base, *others)))
    return pt.switch(stuck, limit, function(pt.switch(stuck, 1.0, base), *others))


def _power(base: Any, exponent: Any) -> Any:
    is_polynomial = isinstance(exponent, Constant) and not (exponent.data % 1).any()
    return base**exponent if is_polynomial else _away_from_zero(operator.pow, base, exponent)


_NAMED_ALIKE = (
    *("exp", "log", "log2", "log10", "log1p", "expm1", "abs", "sin", "cos", "arctan"),
    *("tanh", "minimum", "maximum"),
)
_COMPARISONS = {"<": pt.lt, "<=": pt.le, ">": pt.gt, ">=": pt.ge, "==": pt.eq, "!=": pt.neq}

ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(pt, name) for name in _NAMED_ALIKE},
    **{symbol: _indicator(compare) for symbol, compare in _COMPARISONS.items()},
    "+": pt.add,
    "neg": operator.neg,
    "*": operator.mul,
    "/": operator.truediv,
    "**": _power,
    "sqrt": lambda x: _away_from_zero(pt.sqrt, x),
    "relu": lambda x: pt.switch(x > 0, x, 0.0),
    "logit": lambda p: pt.log(p) - pt.log1p(-p),
    "invlogit": pt.sigmoid,
    "probit": lambda p: -np.sqrt(2.0) * pt.erfcinv(2 * p),
    "invprobit": lambda x: 0.5 * pt.erfc(-x / np.sqrt(2.0)),
    "invcloglog": lambda x: -pt.expm1(-pt.exp(x)),
    "where": lambda condition, a, b: pt.switch(pt.neq(condition, 0), a, b),
}
OPERATIONS: dict[str, Callable[..., Any]] = {
    **ELEMENTWISE,
    "@": pt.dot,
    "softmax": lambda x: pt.special.softmax(x, axis=-1),
    "total": pt.sum,
    "row_totals": lambda x: pt.sum(x, axis=-1),
    "list": lambda *entries: pt.stack(entries),
    "columns": lambda *columns: pt.stack(pt.broadcast_arrays(*columns), axis=-1),
    "join": lambda *vectors: pt.concatenate(vectors),
    "take": lambda x, positions: x[positions.astype("int64")],
    "flatten": pt.flatten,
    "cholesky": lambda x: pt.linalg.cholesky(x),
    "inverse": lambda x: pt.linalg.inv(x),
    "transpose": pt.transpose,
    "exp_cumsum_before": lambda x: pt.exp(
        pt.concatenate([pt.zeros_like(x[:, :1]), pt.cumsum(x[:, :-1], axis=-1)], axis=-1)
    ),
}
ROW_BY_ROW = (*ELEMENTWISE, "columns", "softmax", "row_totals")


@lru_cache(maxsize=256)
def _program(name: str, patterns: tuple[tuple[int | None, ...], ...]) -> Program:
    with building():
        inputs = [pt.tensor(dtype="float64", shape=pattern) for pattern in patterns]
        return Program(inputs, [OPERATIONS[name](*inputs)])


def compute(name: str, arrays: Sequence[np.ndarray]) -> np.ndarray:
    """An operation's result on plain numbers."""
    patterns = tuple(tuple(1 if n == 1 else None for n in array.shape) for array in arrays)
    return np.asarray(_program(name, patterns).specialize([], arrays)()[0])
