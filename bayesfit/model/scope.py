"""Expressions to values, over some rows of data."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from bayesfit.data.table import Column
from bayesfit.errors import BayesfitError, DataError, listing, suggest
from bayesfit.language.formula import Factor, term_name
from bayesfit.language.parser import COMPARISONS
from bayesfit.language.syntax import Call, Index, Name, Node, Number, Operation, Statement, Text
from bayesfit.language.vocabulary import CONSTANTS
from bayesfit.model.options import Options
from bayesfit.model.rows import DataRows
from bayesfit.model.values import (
    Axis,
    Known,
    Value,
    apply,
    column,
    describe,
    known,
    reported_at,
    take,
    weighted_total,
)


def number_label(number: float) -> str:
    """A number as the data layer spells it when it is a level."""
    return str(int(number)) if float(number).is_integer() else repr(float(number))


class Scope:
    """Evaluates expressions over the data's columns.

    `values` are those of the names met so far. `summaries` are the expressions that reduce many
    rows to one value, such as `mean(x)`. New rows come with the `training` rows and their
    summaries, so that no new row depends on another.
    """

    def __init__(
        self,
        rows: DataRows,
        options: Options | None = None,
        declarations: Mapping[str, Statement] | None = None,
        training: DataRows | None = None,
    ) -> None:
        self.rows, self.training = rows, training
        self.options, self.declarations = options or Options(), declarations or {}
        self.values: dict[str, Value] = {}
        self.summaries: dict[Node, Value] = {}

    def resolve(self, node: Name) -> Value:
        name, statement = node.name, self.declarations.get(node.name)
        if name not in self.values:
            if statement is None or (statement.random and name in (self.training or self.rows)):
                self.values[name] = self.read(node)
            else:
                with reported_at(statement.span):
                    self.values[name] = self.declare(statement)
        return self.values[name]

    def declare(self, statement: Statement) -> Value:
        return self.evaluate(statement.right)

    def read(self, node: Name, allow_infinite: bool = False) -> Value:
        name = node.name
        if name in self.rows:
            array = self.rows.tables[name].numbers(name, allow_infinite)
            return known(array, rows=array.ndim > 0, columns=(name,))
        if name in CONSTANTS:
            return known(CONSTANTS[name])
        if self.training is not None and name in self.training:
            return Scope(self.training).read(node, allow_infinite)
        raise self.undefined(node)

    def undefined(self, node: Name) -> BayesfitError:
        source = self.rows.source
        known = [*self.declarations, *source.names]
        hint = suggest(
            node.name, known * (node.name.isascii() or not source.doubts(known)), source.contents
        )
        return node.span.error(f"`{node.name}` is not a column or a declared parameter", hint)

    def is_column(self, node: Node) -> bool:
        if not isinstance(node, Name) or node.name not in self.rows:
            return False
        return node.name not in self.declarations or self.declarations[node.name].random

    def has_labels(self, node: Node) -> bool:
        """Whether `node` is a column of text, or was one in the training data."""
        return self._kind(node) == "label"

    def is_boolean(self, node: Node) -> bool:
        is_comparison = isinstance(node, Operation) and node.symbol in COMPARISONS
        return is_comparison or self._kind(node) == "boolean"

    def _kind(self, node: Node) -> str:
        if not isinstance(node, Name) or not self.is_column(node):
            return ""
        rows = self.training if self.training and node.name in self.training else self.rows
        return rows.tables[node.name][node.name].kind

    def levels_of(self, node: Node, settings: Mapping[str, Node]) -> tuple[str, ...]:
        """Those that occur, in the order that a factor's `levels` and `ref` give them."""
        levels = self.factor(node).levels
        if "levels" in settings:
            levels = tuple(level for level in self.labels(settings["levels"]) if level in levels)
        if (ref := settings.get("ref")) is None:
            return levels
        # As in R, a number is a position.
        places = {float(k): level for k, level in enumerate(levels, 1)}
        first = places.get(ref.value) if isinstance(ref, Number) else self.label(ref)
        if first is None or first not in levels:
            raise ref.span.error(
                "this is not one of the levels", f"quote one of {listing(levels)}", DataError
            )
        return first, *(level for level in levels if level != first)

    def factor(self, node: Node) -> Column:
        """Any column, or anything computed from columns, as labels."""
        if isinstance(node, Name) and self.is_column(node):
            found = self.rows.tables[node.name].factor(node.name)
        else:
            value = self.data(node)
            distinct, codes = np.unique(value.array, return_inverse=True)
            labels = tuple(map(number_label, distinct))
            if value.labels:
                labels = tuple(value.labels[int(code)] for code in distinct)
            found = Column(node.span.text, codes.reshape(value.shape), "label", labels, False)
        if found.values.ndim != 1:
            raise node.span.error(
                f"`{found.name}` must have one label for each row", kind=DataError
            )
        return found

    def codes(self, node: Node, labels: tuple[str, ...], remedy: str) -> Known:
        """Each row's position among `labels`."""
        found = self.factor(node)
        positions = {label: position for position, label in enumerate(labels)}
        codes = np.array([positions.get(level, -1) for level in found.levels])
        codes = codes[found.values.astype(int)]
        if (codes < 0).any():
            row = int((codes < 0).argmax())
            label = found.levels[int(found.values[row])]
            raise node.span.error(
                f"`{found.name}` holds `{label}` in {self.rows.place([found.name], row)}, which is "
                f"not among the levels {listing(labels)}",
                suggest(label, labels, remedy),
                DataError,
            )
        return known(codes, rows=True, columns=(found.name,), labels=labels)

    def groups(self, by: Sequence[Factor], length: int) -> tuple[Axis, Known]:
        """The combinations of those factors' levels that occur, and each row's."""
        factors = [self.factor(factor.operand) for factor in by]
        codes, labels = np.zeros(length, dtype=np.int64), [""]
        for written, factor in zip(by, factors, strict=True):
            if len(factor.values) != length:
                raise written.operand.span.error(
                    f"`{written.name}` has {len(factor.values):,} values, not {length:,}",
                    "give every column the same length",
                    DataError,
                )
            count = len(factor.levels)
            seen, codes = np.unique(codes * count + factor.values.astype(int), return_inverse=True)
            labels = [f"{labels[cell // count]}:{factor.levels[cell % count]}" for cell in seen]
        axis = Axis(term_name(tuple(by)), tuple(label[1:] for label in labels))
        return axis, known(codes, rows=True, columns=tuple(factor.name for factor in factors))

    def effects_by_row(
        self, effects: Sequence[Value], fitted: Axis, own: Axis, codes: Known
    ) -> list[Value]:
        """Each row's `effects`, which run along `fitted`. `codes` are positions in `own`."""
        return [take(effect, codes) for effect in effects]

    def data(self, node: Node) -> Known:
        """An expression that may not depend on parameters."""
        value = self.finite(node)
        if not isinstance(value, Known):
            raise node.span.error("this must be computed from the data alone", "it has a parameter")
        return value

    def finite(self, node: Node) -> Value:
        value = self.evaluate(node)
        self.check_finite(value, node)
        return value

    def check_finite(self, value: Value, node: Node, allow_infinite: bool = False) -> None:
        if not isinstance(value, Known) or self.is_column(node):
            return
        bad = np.isnan(value.array) if allow_infinite else ~np.isfinite(value.array)
        if bad.any():
            number, where = self.first_fault(value, bad)
            source = f" of {listing(value.columns)}" if value.columns else ""
            raise node.span.error(
                f"this gives {number}{where}{source}",
                "correct the value, or keep it inside the function's range",
                DataError,
            )

    def first_fault(self, value: Known, bad: np.ndarray) -> tuple[float, str]:
        """The first number that is `bad`, and the words that say in which row, if it has one."""
        first = tuple(np.argwhere(bad)[0])
        where = f" in {self.rows.place(value.columns, first[0])}" if value.rows else ""
        return np.broadcast_to(value.array, bad.shape)[first], where

    def evaluate(self, node: Node) -> Value:
        with reported_at(node.span):
            match node:
                case Number(value=number):
                    return known(number)
                case Name():
                    return self.resolve(node)
                case Index() | Call(function="mean" | "sum") if node in self.summaries:
                    return self.summaries[node]
                case Index():
                    return self.index(node)
                case Operation(symbol="==" | "!=") if any(
                    isinstance(operand, Text) for operand in node.operands
                ):
                    return self._compare_label(node)
                case Operation(symbol=symbol, operands=operands):
                    return self._apply(symbol, node, operands)
                case Call(function="mean" | "sum"):
                    return self._reduce(node)
                case Call(function="ordered", arguments=(subject, listed)):
                    return self.codes(subject, self.labels(listed), "add it to the list")
                case Call(function=function, arguments=arguments):
                    return self._apply(function, node, arguments)
        raise node.span.error(
            "text is not a number", "quote a column's name with backticks, or compare with =="
        )

    def _apply(self, operation: str, node: Node, nodes: tuple[Node, ...]) -> Value:
        if not nodes:
            raise node.span.error("this list is empty", "give it at least one entry")
        operands = [self.evaluate(operand) for operand in nodes]
        if any(operand.unknowns for operand in operands):
            for operand, written in zip(operands, nodes, strict=True):
                self.check_finite(operand, written, operation in ("where", "minimum", "maximum"))
        if operation == "columns" and any(operand.ndim > 1 for operand in operands):
            raise node.span.error("columns() takes single columns", "a matrix is one already")
        left, right = operands[0], operands[-1]
        if (
            operation == "@"
            and left.rows
            and left.ndim == 1 < left.size
            and right.shape[:1] == (1,)
        ):
            operands[0] = apply("columns", left)  # an n-by-1 matrix was read as a column
        return apply(operation, *operands)

    def _compare_label(self, node: Operation) -> Value:
        subject, label = sorted(node.operands, key=lambda operand: isinstance(operand, Text))
        assert isinstance(label, Text)
        found = self.factor(subject)
        if label.value not in found.levels and self.training is None:
            hint = suggest(label.value, found.levels, f"its levels are {listing(found.levels)}")
            raise label.span.error(f"`{found.name}` never holds `{label.value}`", hint, DataError)
        matches = np.array([level == label.value for level in found.levels])
        matches = matches[found.values.astype(int)] == (node.symbol == "==")
        return known(matches, rows=True, columns=(found.name,))

    def labels(self, node: Node) -> tuple[str, ...]:
        entries = node.operands if isinstance(node, Operation) and node.symbol == "list" else ()
        labels = tuple(self.label(entry) for entry in entries)
        if not labels or len(set(labels)) < len(labels):
            raise node.span.error("expected a list of distinct levels", '["low", "high"]')
        return labels

    def label(self, node: Node) -> str:
        if node.span.text in ("TRUE", "FALSE"):
            return node.span.text.capitalize()
        if not isinstance(node, Text | Number):
            raise node.span.error("expected a level", 'quote it, as in "low"')
        return node.value if isinstance(node, Text) else number_label(node.value)

    def _reduce(self, node: Call) -> Value:
        """`mean` and `sum` run over everything, but `sum` of a matrix of rows sums each row."""
        value = self.finite(node.arguments[0])
        if value.rows and value.ndim == 2 and node.function == "sum":
            return apply("row_totals", value)
        if value.rows and value.ndim == 1:
            weights = self.rows.weights_for(value.columns, value.size)
            weights = np.ones(value.size) if weights is None else weights
            total, count = weighted_total(value, weights), weights.sum()
        else:
            total, count = apply("total", value), value.size
        self.summaries[node] = total if node.function == "sum" else apply("/", total, count)
        return self.summaries[node]

    def index(self, node: Index, first: Value | None = None) -> Value:
        """`first` takes the place of the first index."""
        target = self.evaluate(node.target)
        if not 0 < len(node.indices) <= min(target.ndim, 2):
            raise node.span.error(
                f"this has {describe(target)}, so it cannot take {len(node.indices)} indices",
                "declare it with its size or its column, as in b[3] or a[county]",
            )
        first, *rest = (
            self._positions(index, target.axis(i), target.shape[i]) if i or not first else first
            for i, index in enumerate(node.indices)
        )
        is_one_row = target.rows and not first.shape
        if rest and isinstance(rest[0], Known) and not rest[0].shape and target.ndim == 2:
            target = column(target, int(rest[0].array))
        elif rest and target.ndim == 2:
            first = apply("+", apply("*", first, target.shape[1]), rest[0])
            target = apply("flatten", target)
        elif rest:
            raise node.span.error("index an array of three axes one step at a time", "a[0][1]")
        if isinstance(first, Known):
            value = take(target, replace(first, labels=()))
        else:
            value = apply("take", target, first)
        return self.summaries.setdefault(node, value) if is_one_row else value

    def _positions(self, node: Node, axis: Axis | None, length: int) -> Value:
        if axis is not None and isinstance(node, Text):
            if node.value not in axis.labels:
                hint = suggest(node.value, axis.labels, f"they are {listing(axis.labels)}")
                raise node.span.error(f"`{node.value}` is not a level of `{axis.name}`", hint)
            return known(axis.labels.index(node.value))
        if axis is not None and isinstance(node, Name):
            return self.codes(node, axis.labels, "the model has a parameter only for those")
        if axis is not None and isinstance(node, Number) and self.label(node) in axis.labels:
            return known(axis.labels.index(self.label(node)))
        if axis is not None:
            raise node.span.error(
                f"this is indexed by the levels of `{axis.name}`",
                f'write [{axis.name}], or one level as ["{axis.labels[0]}"]',
            )
        positions = self.finite(node)
        if not isinstance(positions, Known):
            return positions
        array = positions.array
        bad = (array % 1 != 0) | (array >= length) | (array < -length * (not array.ndim))
        if bad.any():
            number, where = self.first_fault(positions, bad)
            raise node.span.error(
                f"the index {number:g}{where} is not a whole number from 0 to {length - 1}",
                "indices count from 0; for one parameter a level, declare it as a[column]",
                DataError,
            )
        return replace(positions, array=np.asarray(array % length))
