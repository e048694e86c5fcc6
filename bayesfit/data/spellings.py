"""The ways that people write numbers and missing values."""

import numpy as np
import pandas as pd
import pyarrow as pa

# Missing wherever they stand.
MISSING = frozenset(
    {"", ".", "?", "NA", "na", "N/A", "n/a", "N/a", "#N/A", "#NA", "<NA>", "n.a.", "N.A."}
    | {"NaN", "nan", "NAN", "NaT", "NULL", "null", "Null", "\\N"}
)
# Missing among numbers, booleans or dates; among labels they can be true levels. A dash, `none`
# and `nil` are in neither set, since they mean zero as often as they mean missing.
MISSING_UNLESS_LABEL = frozenset({"None", "Na", "missing", "Missing", "MISSING"})

_GAP = "[ '’_\u00a0\u2009\u202f]"


def _pattern(decimal: str, thousands: str) -> str:
    grouped = rf"[1-9][0-9]{{0,2}}(?:(?:{thousands}[0-9]{{3}})+|(?:{_GAP}[0-9]{{3}})+)"
    lakhs = rf"[1-9][0-9]?(?:{thousands}[0-9]{{2}})+{thousands}[0-9]{{3}}"
    whole = rf"(?:[0-9]+|{grouped}|{lakhs})" if thousands == "," else rf"(?:[0-9]+|{grouped})"
    digits = rf"(?:{whole}(?:{decimal}[0-9]*)?|{decimal}[0-9]+)(?:[eE][+-]?[0-9]+)?"
    return rf"[+\-−]?(?:{digits}|(?i:inf|infinity))"


_PATTERNS = {".": _pattern(r"\.", ","), ",": _pattern(",", r"\.")}


def _is_number(words: pd.Series, decimal: str) -> np.ndarray:
    return words.str.fullmatch(_PATTERNS[decimal]).to_numpy(dtype=bool)


def marks_shown(cells: list[str]) -> str:
    """The decimal marks that some of these cells can only be read with."""
    words = pd.Series(cells, dtype="str")
    point, comma = _is_number(words, "."), _is_number(words, ",")
    return "." * bool((point & ~comma).any()) + "," * bool((comma & ~point).any())


def read_numbers(words: pd.Series, decimal: str) -> np.ndarray:
    """Each word as the nearest float, or NaN if it is no number with that decimal mark."""
    thousands = "," if decimal == "." else r"\."
    plain = (
        words.where(_is_number(words, decimal))
        .str.replace(f"{thousands}|{_GAP}", "", regex=True)
        .str.replace(",", ".")
        .str.replace("−", "-")
    )
    return pa.array(plain).cast(pa.float64()).to_numpy(zero_copy_only=False)


def is_amount(words: pd.Series) -> np.ndarray:
    """Which words are numbers dressed in a sign that we do not interpret, as `$5` or `12%`."""
    sign = r"[$€£¥₩₹%()]"
    pattern = rf"[+\-−]?{sign}*\s*[+\-−]?[0-9][0-9.,]*\s*{sign}*"
    dressed = words.str.contains(sign) & words.str.fullmatch(pattern)
    return dressed.to_numpy(dtype=bool)
