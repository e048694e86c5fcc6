"""Read a data file into named, unconverted columns, by the reader for its extension."""

from pathlib import Path
from typing import BinaryIO

import pandas as pd
import pyarrow as pa

from bayesfit.data.column import Origin, RawColumns
from bayesfit.data.delimited import read_delimited
from bayesfit.data.layout import SAMPLE_ROWS, find_header, tidy
from bayesfit.errors import DataError

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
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
    """The first visible sheet that holds anything."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(file)
        sheets = (
            book.get_sheet_by_name(sheet.name).to_python(skip_empty_area=False)
            for sheet in book.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible
        )
        rows = next(filter(None, sheets), [])
    except CalamineError as error:
        raise ValueError(error) from None
    sample = [[_shown(cell) for cell in row] for row in rows[:SAMPLE_ROWS]]
    top = find_header(sample, name)
    body = pd.DataFrame(rows[top + 1 :], columns=range(len(rows[top])), dtype=object)
    body.index += top + 2
    columns, numbers = tidy(sample[top], body.mask(body == ""), name)
    return columns, Origin(file=name, row_numbers=numbers, row_noun="sheet row")


def _shown(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()
