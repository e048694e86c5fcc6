"""The errors that bad input causes."""

import re
from collections.abc import Iterable
from itertools import zip_longest


class BayesfitError(Exception):
    """The base of every error that bad input causes."""


class SpecError(BayesfitError):
    """The model's text, or an option that describes the model, is wrong."""


class DataError(BayesfitError):
    """The data cannot be read, or does not suit the model."""


class NotComputedError(BayesfitError):
    """The fit does not hold the answer that was asked for."""


def _is_slip(typed: str, meant: str) -> bool:
    """One letter added, lost or changed, or two swapped. A word that differs by more, or in a
    digit, or in its first letter, is likely to mean something else.
    """
    same = next((i for i, pair in enumerate(zip_longest(typed, meant)) if len(set(pair)) > 1), 0)
    a, b = typed[same:], meant[same:]
    if a[:2] == b[1::-1] and a[2:] == b[2:]:
        return not a[:2].isdigit()
    dropped = ((a[:1] + b[:1], a[1:], b[1:]), (a[:1], a[1:], b), (b[:1], a, b[1:]))
    # In a short word, only a doubled or a lost letter is a slip.
    is_long = len(typed) > 3 or 1 < len(typed) < len(meant) or typed == meant + meant[-1:]
    return same > 0 and is_long and any(x == y and gone.isalpha() for gone, x, y in dropped)


def _folded(word: str) -> str:
    return re.sub(r"[\s_.-]", "", word.casefold())


def closest(word: str, known: Iterable[str]) -> str | None:
    """The one known name that `word` misspells, if there is one."""
    typed, folded = _folded(word), {name: _folded(name) for name in known}
    matches = [name for name, meant in folded.items() if meant == typed] or [
        name for name, meant in folded.items() if _is_slip(typed, meant)
    ]
    return matches[0] if len(matches) == 1 else None


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """A hint that names the closest known name, or `otherwise`."""
    match = closest(word, known)
    return f"did you mean `{match}`?" if match is not None else otherwise


def listing(names: Iterable[object], most: int = 6) -> str:
    """Names in backticks, cut short after `most`."""
    quoted = [f"`{name}`" for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
