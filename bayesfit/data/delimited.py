"""Read CSV and its kin. Cells stay text until a column is used."""

import csv
import io
import re
from itertools import islice
from statistics import mode

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from bayesfit.data.column import QUOTED, Origin, RawColumns
from bayesfit.data.encoding import as_utf8
from bayesfit.data.layout import SAMPLE_ROWS, find_header, tidy
from bayesfit.data.quotes import mended
from bayesfit.data.spellings import marks_shown
from bayesfit.errors import DataError

# Enough of a file's start to show its form, and little enough to examine at once.
_SAMPLE_BYTES, _SAMPLE_LINES, _SAMPLE_WIDTH = 1 << 20, 50, 2000
_BLOCK_BYTES = 1 << 22  # a row must fit in one of Arrow's blocks, and some tables are very wide
_EXCEL_HINT = re.compile(r"sep=([,;\t|])\s*$", re.MULTILINE)
_COMMENTS = re.compile(rb"(?:\s*#[^,;\t|\r\n][^\r\n]*(?:\r\n?|\n)|\s*#(?:\r\n?|\n))+")
_STARTS_WITH_FIGURES = re.compile(rb"(?:[^\r\n]*[,;\t|])? *[+-]?[0-9.]+ *[,;\t|\r\n]")
_SPACED_HEADER = re.compile(
    r'"[^"\n]*"( "[^"\n]*")+\n|"[^"\n]*"\n"1" '
)  # as R's write.table has it


def read_delimited(content: bytes, name: str, encoding: str | None) -> tuple[RawColumns, Origin]:
    content, guess = as_utf8(content, name, encoding)
    content = _without_comments(content)
    delimiter = _delimiter(content[:_SAMPLE_BYTES].decode(errors="ignore"))
    content = mended(content, delimiter.encode())
    start = content[:_SAMPLE_BYTES].decode(errors="ignore")
    try:
        reader = csv.reader(
            io.StringIO(start, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        sample, first_lines = [], [0]
        for row in islice(reader, SAMPLE_ROWS):
            sample.append([cell.strip() for cell in row])
            first_lines.append(reader.line_num)
    except csv.Error:
        raise _unclosed_quote(name, first_lines[-1] + 1) from None
    if _EXCEL_HINT.match(start):
        sample[0] = []

    top = find_header(sample, name)
    header, rows = sample[top], [row for row in sample[top + 1 :] if any(row)]
    width = mode(len(row) for row in rows or [header])
    if rows and _have_row_names(header, rows, delimiter, start.splitlines()[first_lines[top + 1]]):
        header = ["", *header]
    if any(header[width:]) or any(any(row[len(header) :]) for row in rows):
        width = len(header)
    body = _read_body(content, delimiter, width, first_lines[top + 1], name)
    columns, numbers = tidy((header + [""] * width)[:width], body, name)
    marks = _decimal_marks(rows, delimiter)
    return columns, Origin(
        file=name, row_numbers=numbers, decimal_marks=marks, guessed_encoding=guess
    )


def _without_comments(content: bytes) -> bytes:
    """Empties the lines at the top that start with `#`. If the figures follow at once, the last of
    those lines is the header, as NumPy writes it.
    """
    if not (found := _COMMENTS.match(content)):
        return content
    lines, rest = found[0].splitlines(), content[found.end() :]
    header = lines.pop().lstrip(b"# \t") + b"\n" if _STARTS_WITH_FIGURES.match(rest) else b""
    return b"\n" * len(lines) + header + rest


def _have_row_names(header: list[str], rows: list[list[str]], delimiter: str, first: str) -> bool:
    """R's `write.table` starts each row with a name, for which the header has no cell."""
    names = {row[0] for row in rows if len(row) == len(header) + 1}
    is_filled = any(row[-1] for row in rows)
    # Among commas, an unquoted 1,5 may be one number.
    return len(names) == len(rows) and is_filled and (delimiter != "," or not first[:1].isdigit())


def _delimiter(start: str) -> str:
    if hint := _EXCEL_HINT.match(start):
        return hint[1]
    lines = start.lstrip("\r\n").splitlines()[:_SAMPLE_LINES]
    sample = "\n".join(line[:_SAMPLE_WIDTH] for line in lines if line.strip())
    if _SPACED_HEADER.match(sample):
        return " "
    if not re.search(r"[;\t|]", sample):
        # Under a lone name, 1,5 is one number: a file of one column has no separator to find.
        lone = len(lines) > 1 and "," not in lines[0]
        if lone and not re.search(r",(?![0-9])|(?<![0-9]),", sample):
            return ";"
        return ","
    import clevercsv  # slow to import, and a clean CSV has no need of it

    dialect = clevercsv.Detector().detect(sample, delimiters=",;\t|")
    return dialect.delimiter if dialect and dialect.delimiter else ","


def _read_body(content: bytes, delimiter: str, width: int, skip: int, name: str) -> pd.DataFrame:
    """The rows below the header as text, indexed by their line numbers."""
    ragged: list[pyarrow.csv.InvalidRow] = []

    def is_blank(row: pyarrow.csv.InvalidRow) -> bool:
        return not row.text.replace(delimiter, "").strip()

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        ragged.append(row)
        return "skip" if is_blank(row) else "error"

    names = [str(position) for position in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            # The reader cannot skip a last line that has no end.
            pa.BufferReader(content if content.endswith(b"\n") else content + b"\n"),
            # Only a single thread knows the line numbers.
            pyarrow.csv.ReadOptions(
                column_names=names, skip_rows=skip, use_threads=False, block_size=_BLOCK_BYTES
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        if not ragged or is_blank(row := ragged[-1]):
            raise
        cells = "1 cell" if row.actual_columns == 1 else f"{row.actual_columns} cells"
        raise DataError(
            f"line {row.number} of {name} has {cells} where the table has "
            f"{width}: `{row.text.splitlines()[0][:QUOTED]}`. Give each row one cell for each "
            f"column name, put quotes around cells that hold {delimiter!r}, name any column of "
            "row names, and remove notes below the table"
        ) from None
    body = table.to_pandas()
    lines = np.arange(skip + 1, skip + 1 + len(body) + len(ragged))
    body.index = np.delete(lines, [row.number - skip - 1 for row in ragged])
    if len(body) and body.iloc[-1, -1].endswith("\n") and not content.rstrip().endswith(b'"'):
        raise _unclosed_quote(name, body.index[-1])
    return body


def _unclosed_quote(name: str, line: int) -> DataError:
    return DataError(f"line {line} of {name} opens a quote that never closes. Close or remove it")


def _decimal_marks(rows: list[list[str]], delimiter: str) -> str:
    """The decimal marks that the file may be using, for columns that do not show their own."""
    marks = marks_shown([cell for row in rows for cell in row])
    if marks == "," and delimiter == ",":
        return ".,"  # a quoted 1,5 may be a list as well as a number
    if not marks and delimiter == ";" and any(len(row) > 1 for row in rows):
        return ".,"  # semicolons come with either mark
    return marks
