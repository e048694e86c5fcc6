"""Find the table in a sheet of cells, among titles, empty rows and unnamed columns."""

import re
import unicodedata
from collections import Counter

import numpy as np
import pandas as pd

from bayesfit.data.column import RawColumns
from bayesfit.data.spellings import MISSING, MISSING_UNLESS_LABEL
from bayesfit.errors import DataError, listing

SAMPLE_ROWS = 200  # enough that the table's rows outnumber any titles above it
_TITLE_ROWS = 10  # more rows of words than this are data, not a title

_FIGURE = re.compile(r"[+-]?[0-9.,]*[0-9]([eE][+-]?[0-9]+)?")
_SUMMARY = r"(?i)\s*((grand )?totals?|sum|average|mean):?\s*"


def find_header(rows: list[list[str]], name: str) -> int:
    """The position of the column names: the first row that spans the table."""
    used = [position for position, row in enumerate(rows) if any(row)]
    if not used:
        raise DataError(f"{name} is empty. It needs a row of column names, then the data")
    filled = [{column for column, cell in enumerate(rows[position]) if cell} for position in used]
    has_figure = [any(map(_FIGURE.fullmatch, rows[position])) for position in used]
    counts = Counter(column for columns in filled for column in columns)
    # The first column may go unnamed, as the index does in files from pandas and R.
    needed = {column for column, count in counts.items() if 2 * count > len(used)} - {0}

    def is_title(k: int) -> bool:
        """Set off by an empty row from the last row of words above the figures."""
        names = next((j - 1 for j in range(k + 1, len(used)) if has_figure[j]), k)
        is_missing = MISSING.issuperset(rows[used[names]])
        return k < names < k + _TITLE_ROWS and used[names] > used[names - 1] + 1 and not is_missing

    spanning = [k for k, columns in enumerate(filled) if needed <= columns]
    k = next((k for k in spanning if not is_title(k)), 0)
    if k > 0 and has_figure[k] and not has_figure[k - 1] and len(filled[k - 1]) > 1:
        k -= 1  # that was already data, under a header that leaves a column unnamed
    cells = [cell for cell in rows[used[k]] if cell]
    if all(map(_FIGURE.fullmatch, cells)) and not all(map(str.isdigit, cells)):
        raise DataError(f"{name} starts with numbers. Add a first row that names the columns")
    return used[k]


def tidy(header: list[str], body: pd.DataFrame, name: str) -> tuple[RawColumns, np.ndarray]:
    """The named columns without the empty rows, and the number in the file of each row kept."""
    empty = np.arange(len(body))
    for _, cells in body.items():
        words = cells.iloc[empty].astype("str")
        empty = empty[(words.isna() | (words.str.strip() == "")).to_numpy()]
    if len(empty) == len(body):
        raise DataError(f"{name} has no rows of data below its column names. Export it again")
    if len(header) == 1:
        # In a lone column, an empty row between values is how a missing value is saved.
        kept = np.delete(np.arange(len(body)), empty)
        body = body.iloc[: kept[-1] + 1]
    elif len(empty):
        body = body.drop(body.index[empty])
    _refuse_summary_row(body, name)
    _refuse_second_header(body, name)
    columns = [
        (unicodedata.normalize("NFC", title), cells)
        for title, (_, cells) in zip(header, body.items(), strict=True)
        if title
    ]
    return columns, body.index.to_numpy()


def _refuse_second_header(body: pd.DataFrame, name: str) -> None:
    """A row of words on top of every column of figures holds more names, or units."""
    cells = body.iloc[:SAMPLE_ROWS].astype("str").fillna("").map(str.strip)
    figures = cells.map(lambda cell: bool(_FIGURE.fullmatch(cell))).to_numpy(bool)
    words = ~figures & ~cells.isin(MISSING | MISSING_UNLESS_LABEL).to_numpy()
    numeric = figures[1:].any(axis=0) & ~words[1:].any(axis=0)
    if len(body) > 2 and words[0, numeric].sum() > 1 and not figures[0, numeric].any():
        raise DataError(
            f"{name} has a header of two rows: row {body.index[0]} of the file holds "
            f"{listing(cells.iloc[0][words[0]], 3)}, above the numbers. Keep one row of column "
            "names, and delete the other"
        )


def _refuse_summary_row(body: pd.DataFrame, name: str) -> None:
    """A last row of totals would pass for one more observation."""
    word = str(body.iloc[-1, 0])
    if re.fullmatch(_SUMMARY, word) and len(body) > 2 and (body.iloc[:, 0] == word).sum() == 1:
        raise DataError(
            f"the last row of {name} starts with `{word.strip()}`, like a summary of the rows "
            "above it. Delete that row, or reword the cell if it is an observation"
        )
