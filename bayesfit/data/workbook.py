"""Read one sheet of a workbook."""

from typing import Any, BinaryIO

import pandas as pd

from bayesfit.data.column import FileOptions, Origin, RawColumns
from bayesfit.data.layout import SAMPLE_ROWS, find_header, tidy
from bayesfit.data.spellings import marks_shown
from bayesfit.errors import DataError, listing

Cells = list[list[Any]]


def read_workbook(file: BinaryIO, name: str, options: FileOptions) -> tuple[RawColumns, Origin]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        book = CalamineWorkbook.from_filelike(file)
        visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        if options.sheet is None:
            sheet, rows = _data_sheet(book, visible, options.wanted)
        else:
            rows = _cells(book, sheet := _named_sheet(book.sheet_names, options.sheet, name))
    except CalamineError as error:
        raise ValueError(error) from None
    sample = _sample(rows)
    top = find_header(sample, name)
    body = pd.DataFrame(rows[top + 1 :], columns=range(len(rows[top])), dtype=object)
    body.index += top + 2
    columns, numbers = tidy(sample[top], body.mask(body == ""), name)
    typed = [cell for row in rows[top + 1 : SAMPLE_ROWS] for cell in row if isinstance(cell, str)]
    # True numbers have points, so decimal commas typed as text can only raise doubt.
    marks = ".," if "," in marks_shown(typed) else marks_shown(typed)
    sheets = tuple(dict.fromkeys([sheet, *visible]))
    return columns, Origin(
        file=name, row_numbers=numbers, row_noun="sheet row", decimal_marks=marks, sheets=sheets
    )


def _named_sheet(names: list[str], sheet: object, file: str) -> str:
    if str(sheet) in names:
        return str(sheet)
    if type(sheet) is int and 0 <= sheet < len(names):
        return names[sheet]
    raise DataError(f"sheet: {file} has no sheet `{sheet}`; its sheets are {listing(names, 20)}")


def _data_sheet(book: Any, names: list[str], wanted: frozenset[str]) -> tuple[str, Cells]:
    """The first with the most `wanted` names in one row, and with a number; or the largest."""
    best: tuple[tuple[int, bool, int], str, Cells] = (0, False, 0), "", []
    for name in names:
        rows = _cells(book, name)
        figures = [any(type(cell) in (int, float) for cell in row) for row in rows[:SAMPLE_ROWS]]
        named = max((len(wanted.intersection(row)) for row in _sample(rows)), default=0)
        rank = named, any(figures), 0 if any(figures) else len(rows)
        best = (rank, name, rows) if rank > best[0] else best
    return best[1:]


def _cells(book: Any, name: str) -> Cells:
    sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    rows: Cells = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            # A label merged over its group's rows belongs to each of them.
            if left == right < len(row):
                row[left] = rows[top][left]
    return rows


def _sample(rows: Cells) -> list[list[str]]:
    return [[_shown(cell) for cell in row] for row in rows[:SAMPLE_ROWS]]


def _shown(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).strip()
