"""Mathematics that can be shown both as plain text and as MathML."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape

import numpy as np

from bayesfit.language.syntax import Call, Index, Name, Node, Number, Operation, Text, quote_text

COMPARISON, SUM, PRODUCT, POWER, ATOM = range(5)
_MOST_LISTED = 6  # entries, past which a list would swamp its formula


@dataclass(frozen=True)
class Math:
    """`markup` is one MathML element. `level` says how tightly the outermost operator binds."""

    text: str
    markup: str = field(repr=False)
    level: int = ATOM

    def __str__(self) -> str:
        return self.text

    def within(self, level: int) -> "Math":
        return self if self.level >= level else row("(", self, ")")


SPACE = Math(" ", '<mspace width="0.2em"></mspace>')


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def symbol(name: str) -> Math:
    return Math(printable(name), f"<mi>{escape(printable(name))}</mi>")


def number(value: float) -> Math:
    text = f"{value:.6g}".replace("-", "−", value < 0)
    return Math(text, f"<mn>{text}</mn>", SUM if value < 0 else ATOM)


def row(*parts: Math | str, level: int = ATOM) -> Math:
    """The parts side by side. A string is an operator."""
    markup = "".join(
        part.markup if isinstance(part, Math) else f"<mo>{escape(part.strip())}</mo>"
        for part in parts
    )
    return Math("".join(map(str, parts)), f"<mrow>{markup}</mrow>", level)


def _between(operator: str, parts: Sequence[Math]) -> list[Math | str]:
    return [each for part in parts for each in (operator, part)][1:]


def listed(parts: Sequence[Math]) -> Math:
    shown = parts if len(parts) <= _MOST_LISTED else [*parts[:2], row("…"), parts[-1]]
    return row(*_between(", ", shown))


def call(function: str, *arguments: Math) -> Math:
    return row(symbol(function), "(", listed(arguments), ")")


def plus(*terms: Math) -> Math:
    return terms[0] if len(terms) == 1 else row(*_between(" + ", terms), level=SUM)


def minus(first: Math, second: Math) -> Math:
    return row(first.within(SUM), " − ", second.within(PRODUCT), level=SUM)


def negative(term: Math) -> Math:
    return row("−", term.within(PRODUCT), level=SUM)


def times(*factors: Math) -> Math:
    kept = [factor for factor in factors if factor.text != "1"] or [number(1)]
    if len(kept) == 1:
        return kept[0]
    return row(*_between("·", [factor.within(PRODUCT) for factor in kept]), level=PRODUCT)


def over(top: Math, bottom: Math) -> Math:
    if bottom.text == "1":
        return top
    text = f"{top.within(PRODUCT)}/{bottom.within(POWER)}"
    return Math(text, f"<mfrac>{top.markup}{bottom.markup}</mfrac>", PRODUCT)


def power(base: Math, exponent: Math) -> Math:
    if exponent.text == "1":
        return base
    base = base.within(ATOM)
    raised = "²" if exponent.text == "2" else f"^{exponent.within(ATOM)}"
    return Math(base.text + raised, f"<msup>{base.markup}{exponent.markup}</msup>", POWER)


def square(base: Math) -> Math:
    return power(base, number(2))


def absolute(inner: Math) -> Math:
    return row("|", inner, "|")


def total(each: Math) -> Math:
    return row("Σ ", each.within(PRODUCT), level=PRODUCT)


def subscript(base: Math, index: Math) -> Math:
    base = base.within(ATOM)
    return Math(f"{base}[{index}]", f"<msub>{base.markup}{index.markup}</msub>")


def arguments_of(node: Call) -> list[Math]:
    named = [row(symbol(name), "=", written(value)) for name, value in node.keywords]
    return [*map(written, node.arguments), *named]


def written(node: Node) -> Math:
    """An expression of the model language."""
    match node:
        case Number(value=value):
            return number(value)
        case Name(name=name):
            return symbol(name)
        case Text(value=value):
            text = printable(quote_text(value))
            return Math(text, f"<mtext>{escape(text)}</mtext>")
        case Index():
            return subscript(written(node.target), listed([written(i) for i in node.indices]))
        case Call():
            return call(node.function, *arguments_of(node))
    assert isinstance(node, Operation)
    return _sum(node.operands) if node.symbol == "+" else _operation(node)


def _sum(terms: Sequence[Node]) -> Math:
    parts: list[Math | str] = [written(terms[0]).within(SUM)]
    for term in terms[1:]:
        if isinstance(term, Operation) and term.symbol == "neg":
            parts += [" − ", written(term.operands[0]).within(PRODUCT)]
        else:
            parts += [" + ", written(term).within(PRODUCT)]
    return row(*parts, level=SUM)


def _operation(node: Operation) -> Math:
    parts = [written(operand) for operand in node.operands]
    match node.symbol:
        case "neg":
            return negative(*parts)
        case "*":
            return times(*parts)
        case "/":
            return over(*parts)
        case "**":
            return power(*parts)
        case "@":
            return row(parts[0].within(PRODUCT), " @ ", parts[1].within(POWER), level=PRODUCT)
        case "list":
            return row("[", listed(parts), "]")
        case "dict":
            pairs = zip(parts[::2], parts[1::2], strict=True)
            return row("{", listed([row(key, ": ", value) for key, value in pairs]), "}")
    return row(parts[0].within(SUM), f" {node.symbol} ", parts[1].within(SUM), level=COMPARISON)


@dataclass(frozen=True)
class Strength:
    """A number times whole powers of quantities whose values are not known."""

    factor: float = 1.0
    powers: tuple[tuple[Math, int], ...] = ()

    def __mul__(self, other: "Strength") -> "Strength":
        powers = dict(self.powers)
        for base, exponent in other.powers:
            powers[base] = powers.get(base, 0) + exponent
        return Strength(self.factor * other.factor, tuple(p for p in powers.items() if p[1]))

    def __pow__(self, exponent: int) -> "Strength":
        with np.errstate(all="ignore"):
            factor = float(np.float64(self.factor) ** exponent)
        return Strength(factor, tuple((base, k * exponent) for base, k in self.powers))

    def of(self, *terms: Math) -> Math:
        """This strength times the terms."""
        above = [power(base, number(k)) for base, k in self.powers if k > 0]
        below = [power(base, number(-k)) for base, k in self.powers if k < 0]
        if below and 0 < self.factor < 1:
            return over(times(*above, *terms), times(number(1 / self.factor), *below))
        return over(times(number(self.factor), *above, *terms), times(*below))
