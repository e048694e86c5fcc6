"""A saved fit's record in an earlier format, to the current one."""

from bayesfit.errors import DataError, SpecError
from bayesfit.language.formula import brackets_drop_intercept, split
from bayesfit.language.parser import parse_statements
from bayesfit.language.syntax import Call, Span, Text, quote_text, whole
from bayesfit.optimize.mode import Mode
from bayesfit.results.estimate import count_parameters
from bayesfit.results.posterior import Posterior
from bayesfit.results.problem import Problem
from bayesfit.sampling.chains import Chains
from bayesfit.sampling.sample import Sample
from bayesfit.storage.models import bound_again, require
from bayesfit.storage.records import Record, outline_record

_MODEL_KEYS = (
    *("spec", "written_spec", "defaults", "turns", "latent", "format_1", "weights", "columns"),
    "encodings",
)


def migrated(record: Record, version: int) -> Record:
    """Formats 1 and 2 lack an outline, which their model gives. Their draws are those that they
    wrote for ArviZ; the points that they hold besides are used only where they still agree.
    """
    if version > 2:
        return record
    if version == 1:
        texts = {key: _spec_as_read(record[key]) for key in ("spec", "written_spec")}
        record = {"turns": [], "latent": [], "format_1": True} | record | texts
    model = {key: record[key] for key in _MODEL_KEYS}
    try:
        problem = Problem(bound_again(model))
    except SpecError as error:
        raise DataError(str(error)) from None
    require(tuple(record["rows"]) == problem.all_listed.names, "rows")
    answers: Record = {
        method: (_posterior if method == "posterior" else _point)(problem, saved) | {"attempts": []}
        for method, saved in record["answers"].items()
    }
    return record | {"outline": outline_record(problem.outline), "model": model, "answers": answers}


def _point(problem: Problem, saved: Record) -> Record:
    fields = saved["mode"] and {k.replace("level", "flat"): v for k, v in saved["mode"].items()}
    mode = Mode(**fields) if fields else None
    return saved | {
        "effects": None,
        "parameter_count": count_parameters(problem.rows, mode),
        "status": mode.status if mode else "none",
        "cache": mode and {"mode": fields, "points": mode.x, "values": saved["values"]},
    }


def _posterior(problem: Problem, saved: Record) -> Record:
    chains, density, held = saved["chains"], problem.density, {}
    sizes = chains and (chains["x"].shape[2], chains["z"].shape[2])
    if sizes == (density.size, density.effect_count):
        kept = Sample(Chains(chains["x"], chains["z"], chains["choice"], {}), "", ())
        held = Posterior(problem, kept).parameters()
    stats = {name: values for name, _, values in saved.get("stats", ())}
    return saved | {
        "checked": saved.get("checked", ""),
        "choice_shares": stats.get("choice_shares"),
        "first_draw": saved.get("values"),
        "held": list(held.items()),
    }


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
