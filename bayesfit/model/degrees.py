"""How a value depends on some unknowns: not at all, affinely, through a link, or otherwise."""

from collections.abc import Collection, Iterable

from bayesfit.model.values import Apply, Unknown, Value, walk

CONSTANT, AFFINE, LINKED, GENERAL = range(4)
_REARRANGING = ("+", "neg", "list", "join", "columns", "flatten", "reshape", "transpose")
_SUMMING = ("total", "row_totals")
_MONOTONE = ("exp", "log", "sqrt", "invlogit", "invprobit", "invcloglog", "softmax")


def degrees(
    roots: Iterable[Value], names: Collection[str], scales: Collection[str] = ()
) -> dict[Value, int]:
    """How each value depends on the unknowns in `names`. LINKED is a monotone function of an
    affine one, perhaps multiplied by the positive parameters in `scales`.
    """
    found: dict[Value, int] = {}
    for value in walk(roots):
        if isinstance(value, Apply):
            found[value] = _degree(value, [found[operand] for operand in value.operands], scales)
        else:
            found[value] = (
                AFFINE if isinstance(value, Unknown) and value.name in names else CONSTANT
            )
    return found


def _degree(value: Apply, inner: list[int], scales: Collection[str]) -> int:
    operation, highest = value.operation, max(inner)
    varying = [i for i, degree in enumerate(inner) if degree]
    if not varying:
        return CONSTANT
    if operation in (*_REARRANGING, *_SUMMING):
        return GENERAL if operation == "+" and highest == LINKED and len(varying) > 1 else highest
    if operation in ("*", "@") and len(varying) == 1:
        return highest
    if (operation in ("/", "take") and varying == [0]) or (operation == "where" and not inner[0]):
        return highest
    if operation in _MONOTONE or (
        operation in ("/", "**") and len(varying) == 1 and _scaled(value, scales)
    ):
        return LINKED if highest == AFFINE else GENERAL
    if operation in ("*", "/") and highest == LINKED and _scaled(value, scales):
        return LINKED
    return GENERAL


def _scaled(value: Apply, scales: Collection[str]) -> bool:
    return any(isinstance(o, Unknown) and o.name in scales for o in value.operands)
