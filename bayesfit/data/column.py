"""One converted column, and the origin that lets a message point into the user's data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

Kind = Literal["number", "boolean", "label", "datetime"]
RawColumns = list[tuple[Any, Any]]  # each name, and its cells as they were given

EPOCH = np.datetime64("1970-01-01", "s")
DAY = np.timedelta64(86_400, "s")
_WHOLE = 1e16  # from here on Python writes a float with an exponent, and its last digits are noise
QUOTED = 60  # characters of a user's text, which fit on a message's line


@dataclass(frozen=True, eq=False)
class Column:
    """Values as float64 with NaN for missing: labels are codes, and dates are days since 1970."""

    name: str
    values: np.ndarray
    kind: Kind = "number"
    levels: tuple[str, ...] = ()
    ordered: bool = False
    declared: tuple[str, ...] = ()  # a categorical's levels, with the unused ones

    def __post_init__(self) -> None:
        # A view, because the array may be the user's own and must stay writable for them.
        values = np.asarray(self.values, dtype=np.float64).view()
        values.flags.writeable = False
        object.__setattr__(self, "values", values)

    @cached_property
    def is_finite(self) -> bool:
        """Whether no value is missing or infinite."""
        with np.errstate(all="ignore"):
            return bool(np.isfinite(self.values.sum()) or np.isfinite(self.values).all())

    def take(self, rows: np.ndarray) -> "Column":
        return replace(self, values=self.values[rows]).without_unseen_levels()

    def without_unseen_levels(self) -> "Column":
        if self.kind != "label":
            return self
        seen, codes = distinct(self.values)
        levels = tuple(self.levels[int(code)] for code in seen)
        return replace(self, values=codes, levels=levels)

    def as_labels(self) -> "Column":
        if self.kind == "label":
            return self
        seen, codes = distinct(self.values)
        return Column(self.name, codes, "label", spell(seen, self.kind))


@dataclass(frozen=True)
class FileOptions:
    """How to read a file. Without `sheet`, a workbook's is the one with most `wanted` columns."""

    encoding: str | None = None
    sheet: str | int | None = None
    wanted: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False)
class Origin:
    """Where a table came from: how to name its rows, and how its text spells numbers."""

    index: pd.Index | None = None
    file: str | None = None
    row_numbers: np.ndarray | None = None  # as a spreadsheet shows them
    row_noun: str = "line"
    decimal_marks: str = ""  # "." or "," if the file settles it, both if either is likely
    guessed_encoding: str | None = None
    sheets: tuple[str, ...] = ()  # a workbook's, with the one that was read first
    index_columns: tuple[str, ...] = ()  # those in which a Parquet file keeps a frame's index
    positions: np.ndarray | None = None  # of these rows in the source, if they are only some

    def take(self, rows: np.ndarray) -> "Origin":
        index, numbers = (
            None if each is None else each[rows] for each in (self.index, self.row_numbers)
        )
        positions = rows if self.positions is None else self.positions[rows]
        return replace(self, index=index, row_numbers=numbers, positions=positions)

    def place(self, position: int) -> str:
        row = f"row {position + 1}"
        if self.positions is not None and position < len(self.positions):
            row = f"row {self.positions[position] + 1}"
        if self.row_numbers is not None and position < len(self.row_numbers):
            return f"{row} ({self.row_noun} {self.row_numbers[position]} of {self.file})"
        if self.index is not None and position < len(self.index):
            return f"{row} (index {self.index[position]})"
        return row


def distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted values that occur, and each cell's position among them (NaN if missing)."""
    codes, seen = pd.factorize(values.ravel(), sort=True)
    return seen, np.where(codes < 0, np.nan, codes).reshape(values.shape)


def look_up(codes: np.ndarray, meanings: np.ndarray | Sequence[float]) -> np.ndarray:
    """`meanings[codes]`, with NaN where a code is NaN or -1."""
    positions = np.nan_to_num(codes, nan=-1).astype(np.intp)
    return np.append(np.asarray(meanings, dtype=np.float64), np.nan)[positions]


def first_row(mask: np.ndarray) -> int:
    """The first position along the first axis at which `mask` holds."""
    return int(np.argwhere(np.atleast_1d(mask))[0, 0])


def spell_number(value: float) -> str:
    return str(int(value)) if abs(value) < _WHOLE and value == int(value) else repr(float(value))


def spell(values: np.ndarray, kind: Kind) -> tuple[str, ...]:
    if kind == "boolean":
        return tuple(str(bool(value)) for value in values)
    if kind == "datetime":
        moments = EPOCH + np.round(values * 86_400_000).astype("timedelta64[ms]")
        return tuple(str(text) for text in np.datetime_as_string(moments, unit="auto"))
    return tuple(spell_number(value) for value in values)
