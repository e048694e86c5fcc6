"""The user's data, whatever it came as: named columns, each converted when first used."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bayesfit.data.column import QUOTED, Column, FileOptions, Origin, RawColumns, first_row, look_up
from bayesfit.data.convert import convert, length_of
from bayesfit.data.sources import unpack
from bayesfit.data.spellings import read_numbers
from bayesfit.errors import DataError, listing, suggest

__all__ = ["Column", "Table", "as_table"]


@dataclass(frozen=True, eq=False)
class _Entry:
    """One column as it was given, and the rows of it that a table keeps."""

    raw: Any
    rows: np.ndarray | None = None
    duplicated: bool = False
    # Whole columns are converted, so that a subset of rows never changes what a column means.
    whole: dict[bool, Column] = field(default_factory=dict)

    def take(self, rows: np.ndarray, length: int) -> "_Entry":
        if (length_of(self.raw) if self.rows is None else len(self.rows)) != length:
            return self
        kept = rows if self.rows is None else self.rows[rows]
        return _Entry(self.raw, kept, self.duplicated, self.whole)


class Table:
    """Immutable named columns, which may differ in length and shape. Make one with `as_table`."""

    def __init__(
        self, entries: dict[str, _Entry], origin: Origin, rows: np.ndarray | None = None
    ) -> None:
        self._entries = entries
        self._origin = origin
        self._rows = rows
        self._cache: dict[tuple[str, bool], Column] = {}

    @classmethod
    def from_columns(cls, columns: Iterable[Column]) -> "Table":
        return _assemble([(column.name, column) for column in columns], Origin())

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._entries)

    @property
    def index(self) -> pd.Index | None:
        """The source frame's index, for the rows that this table keeps."""
        index = self._origin.index
        return index if index is None or self._rows is None else index[self._rows]

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __getitem__(self, name: str) -> Column:
        return self._column(name, as_labels=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """A table of some rows travels without the others."""
        if self._rows is None:
            return Table, (self._entries, self._origin)
        try:
            entries = {name: self._detached(name) for name in self._entries}
        except DataError:  # the receiver must meet the same fault, wherever it lies
            return Table, (self._entries, self._origin, self._rows)
        return Table, (entries, self._origin.take(self._rows))

    def _detached(self, name: str) -> _Entry:
        """The kept rows, converted as the whole column is."""
        whole = {way: self._column(name, way) for way in {False, *self._entry(name).whole}}
        return _Entry(whole[False], whole=whole)

    def __repr__(self) -> str:
        return f"Table({listing(self.names)})"

    def factor(self, name: str) -> Column:
        """Any column as labels."""
        return self._column(name, as_labels=True)

    def numbers(self, name: str, allow_infinite: bool = False) -> np.ndarray:
        """A column's values as numbers, with NaN for missing."""
        column = self[name]
        values = self._labels_as_numbers(column) if column.kind == "label" else column.values
        is_sound = allow_infinite or (values is column.values and column.is_finite)
        if not is_sound and (infinite := np.isinf(values)).any():
            raise DataError(
                f"column `{name}` holds `{values[infinite].flat[0]}` in "
                f"{self.place(first_row(infinite), name)}. Correct it, or leave the cell empty "
                "if it is missing"
            )
        return values

    def place(self, position: int, name: str | None = None) -> str:
        """Where the user finds a row. Give `name` if columns differ in length."""
        rows = self._rows if name is None else self._entry(name).rows
        if rows is not None and position < len(rows):
            position = rows[position]
        return self._origin.place(int(position))

    def labels_read(self, name: str) -> list[str]:
        """A column's labels, as far as it has been converted."""
        return [level for column in self._entry(name).whole.values() for level in column.levels]

    @property
    def variables(self) -> tuple[str, ...]:
        """The names, without those that only label the rows."""
        return tuple(name for name in self._entries if name not in self._origin.index_columns)

    @property
    def contents(self) -> str:
        """What it holds, for a user who named a column that it lacks."""
        sheets = self._origin.sheets
        if len(sheets) > 1:
            return (
                f"the sheet `{sheets[0]}` has the columns {listing(self.names)}; choose one of "
                f"{listing(sheets[1:])} with sheet=, or --sheet"
            )
        known = (
            f"the data's columns are {listing(self.names)}" if self.names else "no data was given"
        )
        return "; ".join([known, *self.doubts(self.names)])

    def doubts(self, words: Iterable[str]) -> list[str]:
        """A message if any of these names or labels came from a guess at the file's encoding."""
        guess = self._origin.guessed_encoding
        if guess is None or not (word := next((w for w in words if not w.isascii()), "")):
            return []
        return [
            f"{self._origin.file} does not say which encoding it is in, so it was read as {guess}, "
            f'in which it holds `{word[:QUOTED]}`. If that is right, pass encoding="{guess}" or '
            "--encoding; if it is garbled, name another, or save the file as UTF-8"
        ]

    def take(self, rows: np.ndarray, length: int) -> "Table":
        """Those rows, by position, of every column that has `length` rows."""
        entries = {name: entry.take(rows, length) for name, entry in self._entries.items()}
        changed = [new.rows for name, new in entries.items() if new is not self._entries[name]]
        return Table(entries, self._origin, changed[0] if changed else self._rows)

    def select(self, names: Iterable[str]) -> "Table":
        return Table({name: self._entry(name) for name in names}, self._origin, self._rows)

    def with_columns(self, columns: Iterable[Column]) -> "Table":
        return Table(self._entries | Table.from_columns(columns)._entries, self._origin, self._rows)

    def _entry(self, name: str) -> _Entry:
        if name not in self._entries:
            hint = suggest(name, self.names, self.contents)
            raise DataError(f"the data has no column `{name}`; {hint}")
        return self._entries[name]

    def _column(self, name: str, as_labels: bool) -> Column:
        if (name, as_labels) not in self._cache:
            entry = self._entry(name)
            if entry.duplicated:
                raise DataError(f"the data has several columns named `{name}`. Rename all but one")
            if as_labels not in entry.whole:
                whole = convert(name, entry.raw, self._origin, as_labels=as_labels)
                entry.whole[as_labels] = whole.as_labels() if as_labels else whole
            whole = entry.whole[as_labels]
            self._cache[name, as_labels] = whole if entry.rows is None else whole.take(entry.rows)
        return self._cache[name, as_labels]

    def _labels_as_numbers(self, column: Column) -> np.ndarray:
        values = look_up(column.values, read_numbers(pd.Series(column.levels, dtype="str"), "."))
        if (words := np.isnan(values) & ~np.isnan(column.values)).any():
            word = column.levels[int(column.values[words].flat[0])]
            raise DataError(
                f"column `{column.name}` is used as a number, but holds `{word}` in "
                f"{self.place(first_row(words), column.name)}. Recode it as numbers, or give "
                f"each label its own parameter, as in `a[{column.name}]`"
            )
        return np.asarray(values)


def as_table(source: Any, options: FileOptions | None = None) -> Table:
    """A frame, Series, mapping, structured array or file's path as a `Table`; None is empty."""
    if isinstance(source, Table):
        return source
    return _assemble(*unpack(source, options or FileOptions()))


def _assemble(columns: RawColumns, origin: Origin) -> Table:
    entries: dict[str, _Entry] = {}
    for key, raw in columns:
        entries[str(key)] = _Entry(raw, duplicated=str(key) in entries)
    return Table(entries, origin)
