"""Which lines of a spec are observations, priors and group effects, with or without its data."""

from collections.abc import Iterator
from functools import cached_property

from bayesfit.analysis.explain.notation import Math, Strength, symbol, written
from bayesfit.binding.binder import Binder
from bayesfit.data.table import as_table
from bayesfit.errors import BayesfitError, SpecError
from bayesfit.language.spec import Spec, as_linear
from bayesfit.language.syntax import Call, Index, Name, Node, Operation, Statement
from bayesfit.language.vocabulary import distribution_of
from bayesfit.model.bound import Bound
from bayesfit.model.rows import select_rows
from bayesfit.model.scope import Scope
from bayesfit.model.values import Known, Value


class Roles:
    """Without `bound`, the observed lines are those on which no other `~` line rests."""

    def __init__(self, spec: Spec, bound: Bound | None) -> None:
        self.spec, self.bound = spec, bound
        self.definitions = {name: s for name, s in spec.declarations.items() if not s.random}
        random = [statement for statement in spec.statements if statement.random]
        if bound is None:
            used = {name for statement in random for name in self.names_used(statement.right)}
            unused = {s.name for s in random if not s.indices} - used
            observed = unused | self.definitions.keys()
            self._scope: Scope = Binder(spec, select_rows(as_table(None), []))
        else:
            observed = {line.name for line in bound.observed}
            self._scope = bound.training_scope()
        self.observed = [s for s in random if s.row is None and s.name in observed]
        if not self.observed:
            raise SpecError("the model alone does not show which line is observed; give its data")
        spec.check_order(given=observed & spec.declarations.keys())
        self.priors = [s for s in random if s.row is not None or s.name not in observed]
        self.linears = {n: linear for n, s in self.definitions.items() if (linear := as_linear(s))}
        self._parameters = {s.name for s in self.priors} | self.linears.keys()

    def nodes(self, root: Node) -> Iterator[Node]:
        """The parts of an expression, and of the named quantities in it."""
        pending = [root]
        seen: set[str] = set()
        while pending:
            for node in pending.pop().walk():
                yield node
                if isinstance(node, Name) and node.name in self.definitions.keys() - seen:
                    seen.add(node.name)
                    definition = self.definitions[node.name]
                    pending += [definition.right, *self.spec.row_priors(node.name).values()]

    def names_used(self, root: Node) -> set[str]:
        return {node.name for node in self.nodes(root) if isinstance(node, Name)}

    def unknowns(self, root: Node) -> set[str]:
        return self.names_used(root) & self._parameters

    def inlined(self, node: Node) -> Node:
        """What a named quantity stands for."""
        while isinstance(node, Name) and node.name not in self.linears:
            definition = self.definitions.get(node.name)
            if definition is None or definition.indices:
                break
            node = definition.right
        return node

    def value(self, node: Node) -> Value | None:
        """None where it takes data that is not at hand."""
        try:
            return self._scope.evaluate(node)
        except BayesfitError:
            return None

    def constant(self, node: Node) -> float | None:
        value = self.value(node)
        return float(value.array) if isinstance(value, Known) and not value.shape else None

    def is_single(self, node: Node) -> bool:
        return (value := self.value(node)) is not None and not value.shape

    def scale(self, node: Node) -> Strength:
        if (constant := self.constant(node)) is None:
            return Strength(1.0, ((written(node), 1),))
        if not constant > 0:
            raise node.span.error(f"this is {constant:g}, but a scale must be above 0")
        return Strength(constant)

    def count(self, line: Statement) -> Strength:
        """The number of values that the line observes, with repeats."""
        if self.bound is None:
            return Strength(1.0, ((symbol("n"), 1),))
        found = next(each for each in self.bound.observed if each.name == line.name)
        return Strength(found.count * found.data[0].size)

    def label(self, prior: Statement) -> str:
        """The parameter's name in the tables."""
        if prior.row is None:
            return prior.name
        return f"{prior.name}[{prior.row}]" if self.linears[prior.name].prefix else prior.row

    def is_vector(self, prior: Statement) -> bool:
        if prior.row is not None:
            return self.bound is not None and self.label(prior) not in self._rows
        value = self.value(prior.target)
        return bool(prior.indices or (value is not None and value.shape))

    @cached_property
    def _rows(self) -> set[str]:
        assert self.bound is not None
        return {row for quantity in self.bound.quantities for row in quantity.names} | {
            quantity.name for quantity in self.bound.quantities if quantity.kind == "parameter"
        }

    @cached_property
    def where(self) -> list[tuple[Math, Math]]:
        """The named quantities that the `~` lines use, with their definitions."""
        used = {line.name for line in self.observed}
        used = used.union(*(self.names_used(s.right) for s in (*self.observed, *self.priors)))
        return [
            (symbol(name), written(_without_switches(s.right) if name in self.linears else s.right))
            for name, s in self.definitions.items()
            if name in used
        ]

    @cached_property
    def effects(self) -> list[Statement]:
        """The priors that describe group effects, which belong to the likelihood."""
        if self.bound is None:
            return [s for s in self.priors if s.row is None and self._looks_like_effect(s)]
        names = {quantity.name for quantity in self.bound.quantities if quantity.kind == "effect"}
        return [prior for prior in self.priors if self.label(prior) in names]

    def _looks_like_effect(self, prior: Statement) -> bool:
        """The binder's rules, as far as they can be read from the text."""
        if not prior.indices or distribution_of(prior.right).declaration:
            return False
        parts = [node for line in self.observed for node in self.nodes(line.right)]
        if own := self.unknowns(prior.right):
            by_level = any(
                isinstance(part, Index)
                and isinstance(part.indices[0], Name)
                and part.indices[0] in prior.indices
                for part in parts
            )
            return by_level or bool(own - {p.name for p in parts if isinstance(p, Name)})
        law = prior.law
        if not distribution_of(law).normal or {self.constant(a) for a in law.children} - {0, 1}:
            return False
        positive = {s.name for s in self.priors if distribution_of(s.right).support.lower == 0}
        products = [p for p in parts if isinstance(p, Operation) and p.symbol == "*"]
        return any(
            self.unknowns(draw) == {prior.name} and self.unknowns(scale) & positive
            for product in products
            for draw, scale in (product.operands, product.operands[::-1])
        )


def _without_switches(linear: Node) -> Node:
    assert isinstance(linear, Call)
    kept = tuple(pair for pair in linear.keywords if pair[0] != "prefix")
    return Call(linear.span, linear.function, linear.arguments, kept)
