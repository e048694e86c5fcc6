"""The table of plots, and what is done for all of them."""

import inspect
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bayesfit.backend.building import quiet
from bayesfit.errors import SpecError, listing, suggest
from bayesfit.findings import ALARMS, METHOD_NAMES, Finding
from bayesfit.results.result import Result
from bayesfit.views.plots import chains, checks, curve, fitted, forest, parameters
from bayesfit.views.style import COLOURS, label, legend, styled
from bayesfit.views.summary import STATUS_WORDS

_EVERY = tuple(METHOD_NAMES)
_DRAWS = ("posterior",)


@dataclass(frozen=True)
class Kind:
    """`methods` are the answers whose findings the plot must carry."""

    draw: Callable[..., Figure]
    title: str
    reading: str
    methods: tuple[str, ...] = _EVERY
    legend_columns: int = 6


KINDS = {
    "compare": Kind(
        parameters.compare,
        "Likelihood, prior and posterior",
        "The posterior is the compromise between likelihood and prior. Where the three marks "
        "coincide, the data decides and the prior hardly matters.",
    ),
    "forest": Kind(
        forest.forest,
        "Estimates and intervals",
        "Each mark is an estimate and each line its interval; a gap between MLE and MAP is the "
        "prior's pull.",
    ),
    "curve": Kind(
        curve.curve,
        "Fitted curve",
        "The lines should run through the middle of the data. The band is the uncertainty of the "
        "mean, not the scatter of single rows.",
    ),
    "classes": Kind(
        fitted.classes,
        "Class densities",
        "Each curve should follow its histogram. Where one curve is above the others, its class "
        "is the most probable.",
        legend_columns=4,
    ),
    "posterior_predictive": Kind(
        checks.posterior_predictive,
        "Posterior predictive check",
        "Data simulated from the fitted model is in blue, and the real data in black. Where black "
        "leaves blue, the model misses something.",
        _DRAWS,
    ),
    "residuals": Kind(
        fitted.residuals,
        "Residuals",
        "If the model is right, quantile residuals are standard Normal whatever the response: a "
        "level band on the left, and a straight line on the right.",
    ),
    "effects": Kind(
        forest.effects,
        "Group effects",
        "Each group's effect with its interval, in order. Groups with little data are pulled "
        "toward the centre.",
    ),
    "prior_predictive": Kind(
        checks.prior_predictive,
        "Prior predictive check",
        "Data simulated from the priors alone is in grey, and the real data in black. The grey "
        "should cover whatever is plausible, and the black with it.",
        (),
    ),
    "profile": Kind(
        parameters.profile,
        "Profile likelihoods",
        "The log-likelihood with the other parameters at their best. Values above the dotted line "
        "form the profile interval; a curve unlike a parabola means that ± se misleads.",
        ("mle",),
    ),
    "trace": Kind(
        chains.trace,
        "Traces",
        "Each colour is a chain. They should overlap as one level band, with no drift.",
        _DRAWS,
    ),
    "rank": Kind(
        chains.rank,
        "Ranks",
        "Chains that agree wander near zero; black dots mark a stretch where one departs.",
        _DRAWS,
    ),
    "pairs": Kind(
        chains.pairs,
        "Pairs",
        "A narrow cloud means that the data fixes a combination better than either parameter. "
        "Divergent draws, if any, are orange.",
        _DRAWS,
    ),
    "energy": Kind(
        chains.energy,
        "Energy",
        "The two densities should be about equally wide; a BFMI under 0.3 means that NUTS "
        "explores the tails poorly.",
        _DRAWS,
    ),
    "convergence": Kind(
        parameters.convergence,
        "As rows are added",
        "With few rows the prior keeps the three answers apart; with more, they meet.",
    ),
}


def plot(fit: Result, kind: str, *subjects: Any, **options: Any) -> Figure:
    if not isinstance(kind, str) or kind not in KINDS:
        hint = suggest(str(kind), KINDS, f"the kinds are {listing(KINDS, len(KINDS))}")
        raise SpecError(f"`{kind}` is not a kind of plot; {hint}")
    names = [n for s in subjects for n in (s if isinstance(s, list | tuple) else [s])]
    chosen = KINDS[kind]
    try:
        inspect.signature(chosen.draw).bind(fit, *names, **options)
    except TypeError as error:
        takes = list(inspect.signature(chosen.draw).parameters)[1:]
        raise SpecError(f"the {kind} plot takes {listing(takes) or 'nothing'}: {error}") from None
    # ArviZ's advice is about calls that the user did not make.
    with styled(), np.errstate(all="ignore"), quiet():
        figure = chosen.draw(fit, *map(str, names), **options)
        legend(figure, chosen.legend_columns)
        _show_findings(figure, fit, chosen.methods)
    return figure


def _brief(finding: Finding) -> str:
    words = STATUS_WORDS.get(finding.code, finding.code.replace("_", " "))
    method = f"{METHOD_NAMES[finding.method]} " if finding.method else ""
    names = f" ({listing(finding.parameters, 2)})".replace("`", "") if finding.parameters else ""
    return method + words + names


def _show_findings(figure: Figure, fit: Result, methods: tuple[str, ...]) -> None:
    findings = [f for f in fit.findings if f.method is None or f.method in methods]
    if not findings:
        return
    findings.sort(key=lambda finding: finding.code not in ALARMS)
    is_alarm = findings[0].code in ALARMS
    text = label(f"{'Warning' if is_alarm else 'Note'}: {'; '.join(map(_brief, findings))}", 240)
    figure.suptitle(
        textwrap.fill(text, int(figure.get_figwidth() * 11)),
        color=COLOURS["alarm" if is_alarm else "data"],
        fontsize=10,
        fontweight="bold" if is_alarm else "normal",
    )
