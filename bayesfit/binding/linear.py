"""`linear("...")` to terms, and the table of the kinds of term."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from bayesfit.binding.coefficients import bind_coefficients
from bayesfit.binding.groups import bind_groups
from bayesfit.binding.linear_context import LinearContext
from bayesfit.language.syntax import Node, Span
from bayesfit.model.scope import Scope
from bayesfit.model.terms import Term, predictor
from bayesfit.model.values import Value, apply, reported_at


@dataclass(frozen=True, eq=False)
class Offset(Term[Value]):
    nodes: tuple[Node, ...]
    span: Span = field(repr=False)

    def design(self, scope: Scope, length: int) -> Value:
        with reported_at(self.span):
            return apply("+", 0.0, *map(scope.data, self.nodes))

    def summands(self, scope: Scope, design: Value) -> list[Value]:
        return [design]


def _bind_offset(context: LinearContext) -> Iterator[tuple[Offset, Value]]:
    term = Offset(context.linear.formula.offsets, context.span)
    context.offset = term.design(context.scope, context.length)
    yield term, context.offset


# Each declares the parameters of its terms, and gives each with the design that it learnt from.
_KINDS: tuple[Callable[[LinearContext], Iterator[tuple[Term[Any], Any]]], ...] = (
    _bind_offset,
    bind_coefficients,
    bind_groups,
)


def bind_linear(context: LinearContext) -> tuple[tuple[Term[Any], ...], Value]:
    """The terms, and their sum in the training rows."""
    designs = [pair for bind in _KINDS for pair in bind(context)]
    context.check_priors_used()
    with reported_at(context.span):
        return tuple(term for term, _ in designs), predictor(context.scope, designs, context.length)
