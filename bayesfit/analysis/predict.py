"""`fit.predict`: the mean or a new observation of each row, with its interval."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesfit import limits
from bayesfit.analysis import lines
from bayesfit.analysis.predictive import MOST_DRAWS, MOST_SEED
from bayesfit.analysis.predictor import Chunk, Predictor
from bayesfit.arguments import check_level, check_whole
from bayesfit.binding.laws import bind_law
from bayesfit.binding.new_data import NewData, inputs
from bayesfit.binding.new_rows import NewRows
from bayesfit.data.table import Table, as_table
from bayesfit.errors import DataError, SpecError
from bayesfit.findings import METHOD_NAMES
from bayesfit.language.syntax import Call, Number
from bayesfit.language.vocabulary import distribution_of, inner_law, written_arguments
from bayesfit.model.bound import Bound, Observed
from bayesfit.model.cutting import batch_of
from bayesfit.model.laws import law_shape
from bayesfit.model.outcomes import Outcomes
from bayesfit.results.overview import is_doubtful
from bayesfit.results.result import Result

_INTERVALS = ("mean", "observation")
_GROUPS = ("typical", "average")


def predict(
    fit: Result,
    new: Any,
    method: str,
    interval: str = "mean",
    level: float | None = None,
    draws: int | None = None,
    response: str | None = None,
    seed: int | None = None,
    groups: str | None = None,
) -> pd.DataFrame:
    if not isinstance(interval, str) or interval not in _INTERVALS:
        raise SpecError(f'interval must be "mean" or "observation", not {interval!r}')
    if groups is not None and (not isinstance(groups, str) or groups not in _GROUPS):
        raise SpecError(f'groups must be "typical" or "average", not {groups!r}')
    bound, answer = fit.problem.bound, fit.answer(method)
    line = lines.choose_line(bound, response)
    count = 0 if draws is None else check_whole("draws", draws, 1, MOST_DRAWS)
    seed = fit.seed if seed is None else check_whole("seed", seed, 0, MOST_SEED)
    level = check_level(fit.level if level is None else level)
    with np.errstate(all="ignore"):
        predictor = Predictor(answer, line, interval == "observation", level, seed, count, groups)
        points = max(predictor.points, count)
        if new is None and not groups:
            index, chunks = _training_index(bound, line), _training_chunks(line, points)
        else:
            table = bound.rows.tables[line.value.columns[0]] if new is None else as_table(new)
            call = _predicted_call(bound, line, table, interval == "mean")
            data = NewData(bound, table, [call], len(line.data), all_new=bool(groups))
            index = _training_index(bound, line) if new is None else data.index
            chunks = _new_chunks(data, line, call, points)
        cells = len(index) * count * int(np.prod(predictor.draw_shape))
        if cells > limits.ARRAY_CELLS:
            raise SpecError(
                f"draws: {cells:,} numbers are past the limit of {limits.ARRAY_CELLS:,}; ask for "
                "fewer draws, or predict fewer rows at a time"
            )
        summary = np.full((len(index), *predictor.shape, 3), np.nan)
        drawn = np.full((len(index), *predictor.draw_shape, count), np.nan)
        for chunk in chunks:
            found = predictor.summary(chunk)
            summary[chunk.rows] = np.stack(found, axis=-1)
            if count:
                drawn[chunk.rows] = np.moveaxis(predictor.random(chunk, *found[:2]), 0, -1)
    if is_doubtful(fit, method):
        warnings.warn(
            f"the {METHOD_NAMES[method]} did not converge, so its predictions cannot be trusted; "
            "fit.findings has the remedy",
            stacklevel=3,
        )
    if predictor.undetermined:
        warnings.warn(
            f"{predictor.undetermined:,} predictions are NaN: they rest on parameters that the "
            f"training rows leave undetermined in the {METHOD_NAMES[method]}; use the posterior",
            stacklevel=3,
        )
    if predictor.medians:
        warnings.warn(
            f"for {predictor.medians:,} predictions, `mean` holds the median: their posteriors "
            "have such heavy tails that the mean does not exist, or rests on a few draws",
            stacklevel=3,
        )
    return _frame(line, index, summary, drawn)


def _training_chunks(line: Observed, points: int) -> Iterator[Chunk]:
    for rows, part in lines.in_chunks(line, points):
        yield Chunk(rows, Outcomes(lines.uncensored(part.law), batch_of(part)))


def _training_index(bound: Bound, line: Observed) -> pd.Index:
    kept, index = lines.kept_rows(bound, line), bound.rows.source.index
    return (pd.RangeIndex(kept[-1] + 1) if index is None else index)[kept]


def _predicted_call(bound: Bound, line: Observed, table: Table, only_mean: bool) -> Call:
    """The line's right side without censoring; with one trial, if the trials are counted from a
    response that the table lacks; and without a spread that has no bearing on the mean.
    """
    statement = lines.statement_of(bound, line)
    call = statement.law
    while distribution_of(call).censors:
        call = inner_law(call)
    written = written_arguments(call)
    counted = set(inputs(bound, [written["n"]])) if "n" in written else set()
    if counted & set(inputs(bound, [statement.target])) and not counted <= set(table):
        written["n"] = Number(written["n"].span, 1.0)
    if only_mean and distribution_of(call).mean_is_location:
        written = {name: node for name, node in written.items() if name in ("nu", "mu")}
    return replace(call, arguments=(), keywords=tuple(written.items()))


def _new_chunks(data: NewData, line: Observed, call: Call, points: int) -> Iterator[Chunk]:
    for rows in data.chunks(lines.rows_at_a_time(line, points)):
        scope = NewRows(data, rows)
        law, batch = bind_law(scope, call), (len(rows), *batch_of(line)[1:])
        described = law_shape(law)[0]
        if len(described) == len(batch) and described[0] not in (1, len(rows)):
            raise call.span.error(
                "this has a value for each training row, and none for a new one",
                "index its parameters by a column, as in a[school]",
                DataError,
            )
        yield Chunk(rows, Outcomes(law, batch), scope.newcomers)


def _frame(line: Observed, index: pd.Index, summary: np.ndarray, drawn: np.ndarray) -> pd.DataFrame:
    classes, width = lines.class_labels(line), int(np.prod(summary.shape[1:-1]))
    names = classes or line.value.columns
    if len(names) != width:
        names = tuple(f"{line.name}[{j}]" for j in range(width))

    def table(values: np.ndarray, parts: list[str]) -> pd.DataFrame:
        if values.ndim > 2:
            parts = [n if part == "mean" else f"{n}_{part}" for n in names for part in parts]
        return pd.DataFrame(values.reshape(len(index), len(parts)), columns=parts, copy=False)

    frame = table(summary, ["mean", "lower", "upper"])
    if count := drawn.shape[-1]:
        draws = table(drawn, [f"draw_{i}" for i in range(count)])
        if classes and drawn.ndim == 2:
            codes = draws.fillna(-1).astype(int)
            draws = pd.DataFrame({k: pd.Categorical.from_codes(codes[k], classes) for k in codes})
        frame = pd.concat([frame, draws], axis=1)
    return frame.set_axis(index)
