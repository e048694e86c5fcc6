"""Text to syntax nodes. The grammar is Python's for expressions, but nothing here runs any."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from bayesfit import limits
from bayesfit.errors import BayesfitError, SpecError
from bayesfit.language.syntax import (
    Call,
    Index,
    Name,
    Node,
    Number,
    Operation,
    Span,
    Statement,
    Text,
)

_TOKEN = re.compile(
    r"""(?P<skip>[^\S\n]+|\#[^\n]*|\ufeff)
      | (?P<newline>\n)
      | (?P<number>(?:[0-9]+(?:_[0-9]+)*\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
      | (?P<name>[^\W0-9][\w.]*)
      | (?P<quoted>`[^`\n]+`)
      | (?P<text>"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*')
      | (?P<symbol>\*\*|[<>=!]=|\|\||%in%|\.\w+|.)""",
    re.VERBOSE,
)
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
CLOSERS = {"(": ")", "[": "]", "{": "}"}
_HINTS = {
    "`": "close the backtick",
    '"': "close the quotation mark",
    "'": "close the quotation mark",
    "=": "compare with ==",
    "&": "multiply comparisons to require both",
    "|": 'group terms belong in a formula: linear("x + (1 | site)")',
    ";": "write one statement a line",
    "if": "write where(condition, a, b)",
    "and": "multiply comparisons to require both",
    "or": "use maximum(a, b) on two comparisons",
    "−": "write a plain minus sign, -",
}


class Token(NamedTuple):
    kind: str
    text: str
    span: Span


def tokenize(span: Span) -> Iterator[Token]:
    """The tokens of `span`. A line break inside brackets is no token."""
    if span.end - span.start > limits.SPEC_CHARACTERS:
        raise SpecError(
            f"the model is longer than the limit of {limits.SPEC_CHARACTERS:,} characters; "
            "put long lists of numbers in the data"
        )
    opened: list[Token] = []
    for match in _TOKEN.finditer(span.source, span.start, span.end):
        place = Span(span.source, match.start(), match.end(), span.label)
        token = Token(match.lastgroup or "", match.group(), place)
        if token.text in CLOSERS:
            opened.append(token)
            if len(opened) > limits.NESTING:
                raise _too_deep(place)
        elif opened and token.text == CLOSERS[opened[-1].text]:
            opened.pop()
        elif token.text in CLOSERS.values():
            raise place.error(f"`{token.text}` closes no bracket", "check the brackets")
        if token.kind != "skip" and not (opened and token.kind == "newline"):
            yield token
    if opened:
        last = opened[-1]
        raise last.span.error("this bracket is never closed", f"add `{CLOSERS[last.text]}`")
    yield Token("end", "", Span(span.source, span.end, span.end, span.label))


def _too_deep(span: Span) -> BayesfitError:
    return span.error(
        f"this expression nests deeper than the limit of {limits.NESTING}",
        "name its parts on lines of their own",
    )


def parse_statements(span: Span) -> tuple[Statement, ...]:
    parser = _Parser(span)
    statements = []
    while parser.next.kind != "end":
        if parser.next.kind == "newline":
            parser.advance()
            continue
        statements.append(parser.statement())
        if parser.next.kind not in ("newline", "end"):
            raise parser.unexpected("the end of the line")
    return tuple(statements)


def parse_expression(span: Span) -> Node:
    parser = _Parser(span.strip())
    node = parser.expression()
    if parser.next.kind != "end":
        raise parser.unexpected("the end of the expression")
    return node


class _Parser:
    def __init__(self, span: Span) -> None:
        self.tokens = list(tokenize(span))
        self.position = 0
        self.depth = 0

    @property
    def next(self) -> Token:
        return self.tokens[self.position]

    def advance(self) -> Token:
        self.position += 1
        return self.tokens[self.position - 1]

    def accept(self, *symbols: str) -> str | None:
        return self.advance().text if self.next.text in symbols else None

    def since(self, first: Token) -> Span:
        return first.span.through(self.tokens[self.position - 1].span)

    def unexpected(self, wanted: str) -> BayesfitError:
        token = self.next
        found = "the line ends" if token.kind in ("newline", "end") else f"found `{token.text}`"
        hint = _HINTS.get(token.text, "")
        if not hint and token.kind in ("name", "number", "quoted"):
            hint = "is an operator or a comma missing? A name with spaces needs backticks"
        return token.span.error(f"expected {wanted}, but {found}", hint)

    def deeper(self) -> None:
        self.depth += 1
        if self.depth > limits.NESTING:
            raise _too_deep(self.next.span)

    def statement(self) -> Statement:
        first = self.next
        if first.kind not in ("name", "quoted"):
            raise self.unexpected("a name")
        target = Name(self.advance().span, first.text.strip("`"))
        indices = self.items("]", self.expression) if self.accept("[") else ()
        sign = self.accept("~", "=")
        if sign is None:
            raise self.next.span.error(
                f"expected `~` or `=` after `{target.name}`",
                "a line is `name ~ Dist(...)` or `name = expression`",
            )
        right = self.expression()
        return Statement(self.since(first), target, indices, sign == "~", right)

    def items[T](self, closer: str, item: Callable[[], T]) -> tuple[T, ...]:
        found = []
        while not self.accept(closer):
            found.append(item())
            if not self.accept(",") and self.next.text != closer:
                raise self.unexpected(f"`,` or `{closer}`")
        return tuple(found)

    def expression(self) -> Node:
        first = self.next
        left = self.sum()
        links = []
        while symbol := self.accept(*COMPARISONS):
            right = self.sum()
            links.append(Operation(self.since(first), symbol, (left, right)))
            left = right
        if len(links) > 2:
            raise self.since(first).error("a comparison has at most three sides", "split it")
        if len(links) == 2:
            return Operation(self.since(first), "*", tuple(links))
        return links[0] if links else left

    def sum(self) -> Node:
        first = self.next
        terms = [self.product()]
        while sign := self.accept("+", "-"):
            term = self.product()
            terms.append(term if sign == "+" else Operation(term.span, "neg", (term,)))
        return Operation(self.since(first), "+", tuple(terms)) if len(terms) > 1 else terms[0]

    def product(self) -> Node:
        first, depth = self.next, self.depth
        left = self.signed()
        while symbol := self.accept("*", "/", "@"):
            self.deeper()
            right = self.signed()
            left = Operation(self.since(first), symbol, (left, right))
        self.depth = depth
        return left

    def signed(self) -> Node:
        first, depth = self.next, self.depth
        self.deeper()
        if sign := self.accept("-", "+"):
            node = self.signed()
            if sign == "-" and isinstance(node, Number):
                node = Number(self.since(first), -node.value)
            elif sign == "-":
                node = Operation(self.since(first), "neg", (node,))
        else:
            node = self.atom()
            while self.accept("["):
                self.deeper()
                indices = self.items("]", self.expression)
                node = Index(self.since(first), node, indices)
            if self.accept("**", "^"):
                exponent = self.signed()
                node = Operation(self.since(first), "**", (node, exponent))
        self.depth = depth
        return node

    def atom(self) -> Node:
        first = self.next
        if first.kind not in ("number", "text", "name", "quoted") and first.text not in CLOSERS:
            raise self.unexpected("a number, a name or a bracket")
        self.advance()
        if first.kind == "number":
            return Number(first.span, float(first.text))
        if first.kind == "text":
            text = re.sub(r"\\(.)", lambda m: "\n" if m[1] == "n" else m[1], first.text[1:-1])
            return Text(first.span, text)
        if first.text in ("True", "False"):
            return Number(first.span, float(first.text == "True"))
        if first.kind == "name" and self.accept("("):
            return self.call(first)
        if first.text == "[":
            entries = self.items("]", self.expression)
            return Operation(self.since(first), "list", entries)
        if first.text == "{":
            pairs = self.items("}", self.pair)
            return Operation(self.since(first), "dict", tuple(n for pair in pairs for n in pair))
        if first.text == "(":
            inner = self.expression()
            if not self.accept(")"):
                raise self.unexpected("`)`")
            return inner
        return Name(first.span, first.text.strip("`"))

    def pair(self) -> tuple[Node, Node]:
        key = self.expression()
        if not self.accept(":"):
            raise self.unexpected("`:`")
        return key, self.expression()

    def argument(self) -> tuple[str, Node]:
        keyword = ""
        if self.next.kind == "name" and self.tokens[self.position + 1].text == "=":
            keyword = self.advance().text
            self.advance()
        return keyword, self.expression()

    def call(self, first: Token) -> Node:
        arguments: list[Node] = []
        keywords: dict[str, Node] = {}
        for keyword, node in self.items(")", self.argument):
            if keyword in keywords:
                raise node.span.error(f"`{keyword}` is given twice", "remove one")
            if keyword:
                keywords[keyword] = node
            elif keywords:
                raise node.span.error("an unnamed argument follows a named one", "name it too")
            else:
                arguments.append(node)
        function = first.text.removeprefix("np.").removeprefix("pm.")
        if function == "c" and not keywords:  # R's list
            return Operation(self.since(first), "list", tuple(arguments))
        return Call(self.since(first), function, tuple(arguments), tuple(keywords.items()))
