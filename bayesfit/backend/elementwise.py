"""Array forms of PyTensor's scalar operations."""

from collections.abc import Callable, Sequence
from functools import reduce
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pytensor.scalar as ps
from scipy import special

Kernel = Callable[..., Any]
_RELATIVE_STEP = 2e-4  # near the fourth root of rounding error, which suits second differences
# Sizes below which one slow call of NumPy's beats several fast ones.
_SHORT_SOFTPLUS, _SHORT = 64, 256
_SHORT_AXIS, _ROWS_FOR_EACH = 12, 40  # where adding columns one by one beats NumPy's reduction


class Differenced(ps.ScalarOp):
    """A special function whose derivatives are central differences.

    PyTensor differentiates the incomplete gamma and beta functions by a loop for each element,
    and has no second derivative of them or of the scaled Bessel functions.
    """

    def __init__(self, function: Kernel, nin: int, unit_argument: int | None = None) -> None:
        self.name = function.__name__
        self.function, self.nin, self.unit_argument = function, nin, unit_argument

    def resolve_dtypes(self, input_dtypes: Any) -> Any:
        return ("float64",) * self.nin, ("float64",)

    def impl(self, *inputs: Any) -> Any:
        return self.function(*inputs)

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def _derivative(self, position: int) -> "Differenced":
        def derivative(*inputs: Any) -> Any:
            before, x, after = inputs[:position], inputs[position], inputs[position + 1 :]
            room = np.minimum(x, 1 - x) if position == self.unit_argument else np.abs(x)
            step = _RELATIVE_STEP * room
            rise = self.function(*before, x + step, *after)
            rise = rise - self.function(*before, x - step, *after)
            return np.where(step > 0, rise / (2 * step), 0.0)

        return Differenced(derivative, self.nin, self.unit_argument)

    def pullback(self, inputs: Sequence[Any], outputs: Any, grads: Sequence[Any]) -> list[Any]:
        return [grads[0] * self._derivative(i)(*inputs) for i in range(self.nin)]


def _softplus(x: Any) -> Any:
    if x.size < _SHORT_SOFTPLUS:
        return np.logaddexp(0.0, x)
    out = np.copysign(x, -1.0)
    np.log1p(np.exp(out, out=out), out=out)
    out += np.maximum(x, 0.0)
    return out


def _sigmoid(x: Any) -> Any:
    if x.size < _SHORT:
        return special.expit(x)
    out = np.negative(x)
    np.exp(out, out=out)
    out += 1.0
    return np.reciprocal(out, out=out)


def _log1mexp(x: Any) -> Any:
    return np.where(x < -np.log(2.0), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def _trigamma(x: Any) -> Any:
    # Six steps of the recurrence and the asymptotic series: ten times as fast as zeta(2, x).
    head = sum(1.0 / np.square(x + k) for k in range(6))
    r = 1.0 / (x + 6.0)
    s = r * r
    tail = 1 / 6 + s * (-1 / 30 + s * (1 / 42 + s * (-1 / 30 + s * (5 / 66 - s * 691 / 2730))))
    return head + r + 0.5 * s + r * s * tail


def _switch(condition: Any, chosen: Any, other: Any) -> Any:
    # Most switches guard against a case that does not arise, and `where` is slow.
    if chosen.size >= _SHORT or other.size >= _SHORT:
        count = np.count_nonzero(condition)
        if count in (0, condition.size):
            kept = chosen if count else other
            same_type = chosen.dtype == other.dtype or kept.dtype == np.float64
            if same_type and kept.shape == np.broadcast(condition, chosen, other).shape:
                return kept
    return np.where(condition, chosen, other)


def _absorbing_multiply(a: Any, b: Any) -> Any:
    return np.where((a == 0) | (b == 0), 0.0, a * b)


def _absorbing_divide(a: Any, b: Any) -> Any:
    return np.where(a == 0, 0.0, a / b)


_BY_NAME: dict[str, Kernel] = {
    "Add": np.add,
    "Mul": np.multiply,
    "Softplus": _softplus,
    "Sigmoid": _sigmoid,
    "Log1mexp": _log1mexp,
    "TriGamma": _trigamma,
    "Switch": _switch,
    "Identity": lambda x: x,
    "Reciprocal": lambda x: 1.0 / x,
    "Clip": lambda x, lower, upper: np.minimum(np.maximum(x, lower), upper),
    "Second": lambda like, x: np.broadcast_arrays(like, x)[1],
    "RoundHalfAwayFromZero": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "Erfinv": special.erfinv,
    "Erfcinv": special.erfcinv,
}
# With these, zero times anything is zero: the gradient of a branch that is not taken.
_ABSORBING: dict[str, Kernel] = {"Mul": _absorbing_multiply, "TrueDiv": _absorbing_divide}


def array_form(scalar_op: Any, absorbing: bool = False) -> Kernel | None:
    """The function that applies `scalar_op` to whole arrays, if there is one."""
    name = type(scalar_op).__name__
    if isinstance(scalar_op, Differenced):
        return scalar_op.function
    if isinstance(scalar_op, ps.Cast):
        dtype = scalar_op.o_type.dtype
        return lambda x: x.astype("float64" if dtype.startswith("float") else dtype, copy=False)
    if absorbing and name in _ABSORBING:
        return _ABSORBING[name]
    if name in _BY_NAME:
        return _BY_NAME[name]
    if spec := getattr(scalar_op, "nfunc_spec", None):
        return resolve_name(spec[0]) if "." in spec[0] else getattr(np, spec[0])
    return None


def reduction(ufunc: Any, axes: tuple[int, ...], shape: tuple[int, ...]) -> Kernel:
    """Reduces over `axes`, counted from the end."""
    if not axes:
        return lambda x: x
    if (
        axes == (-1,)
        and 1 < shape[-1] <= _SHORT_AXIS
        and np.prod(shape) > _ROWS_FOR_EACH * shape[-1]
    ):
        return lambda x: reduce(ufunc, [x[..., i] for i in range(shape[-1])])
    return lambda x: ufunc.reduce(x, axes)
