"""Numbers with the digits that they deserve, and users' text made safe to show."""

import re
from math import exp, floor, inf, isfinite, isnan, log, log10

# Controls, line separators, surrogates, and the marks that reverse the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_MOST_DIGITS = 15


def printable(text: object) -> str:
    """One line, with control characters spelt out."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def printable_lines(text: object) -> str:
    return "\n".join(map(printable, str(text).expandtabs(4).split("\n")))


def shortened(text: object, most: int) -> str:
    """Printable, and cut in the middle, since names often differ only at their ends."""
    plain = printable(text)
    return plain if len(plain) <= most else f"{plain[: most // 2]}…{plain[1 - most // 2 :]}"


def plural(count: float, noun: str) -> str:
    return f"{count:,.10g} {noun}{'' if count == 1 else 's'}"


def percent(level: float) -> str:
    return f"{level * 100:.10g}%"


def _magnitude(value: float) -> int:
    return floor(log10(abs(value)))


def _short_exponent(text: str) -> str:
    return re.sub(r"e\+?(-?)0*(\d)", r"e\1\2", text)


def number(value: float, error: float = inf) -> str:
    """`value` down to the second digit of `error`; without one, to four significant digits."""
    if not isfinite(value):
        return "?" if isnan(value) else f"{value}"
    if not 0 < error < inf:
        whole = 1e4 <= abs(value) < 1e12
        return f"{value:.0f}" if whole else _short_exponent(f"{value + 0.0:.4g}")
    last = _magnitude(float(f"{error:.1e}") if error < 1e308 else error) - 1
    first = _magnitude(value) if value else last
    last = max(last, first - _MOST_DIGITS + 1)
    if last > 4 or (max(first, last + 1) < -4) or first >= _MOST_DIGITS:
        return _short_exponent(f"{value:.{max(first - last, 0)}e}") if value else "0"
    return f"{value:z.{max(-last, 0)}f}"


def from_log(height: float) -> str:
    """`exp(height)`, even where that is too small for a float."""
    if not isfinite(height) or abs(height) < 600:
        return number(exp(height))
    power = floor(height / log(10))
    return f"{10 ** (height / log(10) - power):.4g}e{power}"
