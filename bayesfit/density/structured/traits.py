"""What the form of a model says about its likelihood, before anything is evaluated."""

from collections.abc import Collection

import numpy as np

from bayesfit.density.log_density import Traits, noise_parameters
from bayesfit.density.structured.concavity import concave_coefficients
from bayesfit.language.distributions import REAL
from bayesfit.model.bound import Bound, Law
from bayesfit.model.degrees import AFFINE, CONSTANT, LINKED, degrees
from bayesfit.model.laws import support
from bayesfit.model.values import Apply, Known, Unknown, Value, is_operation, walk

_CORNERED = ("abs", "relu", "minimum", "maximum", "<", "<=", ">", ">=", "==", "!=")


def find_traits(bound: Bound, effects: Collection[str], effect_scales: frozenset[str]) -> Traits:
    laws = [part for line in bound.observed for part in line.law.walk()]
    arguments = [(law.distribution, *each) for law in laws for each in law.arguments.items()]
    values = [value for _, _, value in arguments]
    continuous = {p.name for p in bound.parameters if p.role != "choice"} - set(effects)
    positive = {p.name for p in bound.parameters if p.law.core.distribution.support.lower == 0}
    covariances = {q.value for q in bound.quantities if q.symmetric}
    degree = degrees(values, continuous, positive)
    steps = [value for value in walk(values) if isinstance(value, Apply)]
    linear = all(degree[v] <= LINKED or v in covariances for v in values)
    if effects and not linear:
        # Correlated effects multiply several scales together.
        in_slopes = degrees(values, continuous - positive, positive)
        linear = all(in_slopes[v] <= LINKED for v in values)
    walls = any(continuous & end.unknowns for line in bound.observed for end in support(line.law))
    # As in Poisson(a + b*x): nothing but a wall keeps the argument in its range.
    unbounded = {p.name for p in bound.parameters if p.law.core.distribution.support is REAL}
    walls = walls or any(
        degree[value] == AFFINE and not unbounded.isdisjoint(value.unknowns & continuous)
        for kind, name, value in arguments
        if kind.domain(name).lower == 0
    )
    corners = any(is_operation(step, *_CORNERED) and continuous & step.unknowns for step in steps)
    cores = [line.law.core.distribution for line in bound.observed]
    return Traits(
        regression=linear and all(law.distribution.regular for law in laws),
        concave=concave_coefficients(bound, effects, effect_scales),
        nonsmooth=walls or corners or any(law.distribution.kinked for law in laws),
        normal_mean=None if effects else _normal_mean(bound, laws, degree),
        layered=any(
            is_operation(step, "@")
            and step.operands[0].rows
            and degree[step.operands[0]] > AFFINE
            and degree[step.operands[1]] > CONSTANT
            for step in steps
        ),
        mixture=any(law.distribution.mixture for law in laws),
        heavy_tailed=not all(kind.concave or kind.log_concave for kind in cores),
        angles=_angles(bound),
        **noise_parameters(((kind, k, v.unknowns) for kind, k, v in arguments), effect_scales),
    )


def has_gaussian_effects(bound: Bound, effects: Collection[str]) -> bool:
    """Whether, given the other parameters, the effects' posterior is exactly Normal."""
    laws = [line.law for line in bound.observed]
    degree = degrees([value for law in laws for value in law.values], effects)
    return not any(law.parts and set(effects) & law.unknowns for law in laws) and all(
        degree[value] <= (AFFINE if _is_normal_mean(law, name) else CONSTANT)
        for law in laws
        for name, value in law.arguments.items()
    )


def _angles(bound: Bound) -> dict[str, list[np.ndarray]]:
    """Those with a prior that is the same all round a circle, and that a sine or a cosine takes."""
    outermost = [line.law for line in bound.observed] + [p.law for p in bound.parameters]
    laws = [part for law in outermost for part in law.walk()]
    steps = walk(value for law in laws for value in law.values)
    turning = [value for value in steps if is_operation(value, "sin", "cos")]
    turning += [w.arguments["mu"] for w in laws if w.distribution.circular and "mu" in w.arguments]
    names = frozenset().union(*(value.unknowns for value in turning)) & {*bound.spec.declarations}
    found = {
        p.name: [end.array for end in support(p.law) if isinstance(end, Known)]
        for p in bound.with_role("continuous")
        if p.name in names and (p.law.distribution.uniform or p.law.distribution.circular)
    }
    return {name: ends for name, ends in found.items() if len(ends) == 2}


def _is_normal_mean(law: Law, argument: str) -> bool:
    return law.distribution.gaussian and argument == "mu"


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
