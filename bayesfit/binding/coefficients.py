"""A formula's ordinary terms: their columns, their coefficients and the priors of those."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from scipy import sparse

from bayesfit.binding.default_priors import (
    ONE_LINE_FROM,
    coefficient_priors,
    marked_columns,
    orthogonalizer,
    unmarked,
)
from bayesfit.binding.design import Coding, Design, build_design
from bayesfit.binding.linear_context import LinearContext
from bayesfit.binding.recentring import Recentring, find_recentring
from bayesfit.language.syntax import Node
from bayesfit.model.bound import Law, Quantity
from bayesfit.model.scope import Scope
from bayesfit.model.terms import Declared, Encoding, Equations, Term
from bayesfit.model.values import Value, apply, known, take

# A sparse product pays only for a matrix that is both larger and emptier than these.
_LARGEST_DENSE, _DENSE_SHARE = 200, 0.05


@dataclass(frozen=True, eq=False)
class Coefficients(Term[Design]):
    """`parts` pair some of the columns with their coefficients. `names` are the columns whose
    coefficients are not pooled, and `owner` is the linear().
    """

    owner: str
    coding: Coding
    intercept: bool
    recentring: Recentring = field(default_factory=Recentring)
    parts: tuple[tuple[list[int], Value], ...] = ()
    names: tuple[str, ...] = ()
    quantities: tuple[Quantity, ...] = ()

    def design(self, scope: Scope, length: int) -> Design:
        design = build_design(scope, self.coding, length)
        kept = [j for j, term in enumerate(design.terms) if self.intercept or term != "Intercept"]
        return self.recentring.applied(scope, design.select(kept))

    def summands(self, scope: Scope, design: Design) -> list[Value]:
        return [apply("@", design.select(columns).value, value) for columns, value in self.parts]

    def equations(self, declared: Declared) -> Equations:
        return (each for quantity in self.quantities for each in quantity.equations(declared))

    def encodings(self) -> Iterator[Encoding]:
        yield from self.coding.encodings()
        if self.names:
            yield f"columns {self.owner}", self.names, ()


def bind_coefficients(context: LinearContext) -> Iterator[tuple[Coefficients, Design]]:
    scope, linear = context.scope, context.linear
    coding = Coding(linear.formula.terms, context.span)
    term = Coefficients(context.statement.name, coding, linear.intercept)
    design = term.design(scope, context.length)
    nodes = [context.given(*keys) for keys in zip(design.names, design.terms, strict=True)]
    wanted = [j for j, node in enumerate(nodes) if node is None]
    recentring = find_recentring(scope, design, [*wanted, *marked_columns(nodes)])
    design = recentring.applied(scope, design)
    defaults = coefficient_priors(design, context.units, wanted) if wanted else {}
    shared: dict[str, Node] = {}
    for j in wanted:
        is_wide = design.terms.count(design.terms[j]) >= ONE_LINE_FROM
        key = design.terms[j] if is_wide else design.names[j]
        nodes[j] = shared[key] = shared.get(key) or context.choose(key, defaults[j])
    members: dict[int, tuple[Law, list[int]]] = {}
    for j, node in enumerate(map(unmarked, nodes)):
        if id(node) not in members:
            members[id(node)] = context.scalar_law(node), []
        members[id(node)][1].append(j)
    parts, reported = [], len(context.quantities)
    batches: dict[object, dict[int, Law]] = defaultdict(dict)
    for law, columns in members.values():
        if law.unknowns and len(columns) > 1:
            parts.append((columns, _pooled(context, design.select(columns), law)))
        else:
            kind = law if law.parts or law.unknowns else (law.name, tuple(law.arguments))
            batches[kind, columns[0] in defaults] |= dict.fromkeys(columns, law)
    if batches:
        marked = marked_columns(nodes)
        held = [_batch(context, design, each, marked, defaults) for each in batches.values()]
        columns = [j for batch in batches.values() for j in batch]
        ordered, kept = take(apply("join", *held), known(np.argsort(columns))), sorted(columns)
        mixing = recentring.mixing(len(nodes))
        parts.append((kept, _reported(context, design, kept, ordered, marked, mixing)))
        context.at_means = apply("@", known(design.means[kept]), parts[-1][1])
        term = replace(term, names=tuple(design.names[j] for j in kept))
    term = replace(term, coding=design.coding, recentring=recentring, parts=tuple(parts))
    yield replace(term, quantities=tuple(context.quantities[reported:])), design


def _pooled(context: LinearContext, design: Design, law: Law) -> Value:
    """A term whose coefficients share a prior with unknown parameters: a group effect."""
    name, rows = context.row(design.terms[0]), tuple(map(context.row, design.names))
    value = context.parameters.effect(context.parameters.fresh(name), (len(rows),), law, ())
    context.quantities.append(Quantity(name, value, "effect", rows))
    return value


def _batch(
    context: LinearContext,
    design: Design,
    laws: dict[int, Law],
    marked: list[int],
    defaults: dict[int, str],
) -> Value:
    """One PyMC variable for the columns that have the same kind of prior."""
    first, law = next(iter(laws.items()))
    if not law.parts and not law.unknowns:
        each = {key: [own.arguments[key] for own in laws.values()] for key in law.arguments}
        law = replace(law, arguments={key: apply("list", *own) for key, own in each.items()})
    name = context.parameters.fresh(f"{context.statement.name}_{law.name.lower()}")
    rows = tuple("" if j in marked else context.row(design.names[j]) for j in laws)
    return context.parameters.add(name, (len(laws),), law, rows=rows, default=first in defaults)


def _reported(
    context: LinearContext,
    design: Design,
    kept: list[int],
    held: Value,
    marked: list[int],
    mixing: sparse.csr_array,
) -> Value:
    """The coefficients of the `kept` columns. `mixing` turns them into the reported ones."""
    design = design.select(kept)
    coefficients = reported = held
    if marked:
        transform = orthogonalizer(design, [kept.index(j) for j in marked if j in kept])
        coefficients = reported = _product(transform, held)
        if mixing.nnz > mixing.shape[0]:
            reported = _product(mixing[kept][:, kept] @ transform, held)
    name, rows = f"{context.statement.name}_coefficients", tuple(map(context.row, design.names))
    context.quantities.append(Quantity(name, reported, "parameter", rows))
    return coefficients


def _product(matrix: sparse.csr_array, vector: Value) -> Value:
    size = matrix.shape[0]
    is_dense = size <= _LARGEST_DENSE or matrix.nnz > _DENSE_SHARE * size**2
    return apply("@", known(matrix.toarray() if is_dense else matrix), vector)
