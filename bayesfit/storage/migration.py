"""A saved fit's record in an earlier format, to the current one."""

from typing import Any

from bayesfit.language.formula import brackets_drop_intercept, split
from bayesfit.language.parser import parse_statements
from bayesfit.language.syntax import Call, Span, Text, quote_text, whole


def migrated(record: dict[str, Any], version: int) -> dict[str, Any]:
    if version > 1:
        return record
    texts = {key: _spec_as_read(record[key]) for key in ("spec", "written_spec")}
    return {"turns": [], "latent": [], "format_1": True} | record | texts


def _spec_as_read(text: str) -> str:
    calls = (statement.right for statement in reversed(parse_statements(whole(text))))
    for call in (c for c in calls if isinstance(c, Call) and c.function == "linear"):
        written = next(node for node in call.children if isinstance(node, Text))
        if (formula := _formula_as_read(whole(written.value))) != written.value:
            text = text[: written.span.start] + quote_text(formula) + text[written.span.end :]
    return text


def _formula_as_read(span: Span) -> str:
    """Format 1 took `- offset(z)` to remove that offset, and kept the intercept in `(0 + z)`."""
    pieces = [(sign, piece.text) for sign, piece in split(span, "+", "-")]
    removed = {text for sign, text in pieces if sign == "-" and text.startswith("offset")}
    removed = {text for text in removed if text.removeprefix("offset").lstrip().startswith("(")}
    if removed:
        kept = " ".join(f"{sign} {text}" for sign, text in pieces if text not in removed)
        span = whole(kept.strip() or "1")
    return span.text + " + 1" * brackets_drop_intercept(span.strip())
