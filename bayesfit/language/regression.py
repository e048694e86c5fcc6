"""A whole formula with its family, before the data has said what it expands to."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from bayesfit.language.distributions import DISTRIBUTIONS, REFUSED
from bayesfit.language.families import Family, find_family
from bayesfit.language.formula import as_factor, parse_formula, split
from bayesfit.language.parser import parse_expression, tokenize
from bayesfit.language.spec import prior_text
from bayesfit.language.syntax import Call, Node, Span, whole
from bayesfit.language.vocabulary import check_expression, named_arguments

LABEL = "formula"
_RESPONSE_FORMS = {"cbind": ("successes", "failures"), "censored": ("time", "event")}
_RESPONSE_FORMS["Surv"] = _RESPONSE_FORMS["censored"]


@dataclass(frozen=True)
class Regression:
    """`form` is `cbind`, `censored` or `Surv` when the response is written so; `second` then holds
    the failures or the event indicator. `as_factor` has the settings of a `factor(y)`.
    """

    text: str
    response: Node
    form: str
    second: Node | None
    right: Span
    family: Family
    link: str
    priors: tuple[tuple[str, str], ...]
    precision: str | None = None
    as_factor: tuple[tuple[str, Node], ...] | None = None

    def __str__(self) -> str:
        return self.text


def is_formula(text: str) -> bool:
    """Whether the text is one `response ~ terms`, and not lines of the model language."""
    tokens = [token for token in tokenize(whole(text)) if token.kind != "newline"]
    words = [token.text for token in tokens]
    if words.count("~") != 1:
        return False
    after = words[words.index("~") + 1].removeprefix("pm.")
    is_call = words[words.index("~") + 2 :][:1] == ["("]
    if is_call and (after in DISTRIBUTIONS or after in REFUSED):
        return False
    return len(split(whole(text), "=")) == 1


def parse_regression(
    text: str,
    family_name: str | None,
    link_name: str | None,
    priors: Mapping[str, str],
    precision: str | None = None,
) -> Regression:
    family, link = find_family(family_name, link_name)
    uncommented = re.sub(r"""(`[^`\n]*`|"[^"\n]*"|'[^'\n]*')|#[^\n]*""", r"\1", text)
    text = " ".join(line.strip() for line in uncommented.splitlines()).strip()
    sides = [span for _, span in split(whole(text, LABEL), "~")]
    if len(sides) != 2:
        raise whole(text, LABEL).error("`~` must stand outside brackets", "as in y ~ x")
    left, right = sides
    response, form, second = parse_expression(left), "", None
    if isinstance(response, Call) and response.function in _RESPONSE_FORMS:
        form, names = response.function, _RESPONSE_FORMS[response.function]
        parts = list(named_arguments(response, names).values())
        if len(parts) != 2:
            raise left.error(f"`{form}` takes two columns", f"{form}({', '.join(names)})")
        response, second = parts
        check_expression(second)
    if isinstance(response, Call) and response.function == "I" and len(response.children) == 1:
        (response,) = response.children
    settings = None
    if factor := as_factor(response):
        response, settings = factor[0], tuple(factor[1].items())
        if family.response == "number":
            raise left.error(
                f"the {family.name} family needs numbers, not a factor",
                'pass family="bernoulli", "categorical" or "ordinal"',
            )
    check_expression(response)
    if form == "cbind" and family.response != "trials":
        raise left.error("cbind() counts successes and failures", 'pass family="binomial"')
    if form in ("censored", "Surv") and not family.censorable:
        raise left.error(
            f"the {family.name} family takes no censored response",
            "use weibull, lognormal, exponential, gamma or gaussian",
        )
    if not has_dot(right):
        parse_formula(right)
    checked = tuple((name, prior_text(name, prior)) for name, prior in priors.items())
    return Regression(
        text, response, form, second, right, family, link, checked, precision, settings
    )


def has_dot(right: Span) -> bool:
    """Whether the formula uses `.` for every column but the response."""
    return any(token.text == "." for token in tokenize(right))
