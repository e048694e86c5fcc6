"""The right side of a formula, taken apart into terms whose every factor has been checked.

formulaic expands the operators. Its factors are then parsed by our own parser and handed back
as finished columns, so no text ever reaches its `eval`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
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
    "factor": ("levels",),
    "relevel": ("ref",),
    "center": (),
    "scale": ("center", "scale", "ddof"),
    "poly": ("degree", "raw"),
    "bs": ("df", "knots", "degree", "include_intercept", "lower_bound", "upper_bound"),
}
_FACTORS = ("C", "factor", "relevel")
_FORMULA_HINT = "a formula looks like y ~ x + g + (1 | site)"
_OVERCOUNT = 20  # `_most_terms` counts repeats, so it may pass the limit by this factor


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
            # The caps only keep the count finite: at any of them it is far past the limit.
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
    if (lost := _offsets_in(span)) and len(lost) > len(offsets):
        raise lost[-1].error(
            "an offset cannot be subtracted or repeated", "add it once, as in + offset(-z)"
        )
    fixed = tuple(term for term in terms if term not in offsets)
    return Formula(fixed, tuple(term[0].operand for term in offsets), tuple(groups))


def _offsets_in(span: Span) -> list[Span]:
    pairs = pairwise(tokenize(span))
    return [first.span for first, second in pairs if (first.text, second.text) == ("offset", "(")]


def _group_terms(left: Span, bar: str, right: Span) -> list[GroupTerm]:
    terms = _expand(left.text, left)
    groupings = [term for term in _expand(right.text, right) if term]
    if not terms or not groupings or not left.text.strip():
        raise left.through(right).error("a group term needs both sides", "such as (1 | site)")
    if any(factor.transform == "offset" for term in terms for factor in term):
        raise left.error("an offset cannot vary by group", "add it as a term")
    return [GroupTerm(terms, by, correlated=bar == "|") for by in groupings]


def _intercept_marks(span: Span, is_added: bool = True) -> Iterator[bool]:
    """For each 0 or 1 among the terms, however deep in brackets: whether it adds the intercept."""
    for sign, piece in split(span, "+", "-"):
        for symbol, part in split(piece, "*", "/", ":", "%in%", "**", "^"):
            inside, adds = _inside(part), is_added != (sign == "-")
            if inside and len(split(inside, "|", "||")) == 1:
                yield from _intercept_marks(inside, adds)
            elif part.text in ("0", "1") and symbol not in ("**", "^"):
                yield adds == (part.text == "1")


def brackets_drop_intercept(span: Span) -> bool:
    """As in R, the last 0 or 1 decides. formulaic would heed only those outside brackets."""
    if "(" not in span.text:
        return False
    pieces = [(sign, piece.text) for sign, piece in split(span, "+", "-")]
    outside = [(sign == "-") == (text == "0") for sign, text in pieces if text in ("0", "1")]
    return [True, *outside][-1] and not [True, *_intercept_marks(span)][-1]


def _as_python(text: str) -> str:
    """R's `^` inside a call, and its `as.factor`, which Python's grammar would misread."""
    pieces, position, in_call, previous = [], 0, [False], ""
    for token in tokenize(whole(text)):
        word = token.text
        if word in CLOSERS:
            in_call.append(in_call[-1] or word != "(" or previous == "name")
        elif word in CLOSERS.values():
            in_call.pop()
        elif word == "^" and in_call[-1]:
            word = "**"
        elif word == "as.factor" and text[token.span.end :].lstrip().startswith("("):
            word = "factor"
        pieces += [text[position : token.span.start], word]
        position, previous = token.span.end, token.kind
    return "".join(pieces)


def _expand(text: str, span: Span) -> tuple[Term, ...]:
    from formulaic import SimpleFormula
    from formulaic.formula import Formula as ParsedFormula

    if _most_terms(whole(text, span.label).strip()) > _OVERCOUNT * limits.FORMULA_TERMS:
        raise _too_many_terms(span)
    text += " - 1" * brackets_drop_intercept(whole(text, span.label).strip())
    try:
        parsed = ParsedFormula(_as_python(text).replace("\n", " "))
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
    transform, operand, settings = _taken_apart(node)
    return Factor(text, transform, operand, tuple(settings.items()))


def _taken_apart(call: Call) -> tuple[str, Node, dict[str, Node]]:
    """A transform's name, operand and settings. R's spellings of a factor are all `C`."""
    function = call.function.removeprefix("as.")
    settings = named_arguments(call, ("x", *TRANSFORMS[function]))
    if "x" not in settings or (function == "relevel" and "ref" not in settings):
        example = f"{function}(x{', ref=...' * (function == 'relevel')})"
        raise SpecError(f"`{call.span.text}` in the formula is incomplete: write {example}")
    operand = settings.pop("x")
    for name, setting in settings.items():
        if name != "contrasts":
            check_expression(setting)
    if function not in _FACTORS:
        check_expression(operand)
        return function, operand, settings
    operand, inner = as_factor(operand) or (operand, {})
    check_expression(operand)
    return "C", operand, inner | settings


def as_factor(node: Node) -> tuple[Node, dict[str, Node]] | None:
    """The operand and settings of `C(g)`, `factor(g)` or `relevel(g, "b")`."""
    if isinstance(node, Call) and node.function in (*_FACTORS, "as.factor"):
        return _taken_apart(node)[1:]
    return None
