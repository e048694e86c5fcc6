"""Finds group effects that the user wrote non-centred, as `tau * z[county]`."""

from collections.abc import Mapping

from bayesfit.model.bound import Parameter
from bayesfit.model.laws import fixed_support
from bayesfit.model.values import Apply, Known, Unknown, Value, is_operation, walk

_CARRY = ("*", "/", "neg", "take", "@", "flatten")


def is_standard(parameter: Parameter) -> bool:
    law = parameter.law
    if parameter.role != "continuous" or not law.distribution.normal or not parameter.shape:
        return False
    wanted = {"mu": 0, "sigma": 1, "tau": 1}
    return all(
        isinstance(v, Known) and (v.array == wanted[k]).all() for k, v in law.arguments.items()
    )


def _is_scale(value: Value, parameters: Mapping[str, Parameter]) -> bool:
    """Whether this is an unknown that cannot be negative, times any data."""
    if isinstance(value, Unknown):
        return bool((fixed_support(parameters[value.name].law)[0] >= 0).all())
    if not isinstance(value, Apply):
        return False
    if is_operation(value, "exp", "sqrt", "abs"):
        return not value.rows or is_operation(value.operands[0], "take")
    return is_operation(value, "*", "/", "**", "take") and any(
        _is_scale(operand, parameters) for operand in value.operands
    )


def non_centred(parameters: Mapping[str, Parameter], likelihood: list[Value]) -> list[str]:
    """The standard Normal vectors that an unknown scale multiplies."""
    standard = {name for name, parameter in parameters.items() if is_standard(parameter)}
    carried: dict[Value, set[str]] = {}
    found: set[str] = set()
    for value in walk(likelihood) if standard else ():
        carried[value] = {value.name} & standard if isinstance(value, Unknown) else set()
        if isinstance(value, Apply) and value.operation in _CARRY:
            single = value.operation == "take" and not value.operands[1].shape
            for i, operand in enumerate(value.operands if not single else ()):
                carried[value] |= carried[operand]
                others = value.operands[:i] + value.operands[i + 1 :]
                multiplied = value.operation in ("*", "/") and carried[operand]
                if multiplied and any(_is_scale(other, parameters) for other in others):
                    found |= carried[operand]
    return [name for name in parameters if name in found]
