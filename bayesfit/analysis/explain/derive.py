"""From a spec to the objective of its MLE and its MAP."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from bayesfit.analysis.explain import notation as m
from bayesfit.analysis.explain import terms as t
from bayesfit.analysis.explain.estimators import Estimator, NoMatchError, Regression
from bayesfit.analysis.explain.explanation import Explanation
from bayesfit.analysis.explain.notation import Math, Strength
from bayesfit.analysis.explain.roles import Roles
from bayesfit.analysis.explain.terms import Term
from bayesfit.binding.declaration import Declaration
from bayesfit.errors import DataError, listing
from bayesfit.language.formula import term_name
from bayesfit.language.spec import Spec
from bayesfit.language.vocabulary import distribution_of
from bayesfit.model.bound import Bound


def explain(model: Declaration, data: Any = None) -> Explanation:
    """Uses `data`, or else the spec file's own; a spec can do without, but a formula cannot."""
    if data is not None or model.data is not None:
        return explain_bound(model.bind(data))
    if not isinstance(model.notation, Spec):
        raise DataError("a formula's columns and default priors come from its data; give the data")
    return _explain(Roles(model.notation, None), bool(model.weights))


def explain_bound(bound: Bound) -> Explanation:
    """For a model that already has its data, such as `fit.problem.bound`."""
    weighted = any(line.weights is not None for line in bound.observed)
    return _explain(Roles(bound.spec, bound), weighted)


def _explain(roles: Roles, weighted: bool) -> Explanation:
    losses = [t.loss(roles, line) for line in roles.observed]
    effects = [t.penalty(roles, line) for line in roles.effects]
    penalties = [t.penalty(roles, line) for line in roles.priors if line not in roles.effects]
    groups = [term_name(g.by) for each in roles.linears.values() for g in each.formula.groups]
    notes = list(_notes(roles, list(dict.fromkeys(groups)), weighted))
    noise: tuple[tuple[str, Math], ...] = ()
    mle = best = None
    if effects or groups or len(losses) > 1 or not _has_plain_noise(roles, losses[0]):
        notes.append(
            "scikit-learn has no equivalent: its linear models have one response, one level of "
            "noise, fixed penalties and no group effects."
        )
    else:
        losses[0], penalties, noise = _without_noise(roles, losses[0], penalties)
        mle, best = _estimators(roles, losses[0], penalties, weighted, notes)
    return Explanation(
        tuple(losses),
        tuple(penalties),
        tuple(effects),
        noise,
        tuple(roles.where),
        best,
        mle,
        tuple(notes),
    )


def _has_plain_noise(roles: Roles, loss: Term) -> bool:
    """Whether the loss is a constant, or one number that nothing else rests on, times its shape."""
    spread = t.spread_of(loss.line.law)
    if loss.name not in (t.SQUARED_ERROR, t.ABSOLUTE_ERROR) or spread is None:
        return True
    in_mean = set() if loss.predictor is None else roles.unknowns(loss.predictor)
    if not loss.uniform or in_mean & roles.unknowns(spread):
        return False
    return not any(roles.unknowns(prior.right) for prior in roles.priors)


def _without_noise(
    roles: Roles, loss: Term, penalties: Sequence[Term]
) -> tuple[Term, list[Term], tuple[tuple[str, Math], ...]]:
    """Divides through by the loss's strength, which leaves a plain sum of errors."""
    spread = t.spread_of(loss.line.law) if loss.extra is not None else None
    names = set() if spread is None else roles.unknowns(spread)
    own = [term for term in penalties if term.line.name in names]
    unit = loss.strength**-1
    scaled = [
        term if term.is_flat else replace(term, strength=term.strength * unit)
        for term in penalties
        if term not in own
    ]
    noise: tuple[tuple[str, Math], ...] = ()
    if loss.extra is not None:
        errors = m.symbol("loss")
        penalized = m.plus(errors, m.symbol("penalties")) if scaled else errors
        priors = [term.math.within(m.PRODUCT) for term in own if not term.is_flat]
        sources = "".join(f", with {term.source}" for term in own)
        noise = (
            ("MLE", m.plus(loss.strength.of(errors), loss.extra)),
            ("MAP" + sources, m.plus(loss.strength.of(penalized), loss.extra, *priors)),
        )
    return replace(loss, strength=Strength(), extra=None), scaled, noise


def _estimators(
    roles: Roles, loss: Term, penalties: Sequence[Term], weighted: bool, notes: list[str]
) -> tuple[Estimator | None, Estimator | None]:
    """For the MLE and for the MAP. What the reader must know about them is added to `notes`."""
    mle = best = None
    try:
        regression = Regression(roles, loss, penalties)
        mle = None if loss.name == t.SOFTMAX else regression.mle()
        best = regression.map()
    except NoMatchError as reason:
        notes.append(f"scikit-learn has no equivalent{' of the MAP' * bool(mle)}: {reason}.")
    strengths = [s for _, s in best.settings if isinstance(s, Strength)] if best else []
    if open_ := [base.text for s in strengths for base, _ in s.powers if base.text != "n"]:
        notes.append(f"For scikit-learn, take {listing(open_)} from the MAP.")
    if any(key == "C" for each in (mle, best) if each for key, _ in each.settings):
        notes.append("From version 1.10, scikit-learn prefers alpha=1/C.")
    if weighted and (mle or best):
        notes.append("Pass the weights to scikit-learn as sample_weight.")
    return mle, best


def _notes(roles: Roles, groups: Sequence[str], weighted: bool) -> Iterator[str]:
    yield (
        "Σ runs over rows in a loss and over elements in a penalty. Constants are left out."
        + " Each row counts as often as its weight says." * weighted
        + " n is the number of rows." * (roles.bound is None)
    )
    if groups:
        yield (
            f"The formula's effects by {listing(groups)} add an L2 penalty, whose strength their "
            "standard deviations set."
        )
    if groups or roles.effects:
        yield (
            "Group effects are not minimized over: the loss becomes −log ∫ exp(−loss − their "
            "terms), the marginal likelihood. So their spread is learned, not collapsed to 0."
        )
    if roles.bound is not None and roles.bound.with_role("other effect"):
        yield "Only Normal effects can be integrated out, so this model has only a posterior."
    if any(distribution_of(prior.right).orthogonal for prior in roles.priors):
        yield "A prime (′) marks a coefficient after its columns are centred and decorrelated."
    if roles.linears and roles.bound is None:
        yield "Rows of a linear() that have no prior here get a default one from the data."
