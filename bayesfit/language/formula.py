"""The right side of a formula, taken apart into terms whose every factor has been checked.

formulaic expands the operators. Its factors are then parsed by our own parser and handed back
as finished columns, so no text ever reaches its `eval`.
"""

from dataclasses import dataclass
from functools import lru_cache
from math import prod

from bayesfit import limits
from bayesfit.errors import BayesfitError, SpecError
from bayesfit.language.parser import CLOSERS, parse_expression, tokenize
from bayesfit.language.syntax import Call, Name, Node, Span, whole
from bayesfit.language.vocabulary import check_expression, named_arguments

# Calls that make a factor's columns from one expression, with the settings that each takes.
TRANSFORMS = {
    "I": (),
    "offset": (),
    "C": ("contrasts", "levels"),
    "center": (),
    "scale": ("center", "scale", "ddof"),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree", "include_intercept", "lower_bound", "upper_bound"),
}
_FORMULA_HINT = "a formula looks like y ~ x + g + (1 | site)"


@dataclass(frozen=True)
class Factor:
    """`transform(operand, settings)`; `name` is formulaic's spelling, which names the columns."""

    name: str
    transform: str
    operand: Node
    settings: tuple[tuple[str, Node], ...] = ()


Term = tuple[Factor, ...]  # an interaction of factors; empty for the intercept


@dataclass(frozen=True)
class GroupTerm:
    terms: tuple[Term, ...]
    by: Term
    correlated: bool


@dataclass(frozen=True)
class Formula:
    terms: tuple[Term, ...]
    offsets: tuple[Node, ...]
    groups: tuple[GroupTerm, ...]

    @property
    def expressions(self) -> list[Node]:
        """Every expression that is computed from the data."""
        terms = [*self.terms, *(t for group in self.groups for t in (*group.terms, group.by))]
        return [factor.operand for term in terms for factor in term] + list(self.offsets)


def term_name(term: Term) -> str:
    return ":".join(factor.name for factor in term) or "Intercept"


def split(span: Span, *symbols: str) -> list[tuple[str, Span]]:
    """The stretches between `symbols` outside brackets, each with the symbol before it."""
    pieces, depth, start, symbol = [], 0, span.start, ""
    for token in tokenize(span):
        depth += (token.text in CLOSERS) - (token.text in CLOSERS.values())
        if token.kind == "end" or (depth == 0 and token.text in symbols):
            pieces.append((symbol, Span(span.source, start, token.span.start, span.label).strip()))
            start, symbol = token.span.end, token.text
    return pieces


def _inside(span: Span) -> Span | None:
    """What stands between brackets that enclose the whole span."""
    depth = 0
    for token in tokenize(span):
        depth += (token.text == "(") - (token.text == ")")
        if depth == 0:
            encloses = token.text == ")" and token.span.end == span.end
            return span.part(1, len(span.text) - 1).strip() if encloses else None
    return None


def _most_terms(span: Span) -> float:
    """A bound on the work of expanding, found without expanding."""
    for symbols in (("+", "-"), ("*", "/"), (":", "%in%"), ("**", "^")):
        pieces = [piece for _, piece in split(span, *symbols)]
        if len(pieces) == 1:
            continue
        if "**" in symbols:
            power = prod(float(p.text) if p.text.isdecimal() else 99 for p in pieces[1:])
            return min(max(_most_terms(pieces[0]), 1.5), 1e9) ** min(power, 30)
        counts = [_most_terms(piece) for piece in pieces]
        if "+" in symbols:
            return sum(counts)
        return prod(count + ("*" in symbols) for count in counts)
    inside = _inside(span)
    return _most_terms(inside) if inside else 1.0


def parse_formula(span: Span) -> Formula:
    return _parse_formula(span.strip())


@lru_cache(maxsize=64)
def _parse_formula(span: Span) -> Formula:
    if not span.text.strip():
        raise span.error("the formula has no terms", "write 1 for an intercept alone")
    plain, groups = [], []
    for sign, piece in split(span, "+", "-"):
        inside = _inside(piece)
        sides = split(inside, "|", "||") if inside else []
        if len(sides) == 2 and sign != "-":
            groups += _group_terms(sides[0][1], *sides[1])
        else:
            plain.append(f"{sign} {piece.text}")
    terms = _expand(" ".join(plain) or "1", span)
    offsets = [term for term in terms if any(f.transform == "offset" for f in term)]
    if any(len(term) > 1 for term in offsets):
        raise span.error("an offset cannot be part of an interaction", "add it as a term")
    fixed = tuple(term for term in terms if term not in offsets)
    return Formula(fixed, tuple(term[0].operand for term in offsets), tuple(groups))


def _group_terms(left: Span, bar: str, right: Span) -> list[GroupTerm]:
    terms = _expand(left.text, left)
    groupings = [term for term in _expand(right.text, right) if term]
    if not terms or not groupings or not left.text.strip():
        raise left.through(right).error("a group term needs both sides", "such as (1 | site)")
    if any(factor.transform == "offset" for term in terms for factor in term):
        raise left.error("an offset cannot vary by group", "add it as a term")
    return [GroupTerm(terms, by, correlated=bar == "|") for by in groupings]


def _expand(text: str, span: Span) -> tuple[Term, ...]:
    from formulaic import SimpleFormula
    from formulaic.formula import Formula as ParsedFormula

    if _most_terms(whole(text, span.label).strip()) > 20 * limits.FORMULA_TERMS:
        raise _too_many_terms(span)
    try:
        parsed = ParsedFormula(text.replace("\n", " "))
    except Exception as error:  # its parser reports bad text through many types
        reason = str(error).partition("\n")[0]
        raise span.error(f"this formula cannot be read: {reason}", _FORMULA_HINT) from None
    if not isinstance(parsed, SimpleFormula):
        raise span.error("`|` and `~` are out of place here", "put a group term in brackets")
    if len(parsed) > limits.FORMULA_TERMS:
        raise _too_many_terms(span)
    written = {token.text.strip("`"): token.span for token in reversed(list(tokenize(span)))}
    return tuple(
        tuple(
            _factor(factor.expr, factor.eval_method.value, span, written)
            for factor in term.factors
            if factor.expr != "1" or factor.eval_method.value != "literal"
        )
        for term in parsed
    )


def _too_many_terms(span: Span) -> BayesfitError:
    return span.error(
        f"this formula expands past the limit of {limits.FORMULA_TERMS:,} terms",
        "leave out the highest interactions",
    )


def _factor(text: str, method: str, formula: Span, written: dict[str, Span]) -> Factor:
    if method == "lookup":
        return Factor(text, "", Name(written.get(text, formula), text))
    start = formula.text.find(text)
    span = formula.part(start, start + len(text)) if start >= 0 else whole(text, "in the formula")
    if method == "literal":
        raise span.error(f"`{text}` is not a term", "put arithmetic in I(), as in I(2 * x)")
    node = parse_expression(span)
    if not isinstance(node, Call) or node.function not in TRANSFORMS:
        check_expression(node)
        return Factor(text, "", node)
    settings = named_arguments(node, ("x", *TRANSFORMS[node.function]))
    if "x" not in settings:
        raise SpecError(f"`{text}` in the formula needs a column: write {node.function}(x)")
    operand = settings.pop("x")
    check_expression(operand)
    for name, setting in settings.items():
        if name != "contrasts":
            check_expression(setting)
    return Factor(text, node.function, operand, tuple(settings.items()))
