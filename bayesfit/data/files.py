"""Read a data file into named, unconverted columns, by the reader for its extension."""

from pathlib import Path
from typing import BinaryIO

import pyarrow as pa

from bayesfit.data.column import FileOptions, Origin, RawColumns
from bayesfit.data.delimited import read_delimited
from bayesfit.data.workbook import read_workbook
from bayesfit.errors import DataError

_WORKBOOKS = (".xlsx", ".xlsm", ".xls")
_PARQUET = (".parquet", ".pq")
_QUOTED = 200  # characters: any real path, but not a whole table that was passed as one


def read_file(location: str, options: FileOptions) -> tuple[RawColumns, Origin]:
    if "://" in location:
        raise DataError(f"`{location}` is a URL. Download the file and pass its path")
    path = Path(location)
    if options.sheet is not None and path.suffix.lower() not in _WORKBOOKS:
        raise DataError(f"sheet: {path.name} is not a workbook, so it has no sheets; leave it out")
    if not isinstance(options.encoding, str | None):
        raise DataError(f"encoding must be a name such as cp1252, not {options.encoding!r}")
    try:
        # Readers get an open file, never a name that they might take for a URL.
        with path.expanduser().open("rb") as file:
            if path.suffix.lower() in _PARQUET:
                return _read_parquet(file)
            if path.suffix.lower() in _WORKBOOKS:
                return read_workbook(file, path.name, options)
            return read_delimited(file.read(), path.name, options.encoding)
    except FileNotFoundError:
        raise DataError(f"there is no data file `{location}`. Check the path") from None
    except (OSError, ValueError, RuntimeError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or str(error)[:_QUOTED]
        raise DataError(
            f"cannot read `{location[:_QUOTED]}`: {cause}. "
            "Pass a CSV, TSV, Parquet or xlsx file with the matching extension"
        ) from None


def _read_parquet(file: BinaryIO) -> tuple[RawColumns, Origin]:
    from pyarrow.parquet import ParquetFile

    table = ParquetFile(file).read()
    kept = (table.schema.pandas_metadata or {}).get("index_columns", ())
    index = tuple(name for name in kept if isinstance(name, str))
    return list(zip(table.column_names, table.columns, strict=True)), Origin(index_columns=index)
