"""A whole model as checked, immutable statements."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from textwrap import dedent

from bayesfit import limits
from bayesfit.errors import SpecError, listing, suggest
from bayesfit.language.formula import Formula, parse_formula
from bayesfit.language.parser import parse_expression, parse_statements
from bayesfit.language.syntax import (
    Call,
    Name,
    Node,
    Number,
    Statement,
    Text,
    names_in,
    quote_name,
    quote_text,
    rewritten,
    whole,
)
from bayesfit.language.vocabulary import check_distribution, check_expression, named_arguments


@dataclass(frozen=True)
class Linear:
    """The right side of `name = linear("...")`.

    Without `prefix` its rows are `x`, not `mu[x]`. Without `intercept`, factors are still coded
    against a reference level, for models in which something else sets the level.
    """

    formula: Formula
    prefix: bool
    intercept: bool


@dataclass(frozen=True)
class Spec:
    statements: tuple[Statement, ...]
    text: str = field(compare=False)

    def __str__(self) -> str:
        return self.text

    @cached_property
    def declarations(self) -> Mapping[str, Statement]:
        """The statement that defines each name, in the order written."""
        found: dict[str, Statement] = {}
        for statement in self.statements:
            if statement.row is None and (not statement.random or statement.name not in found):
                found[statement.name] = statement
        return found

    @cached_property
    def factors(self) -> frozenset[str]:
        """The columns that it uses as labels, whatever they hold."""
        nodes = [index for statement in self.statements for index in statement.indices]
        for linear in filter(None, map(as_linear, self.statements)):
            nodes += [f.operand for group in linear.formula.groups for f in group.by]
            nodes += [
                f.operand for term in linear.formula.terms for f in term if f.transform == "C"
            ]
        return frozenset(node.name for node in nodes if isinstance(node, Name))

    def row_priors(self, name: str) -> dict[str, Statement]:
        return {s.row: s for s in self.statements if s.name == name and s.row is not None}

    def mentions(self, statement: Statement) -> list[Name]:
        """The names that a statement uses, with those in its formula and its rows' priors."""
        roots: list[Node] = [statement]
        if linear := as_linear(statement):
            roots = [*linear.formula.expressions, *self.row_priors(statement.name).values()]
        return names_in(*roots)

    def check_order(self, given: Collection[str]) -> None:
        """Refuses circular and overlong definitions. `given` names need no definition."""
        needs = {
            name: [used.name for used in self.mentions(s) if used.name in self.declarations]
            for name, s in self.declarations.items()
        }
        needs |= {name: [] for name in given if self.declarations[name].random}
        try:
            order = tuple(TopologicalSorter(needs).static_order())
        except CycleError as error:
            circle = list(dict.fromkeys(error.args[1]))
            verb = "is defined by itself" if len(circle) == 1 else "are defined by each other"
            raise self.declarations[circle[0]].span.error(
                f"{listing(circle)} {verb}", "break the circle, or use another name"
            ) from None
        depths: dict[str, int] = {}
        for name in order:
            below = max((depths[need] for need in needs[name]), default=0)
            depths[name] = below + _depth(self.declarations[name].right)
            if depths[name] > limits.DEFINITION_DEPTH:
                raise self.declarations[name].span.error(
                    f"`{name}` rests on more than the limit of {limits.DEFINITION_DEPTH} "
                    "nested steps"
                )


def _depth(node: Node) -> int:
    return 1 + max(map(_depth, node.children), default=0)


def as_linear(statement: Statement) -> Linear | None:
    call = statement.right
    if statement.random or not isinstance(call, Call) or call.function != "linear":
        return None
    arguments = named_arguments(call, ("formula", "prefix", "intercept"))
    text = arguments.pop("formula", None)
    switches = {name: node.value for name, node in arguments.items() if isinstance(node, Number)}
    if not isinstance(text, Text) or len(switches) < len(arguments) or statement.indices:
        raise statement.span.error("linear() takes a formula in quotes", 'mu = linear("x + g")')
    written = text.span.part(1, len(text.span.text) - 1)
    span = written if written.text == text.value else whole(text.value, f"line {written.line}")
    return Linear(parse_formula(span), switches.get("prefix") != 0, switches.get("intercept") != 0)


def parse(text: str, label: str = "") -> Spec:
    text = dedent(text.replace("\r\n", "\n").replace("\r", "\n")).strip("\n").rstrip()
    spec = Spec(parse_statements(whole(text, label)), text)
    if len(spec.statements) > limits.STATEMENTS:
        raise SpecError(
            f"the model has more than the limit of {limits.STATEMENTS:,} statements; "
            "declare many parameters as one vector, as in b[100] ~ Normal(0, 1)"
        )
    if not any(statement.random for statement in spec.statements):
        raise SpecError("the model has no line with `~`; add one such as y ~ Normal(mu, sigma)")
    seen: dict[tuple[str, bool, str | None], Statement] = {}
    for statement in spec.statements:
        _check(statement, spec)
        first = seen.setdefault((statement.name, statement.random, statement.row), statement)
        if first is not statement:
            raise statement.target.span.error(
                f"`{statement.name}` is already declared on line {first.span.line}", "remove one"
            )
    spec.check_order(given=spec.declarations)  # only the data says which `~` lines are observed
    return spec


def _check(statement: Statement, spec: Spec) -> None:
    if statement.row is not None:
        owner = spec.declarations.get(statement.name)
        if not statement.random or owner is None or not as_linear(owner):
            raise statement.span.error(
                "only a row of a linear() takes a prior in this form",
                'write mu = linear("x"), then mu["x"] ~ Normal(0, 1)',
            )
    for index in statement.indices:
        check_expression(index)
    if statement.random:
        check_distribution(statement.right)
    elif not as_linear(statement):
        check_expression(statement.right)


def prior_text(name: str, prior: object) -> str:
    """A prior from the `priors=` option, checked to be one distribution and nothing more."""
    if not isinstance(name, str) or not isinstance(prior, str):
        raise SpecError(f'the prior for `{name}` must be text, such as "Normal(0, 1)"')
    node = parse_expression(whole(prior, f"the prior for `{name}`"))
    check_distribution(node)
    return node.span.text


def with_priors(spec: Spec, priors: Mapping[str, str]) -> Spec:
    """`spec` with priors replaced or added, by parameter name or as `mu[row]` of a linear()."""
    random = {(s.name, s.row): s for s in spec.statements if s.random}
    linears = [name for name, s in spec.declarations.items() if as_linear(s)]
    replaced, added = {}, []
    for key, prior in priors.items():
        text = prior_text(key, prior)
        owners = [name for name in linears if key.startswith(f"{name}[") and key.endswith("]")]
        if (key, None) in random:
            owner, row = key, None
        elif owners:
            owner, row = owners[0], key[len(owners[0]) + 1 : -1]
        elif len(linears) == 1:
            owner, row = linears[0], key
        else:
            hint = suggest(key, (name for name, _ in random), 'name a row of a linear() as "mu[x]"')
            raise SpecError(f"priors: `{key}` is not a parameter of the model; {hint}")
        if row is None or (owner, row) in random:
            replaced[random[owner, row].right.span] = text
        else:
            added.append(row_prior_line(owner, row, text))
    return parse("\n".join([rewritten(spec.text, replaced), *added]))


def row_prior_line(owner: str, row: str, prior: str) -> str:
    return f"{quote_name(owner)}[{quote_text(row)}] ~ {prior}"
