"""The errors that bad input causes."""

from collections.abc import Iterable
from difflib import get_close_matches


class BayesfitError(Exception):
    """The base of every error that bad input causes."""


class SpecError(BayesfitError):
    """The model's text, or an option that describes the model, is wrong."""


class DataError(BayesfitError):
    """The data cannot be read, or does not suit the model."""


class NotComputedError(BayesfitError):
    """The fit does not hold the answer that was asked for."""


def closest(word: str, known: Iterable[str]) -> str | None:
    """The known name that `word` most likely misspells."""
    folded = {name.casefold().strip(): name for name in known}
    matches = get_close_matches(word.casefold().strip(), folded, n=1, cutoff=0.65)
    return folded[matches[0]] if matches else None


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """A hint that names the closest known name, or `otherwise`."""
    match = closest(word, known)
    return f"did you mean `{match}`?" if match is not None else otherwise


def listing(names: Iterable[object], most: int = 6) -> str:
    """Names in backticks, cut short after `most`."""
    quoted = [f"`{name}`" for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest
