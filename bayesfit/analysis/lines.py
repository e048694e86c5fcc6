"""An observed line as the analyses need it: without its censoring, or a few rows at a time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from bayesfit.binding.laws import bind_law
from bayesfit.errors import SpecError, listing, suggest
from bayesfit.language.distributions import CATEGORY
from bayesfit.language.syntax import Statement
from bayesfit.language.vocabulary import written_arguments
from bayesfit.model.bound import Bound, Law, Observed
from bayesfit.model.cutting import with_rows
from bayesfit.model.laws import fixed_support
from bayesfit.model.values import Known, walk

_CELLS_AT_A_TIME = 3_000_000  # 24 MB an array, so that memory does not grow with the rows


def choose_line(bound: Bound, response: str | None) -> Observed:
    names = [line.name for line in bound.observed]
    if response is None and len(names) > 1:
        raise SpecError(f"this model observes {listing(names)}; choose one with response=")
    for line in bound.observed:
        if response in (None, line.name) or (
            response not in names and line.value.columns == (response,)
        ):
            return line
    hint = suggest(str(response), names, f"it observes {listing(names)}")
    raise SpecError(f"response: the model does not observe `{response}`; {hint}")


def statement_of(bound: Bound, line: Observed) -> Statement:
    return next(
        s for s in bound.written.statements if s.name == line.name and s.random and not s.row
    )


def uncensored(law: Law) -> Law:
    return uncensored(law.parts[0]) if law.distribution.censors else law


def generating_law(bound: Bound, line: Observed) -> Law:
    """The law of a repeat of the data. The model does not say when a row would have been
    censored by `event=`, so none is.
    """
    call = statement_of(bound, line).law
    if "event" not in (written := written_arguments(call)):
        return line.law
    del written["event"]
    call = replace(call, arguments=(), keywords=tuple(written.items()))
    return bind_law(bound.training_scope(), call)


def class_labels(line: Observed) -> tuple[str, ...]:
    """The classes of a categorical or ordinal line; none for any other."""
    law = line.law.core
    if law.distribution.support is not CATEGORY:
        return ()
    last = int(fixed_support(law)[1])
    return (*line.labels, *map(str, range(len(line.labels), last + 1)))


def kept_rows(bound: Bound, line: Observed) -> np.ndarray:
    """The positions of the line's rows in the data as it was given."""
    kept = (bound.rows.kept.get(name) for name in line.value.columns)
    fitting = (rows for rows in kept if rows is not None and len(rows) == len(line.data))
    return next(fitting, np.arange(len(line.data)))


def rows_at_a_time(line: Observed, draws: int) -> int:
    """So many that no array outgrows a fixed size."""
    length = len(line.data)
    cells = [draws * max(line.data[0].size, len(class_labels(line)))]
    for value in walk(line.law.values):
        if isinstance(value, Known) and sparse.issparse(value.array):
            cells.append(draws * value.array.nnz // length)
        elif value.rows:
            cells.append(value.size // length * (draws if value.unknowns else 1))
    return max(_CELLS_AT_A_TIME // max(cells), 1)


def in_chunks(line: Observed, draws: int) -> Iterator[tuple[slice, Observed]]:
    length, step = len(line.data), rows_at_a_time(line, draws)
    for start in range(0, length, step):
        rows = slice(start, min(start + step, length))
        yield rows, (line if step >= length else with_rows(line, rows))
