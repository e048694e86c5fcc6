"""Which names a statement uses, and which of them the data supplies."""

from collections.abc import Container

from bayesfit.language.spec import Spec, as_linear
from bayesfit.language.syntax import Name, Node, Statement


def is_defined(spec: Spec, name: str) -> bool:
    return name in spec.declarations and not spec.declarations[name].random


def is_observed(spec: Spec, statement: Statement, columns: Container[str]) -> bool:
    if not statement.random or statement.row is not None:
        return False
    return statement.name in columns or is_defined(spec, statement.name)


def reachable(spec: Spec, statement: Statement, columns: Container[str]) -> set[str]:
    """The names on which a statement rests, its own included."""
    found, pending = {statement.name}, [statement, spec.declarations[statement.name]]
    while pending:
        for node in spec.mentions(pending.pop()):
            declaration = spec.declarations.get(node.name)
            is_data = declaration is None or (declaration.random and node.name in columns)
            if declaration and not is_data and node.name not in found:
                pending.append(declaration)
            found.add(node.name)
    return found


def factor_names(spec: Spec) -> set[str]:
    """The columns that the spec uses as labels, whatever they hold."""
    nodes: list[Node] = [index for statement in spec.statements for index in statement.indices]
    for linear in filter(None, map(as_linear, spec.statements)):
        nodes += [f.operand for group in linear.formula.groups for f in group.by]
        nodes += [f.operand for term in linear.formula.terms for f in term if f.transform == "C"]
    return {node.name for node in nodes if isinstance(node, Name)}
