"""Dates and times, written as text or held by pandas, as days since 1970-01-01."""

import numpy as np
import pandas as pd

from bayesfit.data.column import DAY, EPOCH

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"[0-9]{1,2}(?:st|nd|rd|th)?"
_YEAR = r"(?:[0-9]{4}|[0-9]{2})"
_TIME = r"(?:(?:t|,? +)[0-9]{1,2}:[0-9]{2}[0-9:.]* ?(?:[ap]m)? ?(?:z|utc|gmt|[+-][0-9:]{2,5})?)?"
_YEAR_FIRST = r"[0-9]{4}[-/.] ?[0-9]{1,2}[-/.] ?[0-9]{1,2}\.?"
_YEAR_LAST = (
    r"[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{4}|[0-9]{1,2}/[0-9]{1,2}/[0-9]{2}"
    r"|[0-9]{2}[-.][0-9]{2}[-.][0-9]{2}"
)
_NAMED = rf"(?:[a-z]+, )?(?:{_DAY}[- ]?{_MONTH}[- ,]*{_YEAR}|{_MONTH} {_DAY},? {_YEAR})"


def to_days(moments: pd.Series) -> np.ndarray:
    """Datetimes or timedeltas in days; times with a zone are taken in UTC."""
    if moments.dtype.kind == "m":
        return moments.to_numpy() / DAY
    return (pd.to_datetime(moments, utc=True).dt.tz_localize(None).to_numpy() - EPOCH) / DAY


def is_date(words: pd.Series) -> np.ndarray:
    pattern = rf"(?:{_YEAR_FIRST}|{_YEAR_LAST}|{_NAMED}){_TIME}"
    return words.str.fullmatch(pattern, case=False).to_numpy(dtype=bool)


def read_dates(words: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """The words read with the day first and with the month first; NaN where that cannot be."""
    parts = words.str.extract(r"^([0-9]{1,2})[-/.]([0-9]{1,2})[-/.]").astype(float).to_numpy()
    year_last = ~np.isnan(parts[:, 0])
    settled = _parse(words.where(~year_last), day_first=False)
    # pandas swaps a day and a month that do not fit, which would hide a mix of the two orders.
    day_first = _parse(words.where(parts[:, 1] <= 12), day_first=True)
    month_first = _parse(words.where(parts[:, 0] <= 12), day_first=False)
    return np.where(year_last, day_first, settled), np.where(year_last, month_first, settled)


def _parse(words: pd.Series, day_first: bool) -> np.ndarray:
    return to_days(
        pd.to_datetime(words, format="mixed", dayfirst=day_first, errors="coerce", utc=True)
    )
