"""Read a data file into named, unconverted columns, by the reader for its extension."""

from pathlib import Path
from typing import Any, BinaryIO

import pandas as pd
import pyarrow as pa

from bayesfit.data.column import Origin, RawColumns
from bayesfit.data.delimited import read_delimited
from bayesfit.data.layout import SAMPLE_ROWS, find_header, tidy
from bayesfit.data.spellings import marks_shown
from bayesfit.errors import DataError

_WORKBOOKS = (".xlsx", ".xlsm", ".xls")
_PARQUET = (".parquet", ".pq")


def read_file(location: str) -> tuple[RawColumns, Origin]:
    if "://" in location:
        raise DataError(f"`{location}` is a URL. Download the file and pass its path")
    path = Path(location)
    try:
        # Readers get an open file, never a name that they might take for a URL.
        with path.expanduser().open("rb") as file:
            if path.suffix.lower() in _PARQUET:
                return _read_parquet(file)
            if path.suffix.lower() in _WORKBOOKS:
                return _read_workbook(file, path.name)
            return read_delimited(file.read(), path.name)
    except FileNotFoundError:
        raise DataError(f"there is no data file `{location}`. Check the path") from None
    except (OSError, ValueError, RuntimeError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or str(error)[:200]
        raise DataError(
            f"cannot read `{location[:200]}`: {cause}. "
            "Pass a CSV, TSV, Parquet or xlsx file with the matching extension"
        ) from None


def _read_parquet(file: BinaryIO) -> tuple[RawColumns, Origin]:
    from pyarrow.parquet import ParquetFile

    table = ParquetFile(file).read()
    return list(zip(table.column_names, table.columns, strict=True)), Origin()


def _read_workbook(file: BinaryIO, name: str) -> tuple[RawColumns, Origin]:
    rows = _data_sheet(file)
    sample = [[_shown(cell) for cell in row] for row in rows[:SAMPLE_ROWS]]
    top = find_header(sample, name)
    body = pd.DataFrame(rows[top + 1 :], columns=range(len(rows[top])), dtype=object)
    body.index += top + 2
    columns, numbers = tidy(sample[top], body.mask(body == ""), name)
    typed = [cell for row in rows[top + 1 : SAMPLE_ROWS] for cell in row if isinstance(cell, str)]
    # True numbers have points, so decimal commas typed as text can only raise doubt.
    marks = ".," if "," in marks_shown(typed) else marks_shown(typed)
    return columns, Origin(
        file=name, row_numbers=numbers, row_noun="sheet row", decimal_marks=marks
    )


def _data_sheet(file: BinaryIO) -> list[list[Any]]:
    """The first visible sheet that has a number in it, or else the largest."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    largest: list[list[Any]] = []
    try:
        book = CalamineWorkbook.from_filelike(file)
        for about in book.sheets_metadata:
            if about.visible != SheetVisibleEnum.Visible:
                continue
            sheet = book.get_sheet_by_name(about.name, load_merged_cells=True)
            rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
            for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
                for row in rows[top + 1 : bottom + 1]:
                    # A label merged over its group's rows belongs to each of them.
                    if left == right < len(row):
                        row[left] = rows[top][left]
            if any(type(cell) in (int, float) for row in rows for cell in row):
                return rows
            largest = max(largest, rows, key=len)
    except CalamineError as error:
        raise ValueError(error) from None
    return largest


def _shown(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()
