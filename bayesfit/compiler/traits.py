"""What the form of a model says about its likelihood, before anything is evaluated."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from bayesfit.binding.bound import Bound, Law
from bayesfit.binding.laws import support
from bayesfit.binding.values import Apply, Known, Unknown, Value, is_operation, walk
from bayesfit.language.distributions import REAL

CONSTANT, AFFINE, LINKED, GENERAL = range(4)
_REARRANGING = ("+", "neg", "list", "join", "columns", "flatten", "reshape", "transpose")
_SUMMING = ("total", "row_totals")
_MONOTONE = ("exp", "log", "sqrt", "invlogit", "invprobit", "invcloglog", "softmax")
_CORNERED = ("abs", "relu", "minimum", "maximum", "<", "<=", ">", ">=", "==", "!=")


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


@dataclass(frozen=True)
class Traits:
    """`one_mode`: a regression of a kind whose likelihood has a single peak. `cornered`: the
    likelihood has kinks, steps or walls. `gaussian_effects`: given the other parameters, the
    effects' posterior is exactly Normal. `normal_mean`: the parameters of the mean, if this is a
    Normal linear model with at most one unknown `sigma`. `layered`: a hidden layer, whose units can
    be swapped and rescaled at no cost.
    """

    one_mode: bool
    cornered: bool
    gaussian_effects: bool
    normal_mean: frozenset[str] | None
    layered: bool
    mixture: bool


def find_traits(bound: Bound, effects: Collection[str]) -> Traits:
    laws = [part for line in bound.observed for part in line.law.walk()]
    values = [value for law in laws for value in law.arguments.values()]
    continuous = {p.name for p in bound.parameters if p.role != "choice"} - set(effects)
    positive = {p.name for p in bound.parameters if p.law.core.distribution.support.lower == 0}
    covariances = {q.value for q in bound.quantities if q.symmetric}
    degree = degrees(values, continuous, positive)
    steps = [value for value in walk(values) if isinstance(value, Apply)]
    linear = all(degree[v] <= LINKED or v in covariances for v in values)
    if effects and not linear:
        # Correlated effects multiply several scales together, and still leave one mode.
        in_slopes = degrees(values, continuous - positive, positive)
        linear = all(in_slopes[v] <= LINKED for v in values)
    walls = any(continuous & end.unknowns for line in bound.observed for end in support(line.law))
    # As in Poisson(a + b*x): nothing but a wall keeps the argument in its range.
    unbounded = {p.name for p in bound.parameters if p.law.core.distribution.support is REAL}
    walls = walls or any(
        degree[value] == AFFINE and not unbounded.isdisjoint(value.unknowns & continuous)
        for law in laws
        for name, value in law.arguments.items()
        if law.distribution.domain(name).lower == 0
    )
    corners = any(is_operation(step, *_CORNERED) and continuous & step.unknowns for step in steps)
    in_effects = degrees(values, effects)
    return Traits(
        one_mode=linear and all(law.distribution.regular for law in laws),
        cornered=walls or corners or any(law.distribution.kinked for law in laws),
        gaussian_effects=all(
            in_effects[value] <= (AFFINE if _is_normal_mean(law, name) else CONSTANT)
            for law in laws
            for name, value in law.arguments.items()
        )
        and not any(line.law.parts and set(effects) & line.law.unknowns for line in bound.observed),
        normal_mean=None if effects else _normal_mean(bound, laws, degree),
        layered=any(
            is_operation(step, "@")
            and step.operands[0].rows
            and degree[step.operands[0]] > AFFINE
            and degree[step.operands[1]] > CONSTANT
            for step in steps
        ),
        mixture=any(law.name in ("Mixture", "NormalMixture") for law in laws),
    )


def _is_normal_mean(law: Law, argument: str) -> bool:
    return law.name in ("Normal", "LogNormal") and argument == "mu"


def _normal_mean(bound: Bound, laws: list[Law], degree: dict[Value, int]) -> frozenset[str] | None:
    if bound.with_role("choice") or not all(_is_normal_mean(law, "mu") for law in laws):
        return None
    means = [law.arguments[name] for law in laws for name in law.arguments if name == "mu"]
    spreads = [law.arguments[name] for law in laws for name in law.arguments if name != "mu"]
    in_mean = frozenset().union(*(mean.unknowns for mean in means))
    free = frozenset().union(*(spread.unknowns for spread in spreads))
    if any(degree[mean] > AFFINE for mean in means) or len(free) > 1 or free & in_mean:
        return None
    if free and (len(spreads) < len(laws) or not all(_is_sigma(law) for law in laws)):
        return None
    return in_mean


def _is_sigma(law: Law) -> bool:
    """Whether the noise is one parameter, perhaps scaled by data."""
    sigma = law.arguments.get("sigma")
    if isinstance(sigma, Apply) and sigma.operation in ("*", "/"):
        first, second = sigma.operands
        sigma = first if isinstance(second, Known) else second if sigma.operation == "*" else None
    return isinstance(sigma, Unknown) and sigma.size == 1
