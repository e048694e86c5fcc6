"""Decide what a column of text holds: numbers, booleans, dates or labels."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesfit.data import spellings
from bayesfit.data.column import QUOTED, Column, Kind, Origin, first_row, look_up
from bayesfit.data.dates import is_date, read_dates
from bayesfit.errors import DataError

_PADDING = " \t\r\n\0\u00a0\u2009\u200b\u202f\u3000\ufeff"
_STRAY = "\"[^\"]*|''|[〃”„]"


@dataclass(frozen=True)
class Text:
    """A column as its distinct words, so that each is examined once."""

    name: str
    words: pd.Series
    codes: np.ndarray  # each cell's position in `words`, or -1
    origin: Origin

    @classmethod
    def of(cls, name: str, cells: pd.Series, shape: tuple[int, ...], origin: Origin) -> "Text":
        codes, words = pd.factorize(cells.str.strip(_PADDING))
        if not pd.Series(words, dtype="str").str.isascii().all():  # macOS stores accents apart
            merged, words = pd.factorize(words.str.normalize("NFC"))
            codes = np.append(merged, -1)[codes]
        return cls(name, pd.Series(words, dtype="str"), codes.reshape(shape), origin)

    def column(self, meanings: np.ndarray, kind: Kind) -> Column:
        return Column(self.name, look_up(self.codes, meanings), kind)

    def count(self, which: np.ndarray) -> int:
        return int(np.count_nonzero(look_up(self.codes, which) == 1))

    def example(self, which: np.ndarray) -> str:
        """The first cell whose word is among `which`, with its place."""
        cells = look_up(self.codes, which) == 1
        word = self.words.iloc[self.codes[cells].flat[0]]
        return f"`{word[:QUOTED]}` in {self.origin.place(first_row(cells))}"


def interpret(text: Text, *, as_labels: bool) -> Column:
    """The column that `text` spells; with `as_labels`, a mix of kinds is labels, not an error."""
    lower = text.words.str.lower()
    present = ~text.words.isin(spellings.MISSING | spellings.MISSING_UNLESS_LABEL).to_numpy()
    # Among ids or doses that are asked for as labels, `None` is one more label.
    if as_labels and text.words.isin(spellings.MISSING_UNLESS_LABEL).any():
        return _labels(text)
    if present.any() and lower[present].isin(["true", "false"]).all():
        return text.column(np.where(present, lower == "true", np.nan), "boolean")
    try:
        column = _numbers(text, present, as_labels) or _dates(text, present)
    except DataError:
        if not as_labels:
            raise
        column = None
    return column or _labels(text)


def _numbers(text: Text, present: np.ndarray, as_labels: bool) -> Column | None:
    point, comma = (spellings.read_numbers(text.words, mark) for mark in ".,")
    numeric = ~(np.isnan(point) & np.isnan(comma))
    if (stray := present & ~numeric).any():
        figures = numeric | spellings.is_amount(text.words)
        # Counted both ways, because one word such as `trace` can fill most of the rows.
        if 2 * text.count(figures) < text.count(present) and 2 * figures.sum() <= present.sum():
            return None
        raise DataError(
            f"column `{text.name}` holds numbers, but {text.example(stray)} is not one. "
            "Write a plain number there, or leave the cell empty if it is missing; if the "
            f"column holds labels, make it categorical or write `C({text.name})` in a formula"
        )
    values = point if _decimal_mark(text, point, comma) == "." else comma
    if as_labels:
        # Ids such as 01 and 001, 1.1 and 1.10, or longer than a float must stay apart.
        spellings_seen = text.words[numeric].str.replace(r"[.,]0+$", "", regex=True).nunique()
        if len(np.unique(values[numeric])) < spellings_seen:
            return None
    return text.column(values, "number")


def _decimal_mark(text: Text, point: np.ndarray, comma: np.ndarray) -> str:
    """The column's decimal mark, given its words as read with each."""
    only_point, only_comma = np.isnan(comma) & ~np.isnan(point), np.isnan(point) & ~np.isnan(comma)
    doubtful = (point < comma) | (point > comma)  # such as 1,234, which reads both ways
    has_comma = text.words.str.contains(",").to_numpy(dtype=bool)
    if only_point.any() or only_comma.any():
        # Beside 1.5, the comma of 1,234 may be a slip, unless 1,234.5 shows that it groups digits.
        if not ((only_point & has_comma) | (only_comma & text.words.str.contains(r"\."))).any():
            only_point, only_comma = (
                only_point | (doubtful & ~has_comma),
                only_comma | (doubtful & has_comma),
            )
        if only_point.any() and only_comma.any():
            raise DataError(
                f"column `{text.name}` mixes points ({text.example(only_point)}) with commas "
                f"({text.example(only_comma)}). Write all its numbers with one decimal mark and "
                "no thousands separators"
            )
        return "." if only_point.any() else ","
    marks = text.origin.decimal_marks
    if len(marks) == 1:
        return marks
    if not marks:
        doubtful &= has_comma
    if doubtful.any():
        raise DataError(
            f"column `{text.name}` is ambiguous: the mark in {text.example(doubtful)} could be "
            "a decimal mark or a thousands separator. Store the cells as numbers in "
            "xlsx, or save a comma-separated file with decimal points and no thousands separators"
        )
    return "."


def _dates(text: Text, present: np.ndarray) -> Column | None:
    dated = is_date(text.words)
    if 2 * text.count(dated) <= text.count(present):
        return None
    day_first, month_first = read_dates(text.words.where(dated))
    readings = [days for days in (day_first, month_first) if not np.isnan(days[present]).any()]
    remedy = "Write the dates year first, as in 2024-01-31"
    if not readings:
        best = min(day_first, month_first, key=lambda days: np.isnan(days).sum())
        raise DataError(
            f"column `{text.name}` holds dates, but {text.example(present & np.isnan(best))} "
            f"is not a date like the others. {remedy}, or leave the cell empty if it is missing"
        )
    if (doubtful := present & (readings[0] != readings[-1])).any():
        raise DataError(
            f"column `{text.name}` is ambiguous: {text.example(doubtful)} could have the day "
            f"or the month first. {remedy}"
        )
    return text.column(readings[0], "datetime")


def _labels(text: Text) -> Column:
    absent = text.words.isin(spellings.MISSING).to_numpy(copy=True)
    if (
        text.origin.file is not None
        and (stray := text.words.str.fullmatch(_STRAY).to_numpy(bool)).any()
    ):
        raise DataError(
            f"column `{text.name}` holds {text.example(stray)}, which is a ditto mark, or a quote "
            "that never closes. Write the value out, or close the quote"
        )
    is_na = (text.words == "NA").to_numpy()
    if is_na.any() and not absent.all() and text.words[~absent].str.fullmatch("[A-Z]{2}").all():
        # Among codes such as EU and AS, NA may be North America. A frame has its own missing value.
        if text.origin.file is not None:
            raise DataError(
                f"column `{text.name}` is ambiguous: {text.example(is_na)} could be a missing "
                "value or a two-letter code like the others. Leave missing cells empty, or "
                "give the code another name"
            )
        absent &= ~is_na
    codes, levels = pd.factorize(text.words.where(~absent), sort=True)
    return labelled(text.name, look_up(text.codes, codes), list(levels), text.origin)


def labelled(
    name: str, codes: np.ndarray, levels: list[str], origin: Origin, ordered: bool = False
) -> Column:
    """A column of labels, refused if two of them are probably one label typed two ways."""
    codes = np.where(codes < 0, np.nan, codes)
    column = Column(name, codes, "label", tuple(levels), ordered).without_unseen_levels()
    words = pd.Series(column.levels, dtype="str")
    folded = words.str.normalize("NFKC").str.casefold().str.replace(r"\s+", "", regex=True)
    if (repeated := folded.duplicated()).any():
        twins = np.flatnonzero(folded == folded[repeated].iloc[0])[:2]
        first, second = (
            f"`{column.levels[code]}` in {origin.place(first_row(column.values == code))}"
            for code in twins
        )
        raise DataError(
            f"column `{name}` has labels that differ only in case or spaces: {first} and "
            f"{second}. Spell them one way, or rename one if they are different"
        )
    return column
