"""The nodes of a parsed statement. Each remembers where the user wrote it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from unicodedata import east_asian_width

from bayesfit.errors import BayesfitError, SpecError

_SHOWN_AROUND = 60  # characters on each side of a mistake, so that a long line stays readable


def _width(text: str) -> int:
    return sum(2 if east_asian_width(character) in "WF" else 1 for character in text)


@dataclass(frozen=True)
class Span:
    """A stretch of the user's text. `label` replaces the line number in messages."""

    source: str = field(repr=False)
    start: int
    end: int
    label: str = ""

    @property
    def text(self) -> str:
        return self.source[self.start : self.end]

    @property
    def line(self) -> int:
        return self.source.count("\n", 0, self.start) + 1

    def through(self, last: "Span") -> "Span":
        return Span(self.source, self.start, last.end, self.label)

    def part(self, start: int, end: int) -> "Span":
        return Span(self.source, self.start + start, self.start + end, self.label)

    def strip(self) -> "Span":
        text = self.text
        return (
            self.part(len(text) - len(text.lstrip()), len(text.rstrip())) if text.strip() else self
        )

    def error(
        self, message: str, hint: str = "", kind: type[BayesfitError] = SpecError
    ) -> BayesfitError:
        """An error that shows the line, with carets under this stretch."""
        before = self.source[: self.start].rpartition("\n")[2].lstrip().replace("\t", " ")
        marked, newline, _ = self.text.partition("\n")
        after = "" if newline else self.source[self.end :].partition("\n")[0]
        if len(before) > _SHOWN_AROUND:
            before = "..." + before[-_SHOWN_AROUND:]
        if len(marked) > _SHOWN_AROUND:
            marked, after = marked[:_SHOWN_AROUND], "..."
        if len(after) > _SHOWN_AROUND:
            after = after[:_SHOWN_AROUND] + "..."
        shown = "".join(c if c.isprintable() else " " for c in before + marked + after)
        carets = " " * _width(before) + "^" * max(_width(marked), 1)
        place = self.label or f"line {self.line}"
        return kind(f"{place}: {message}\n    {shown}\n    {carets} {hint}".rstrip())


def whole(text: str, label: str = "") -> Span:
    return Span(text, 0, len(text), label)


def rewritten(source: str, changes: Mapping[Span, str]) -> str:
    """`source`, with each of those stretches replaced by its text."""
    for span in sorted(changes, key=lambda span: -span.start):
        source = source[: span.start] + changes[span] + source[span.end :]
    return source


@dataclass(frozen=True)
class Node:
    span: Span = field(compare=False, repr=False)

    @property
    def children(self) -> tuple["Node", ...]:
        return ()

    def walk(self) -> Iterator["Node"]:
        pending: list[Node] = [self]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(reversed(node.children))


@dataclass(frozen=True)
class Number(Node):
    value: float


@dataclass(frozen=True)
class Text(Node):
    value: str


@dataclass(frozen=True)
class Name(Node):
    name: str


@dataclass(frozen=True)
class Operation(Node):
    """An operator, or `list` or `dict` for brackets. A sum holds all its terms; `neg` subtracts."""

    symbol: str
    operands: tuple[Node, ...]

    @property
    def children(self) -> tuple[Node, ...]:
        return self.operands


@dataclass(frozen=True)
class Call(Node):
    function: str
    arguments: tuple[Node, ...]
    keywords: tuple[tuple[str, Node], ...] = ()

    @property
    def children(self) -> tuple[Node, ...]:
        return self.arguments + tuple(value for _, value in self.keywords)

    @property
    def name_span(self) -> Span:
        return self.span.part(0, len(self.span.text.partition("(")[0].rstrip()))


@dataclass(frozen=True)
class Index(Node):
    target: Node
    indices: tuple[Node, ...]

    @property
    def children(self) -> tuple[Node, ...]:
        return (self.target, *self.indices)


@dataclass(frozen=True)
class Statement(Node):
    """`name[indices] ~ right` when `random`, else `name[indices] = right`."""

    target: Name
    indices: tuple[Node, ...]
    random: bool
    right: Node

    @property
    def name(self) -> str:
        return self.target.name

    @property
    def law(self) -> Call:
        """The right side of a `~` line."""
        assert isinstance(self.right, Call)
        return self.right

    @property
    def row(self) -> str | None:
        """The row or term of a `linear()` whose prior this is: `x` in `mu["x"] ~ ...`."""
        if len(self.indices) == 1 and isinstance(self.indices[0], Text):
            return self.indices[0].value
        return None

    @property
    def children(self) -> tuple[Node, ...]:
        return (*self.indices, self.right)


def names_in(*nodes: Node | None) -> list[Name]:
    return [part for node in nodes if node for part in node.walk() if isinstance(part, Name)]


def quote_name(name: str) -> str:
    """`name` as the language spells it."""
    return name if name.isidentifier() and name not in ("True", "False", "None") else f"`{name}`"


def quote_text(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
    return f'"{escaped}"'
