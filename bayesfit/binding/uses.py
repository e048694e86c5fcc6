"""Which names a statement uses, and which of them the data supplies."""

from collections.abc import Container

from bayesfit.language.spec import Spec
from bayesfit.language.syntax import Statement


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
