"""Which rows of the data a model uses: not those with a gap, nor those of weight zero."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from bayesfit.data.table import Column, Table
from bayesfit.errors import DataError, listing, suggest
from bayesfit.model.options import Options

_WHOLE_WITHIN = 1e-9  # relative, for counts that were computed from shares


@dataclass(frozen=True)
class Dropped:
    count: int
    of: int
    columns: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class DataRows:
    """The columns that a model uses, each in a table cut to the rows that it keeps.

    `kept` holds those rows' positions in `source`, for each column that has rows.
    """

    source: Table
    tables: Mapping[str, Table]
    kept: Mapping[str, np.ndarray]
    weights: Mapping[str, np.ndarray] = field(default_factory=dict)
    dropped: tuple[Dropped, ...] = ()
    untyped: tuple[str, ...] = ()  # columns that `.` brought in, whose names the user did not write
    listed_classes: tuple[str, ...] = ()  # of a formula's response, whether or not they have rows

    def __contains__(self, name: object) -> bool:
        return name in self.tables

    def place(self, columns: Iterable[str], position: int) -> str:
        for name in columns:
            if name in self.kept:
                return self.tables[name].place(position, name)
        return f"position {position}"

    def weights_for(self, columns: Iterable[str], length: int) -> np.ndarray | None:
        found = (self.weights[name] for name in columns if name in self.weights)
        return next((weights for weights in found if len(weights) == length), None)


def check_column(option: str, name: str | None, table: Table) -> None:
    if name is not None and (not isinstance(name, str) or name not in table):
        remedy = "add it to the data as a column, and give that column's name"
        hint = suggest(str(name)[:80], table.names, remedy)
        raise DataError(f"{option}: `{str(name)[:80]}` is not a column of the data; {hint}")


def select_rows(
    table: Table,
    lines: Iterable[Collection[str]],
    factors: Collection[str] = (),
    options: Options | None = None,
) -> DataRows:
    """Columns of one length that share a line lose rows together; others keep their own."""
    options = options or Options()
    weights = options.weights
    check_column("weights", weights, table)
    groups: list[dict[str, Column]] = []
    tables: dict[str, Table] = {}
    kept: dict[str, np.ndarray] = {}
    weighted: dict[str, np.ndarray] = {}
    dropped: list[Dropped] = []
    for line in lines:
        by_length: dict[int, dict[str, Column]] = {}
        for name in line:
            column = table.factor(name) if name in factors else table[name]
            tables[name] = table
            if column.values.ndim:
                by_length.setdefault(len(column.values), {})[name] = column
            elif np.isnan(column.values):
                raise DataError(f"`{name}` in the data is missing; give it a number")
        for group in by_length.values():
            for other in [other for other in groups if other.keys() & group.keys()]:
                groups = [remaining for remaining in groups if remaining is not other]
                group = other | group
            groups.append(group)
    for group in groups:
        length = len(next(iter(group.values())).values)
        repeats = None if weights is None else _repeats(table, weights, length, options.format_1)
        if weights is not None and repeats is not None:
            group = group | {weights: Column(weights, repeats)}
        keep, loss = _complete_rows(group, length)
        dropped += [loss] if loss else []
        if repeats is not None:
            keep &= repeats > 0
            if not keep.any():
                raise DataError(f"every usable row has weight 0 in `{weights}`; nothing is left")
            weighted |= dict.fromkeys(group, repeats[keep])
        positions = np.flatnonzero(keep)
        cut = table if keep.all() else table.select(group).take(positions, length)
        tables |= dict.fromkeys(group, cut)
        kept |= dict.fromkeys(group, positions)
    if weights is not None and not weighted:
        raise DataError(f"weights: `{weights}` needs one number for each row of the response")
    return DataRows(table, tables, kept, weighted, tuple(dropped))


def _complete_rows(columns: Mapping[str, Column], length: int) -> tuple[np.ndarray, Dropped | None]:
    if length == 0:
        raise DataError(f"the data has no rows in {listing(columns)}; there is nothing to fit")
    keep, culprits = np.ones(length, dtype=bool), []
    for name, column in columns.items():
        if not column.is_finite and (gaps := np.isnan(column.values)).any():
            keep &= ~gaps.reshape(length, -1).any(axis=1)
            culprits.append(name)
    if not keep.any():
        raise DataError(
            f"every row has a missing value in {listing(culprits)}; fill them in, or leave "
            "those columns out of the model"
        )
    return keep, Dropped(int(length - keep.sum()), length, tuple(culprits)) if culprits else None


def _repeats(table: Table, name: str, length: int, any_size: bool) -> np.ndarray | None:
    repeats = table.numbers(name)
    if repeats.shape != (length,):
        return None
    whole = repeats if any_size else np.round(repeats)
    if (bad := (repeats < 0) | (np.abs(repeats - whole) > _WHOLE_WITHIN * whole)).any():
        position = int(bad.argmax())
        raise DataError(
            f"the weights `{name}` hold {repeats[position]:.10g} in {table.place(position, name)}; "
            "a weight counts repeats of its row, so it must be a whole number, 0 or more. For "
            f'inverse variances, pass precision="{name}" or --precision instead'
        )
    return whole
