"""The parameters in which a model's log density is concave, as its form alone shows.

Theorem. Let each row's log density be concave in one predictor, let the predictors be affine in the
coefficients and the Normal effects, and let the coefficients' priors be log-concave. Then, with any
other parameters held fixed, the log-likelihood and the log posterior are concave in the
coefficients: sums of concave functions of affine ones are concave, and integrating the effects out
keeps that (Prékopa 1973). So they have no second peak, and if the posterior exists, its tails fall
at least exponentially. Wedderburn (1976) and Pratt (1981) show which links make a row concave.
"""

from collections.abc import Collection

from bayesfit.model.bound import Bound, Law, Parameter
from bayesfit.model.degrees import AFFINE, CONSTANT, degrees
from bayesfit.model.values import Apply, Value


def concave_coefficients(
    bound: Bound, effects: Collection[str], effect_scales: Collection[str]
) -> frozenset[str] | None:
    """The coefficients, if the theorem applies and the other parameters are only spreads and
    shapes, which do not move a predictor. Otherwise None.
    """
    continuous = {p.name: p for p in bound.parameters if p.role != "choice"}
    in_priors = frozenset().union(*(parameter.law.unknowns for parameter in bound.parameters))
    arguments = [
        (law, name, value)
        for line in bound.observed
        for law in _concave_parts(line.law)
        for name, value in law.arguments.items()
    ]
    spreads = frozenset(effect_scales).union(
        *(value.unknowns for law, name, value in arguments if not law.distribution.links(name))
    )
    coefficients = continuous.keys() - spreads - set(effects)
    if coefficients & in_priors or not all(_is_log_concave(continuous[n]) for n in coefficients):
        return None
    degree = degrees([value for _, _, value in arguments], {*coefficients, *effects})
    held = spreads & continuous.keys() - set(effect_scales) - set(effects)
    for law, name, value in arguments:
        link, predictor = _link(value, degree)
        if degree[value] > CONSTANT and (
            link not in law.distribution.links(name)
            or degree[predictor] > AFFINE
            or held & predictor.unknowns
        ):
            return None
    seen = frozenset().union(*(value.unknowns for _, _, value in arguments))
    whole = all(line.law.unknowns <= seen for line in bound.observed)
    return frozenset(coefficients) if whole and coefficients else None


def _concave_parts(law: Law) -> list[Law]:
    """Censoring keeps concavity, since a log-concave density has log-concave tails."""
    if law.distribution.censors and not law.core.distribution.discrete:
        return [law, *_concave_parts(law.parts[0])]
    return [law]


def _link(value: Value, degree: dict[Value, int]) -> tuple[str, Value]:
    """The inverse link's name, and its argument. A factor on `exp` only shifts the predictor."""
    if degree[value] <= AFFINE or not isinstance(value, Apply):
        return "identity", value
    varying = [operand for operand in value.operands if degree[operand] > CONSTANT]
    if value.operation in ("*", "/") and len(varying) == 1:
        link, predictor = _link(varying[0], degree)
        return (link, predictor) if link == "exp" else ("", value)
    return (value.operation, varying[0]) if len(value.operands) == 1 else ("", value)


def _is_log_concave(parameter: Parameter) -> bool:
    return all(law.distribution.log_concave for law in parameter.law.walk())
