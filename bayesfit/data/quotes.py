"""Quotation marks as people type them in a CSV file, rewritten as its reader expects them."""

import re
from statistics import mode

_SAMPLED_LINES = 200  # enough to show the usual number of cells


def mended(content: bytes, delimiter: bytes) -> bytes:
    """Without spaces before an opening quote, and with stray quotes made plain text.

    A ditto mark would open a cell that swallows the rows down to the next one. It is told from a
    cell of several lines in that each of those lines is a whole row by itself.
    """
    if b'"' not in content:
        return content
    mark = re.escape(delimiter)
    cell = re.compile(rb'(?:^|(?<=%b)) *("(?:[^"]|"")*"(?= *(?:%b|$))|[^%b]*) *' % ((mark,) * 3))
    lines = content.splitlines()

    def cells(line: bytes, width: int = 0) -> list[bytes]:
        plain = [part.strip(b" ") for part in line.split(delimiter)]
        return plain if len(plain) == width and b'"' in plain else cell.findall(line)

    width = mode(len(cells(line)) for line in lines[:_SAMPLED_LINES] if line.strip())
    ditto, padded = delimiter + b'"' + delimiter, delimiter + b" "
    odd = {i: cells(line, width) for i, line in enumerate(lines) if line.count(b'"') % 2}
    has_long_cells = any(len(found) != width for found in odd.values())
    for i, line in enumerate(lines):
        is_whole = (
            not has_long_cells if i in odd else b'"' in line and (ditto in line or padded in line)
        )
        if is_whole and len(found := cells(line, width)) == width:
            lines[i] = delimiter.join(map(_escaped, found))
    return b"\n".join(lines)


def _escaped(cell: bytes) -> bytes:
    is_stray = cell.startswith(b'"') and not re.fullmatch(rb'"(?:[^"]|"")*"', cell)
    return b'"' + cell.replace(b'"', b'""') + b'"' if is_stray else cell
