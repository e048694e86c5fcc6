"""One model fitted to each group of the data, gathered into one table."""

import hashlib
import json
import secrets
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Executor, Future, as_completed
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from bayesfit.api import Model, split_options
from bayesfit.arguments import check_whole
from bayesfit.backend.threads import serial_numpy
from bayesfit.data.table import Table
from bayesfit.errors import BayesfitError, DataError, SpecError, listing
from bayesfit.language.formula import parse_formula
from bayesfit.language.regression import Regression, has_dot
from bayesfit.language.syntax import names_in
from bayesfit.sampling.progress import Progress

_NUMBERS = (
    *(method + part for method in ("mle", "map") for part in ("", "_se", "_lower", "_upper")),
    *(f"posterior_{part}" for part in ("mean", "sd", "lower", "upper", "median")),
)
_COLUMNS = ("parameter", *_NUMBERS, "rows", "findings", "error")
# Enough chunks to keep many workers busy, each short enough that Ctrl-C is soon obeyed.
_FEWEST_CHUNKS = 64
_LONGEST_CHUNK = 16


@dataclass(frozen=True, eq=False)
class _Group:
    table: Table
    seed: int


@dataclass(frozen=True, eq=False)
class _Outcome:
    """All that comes back from a worker. `answers` is `fit.compare()`, or None after an `error`."""

    answers: pd.DataFrame | None = None
    findings: str = ""
    error: str = ""
    blames_spec: bool = False


_Fitter = Callable[[_Group], _Outcome]


def fit_many(
    spec: "str | PathLike[str] | Model",
    data: Any = None,
    *,
    by: str | Sequence[str],
    executor: Executor | None = None,
    progress: bool | None = None,
    seed: int | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Fits the model to each group of rows that share their values in the columns `by`.

    The table has a row for each group and parameter; a group that fails has one row, with its
    `error`. `executor` is any `concurrent.futures` executor. The other options are those of `fit`.
    """
    describing, fitting = split_options(options)
    fitting["progress"] = False
    model, keys = Model(spec, **describing), _key_names(by)
    seed = secrets.randbelow(2**31) if seed is None else check_whole("seed", seed, 0, 2**63)
    if executor is not None and not isinstance(executor, Executor):
        raise SpecError(
            f"executor must be a concurrent.futures executor, not {type(executor).__name__}; "
            "for Dask, pass client.get_executor()"
        )
    table = model.table(data, fitting.pop("encoding", None), fitting.pop("sheet", None))
    codes = _codes(table, keys)
    length, members = len(codes), _members(codes)
    used = table.select(_used_columns(model, table, keys))
    if used.names and all(used.factor(name).values.shape[:1] != (length,) for name in used):
        raise DataError(
            f"by: {listing(keys)} has {length:,} rows, but no column of the model has that many. "
            "Give one label for each row"
        )
    first = codes.iloc[[rows[0] for rows in members]].astype(int)
    labels = pd.DataFrame({key: np.array(table.factor(key).levels)[first[key]] for key in keys})
    groups = [
        _Group(used.take(rows, length), _group_seed(seed, label))
        for rows, label in zip(members, labels.itertuples(index=False), strict=True)
    ]

    outcomes = _fit_all(partial(_fit_group, model, fitting), groups, executor, progress)
    if _share_a_fault(outcomes):
        # Raised from here with every column in view, so that it can suggest the one meant.
        others = [name for name in table if name in used or name not in keys]
        model.fit(table.select(others).take(members[0], length), seed=groups[0].seed, **fitting)

    labels, sizes = _as_given(labels, data, first.index), [len(rows) for rows in members]
    if (unlabelled := codes.isna().any(axis=1).to_numpy()).any():
        labels = labels.convert_dtypes().reindex(range(len(labels) + 1))
        sizes.append(int(unlabelled.sum()))
        error = (
            f"{sizes[-1]:,} of {length:,} rows have no value in {listing(keys)} and belong to no "
            f"group; the first is {table.place(int(unlabelled.argmax()), keys[0])}. Fill them in"
        )
        outcomes.append(_Outcome(error=error))
    tidy = _tidy(labels, sizes, outcomes)
    tidy.attrs["seed"] = seed
    return tidy


def _key_names(by: Any) -> list[str]:
    keys = list(by) if isinstance(by, list | tuple) else [by]
    if not keys or not all(isinstance(key, str) for key in keys):
        raise SpecError("by must be the name of a column, or a list of names")
    if taken := [key for key in keys if key in _COLUMNS]:
        raise SpecError(f"by: the result has its own column {listing(taken)}; rename yours")
    return list(dict.fromkeys(keys))


def _codes(table: Table, keys: Sequence[str]) -> pd.DataFrame:
    """Each row's level in each key, with NaN for missing."""
    columns = {key: table.factor(key).values for key in keys}
    shapes = {values.shape for values in columns.values()}
    if len(shapes) > 1 or len(shapes.pop()) != 1:
        raise DataError(f"by: {listing(keys)} must hold one label for each row")
    return pd.DataFrame(columns)


def _members(codes: pd.DataFrame) -> list[np.ndarray]:
    """The positions of each group's rows, with the groups in the order of their levels."""
    labelled = codes.dropna()
    if labelled.empty:
        raise DataError(f"by: no row has a value in {listing(codes)}; there is nothing to fit")
    numbers = labelled.groupby(list(codes)).ngroup().to_numpy()
    positions = labelled.index.to_numpy()[np.argsort(numbers, kind="stable")]
    return np.split(positions, np.cumsum(np.bincount(numbers))[:-1])


def _used_columns(model: Model, table: Table, keys: Sequence[str]) -> list[str]:
    notation = model.notation
    if not isinstance(notation, Regression):
        names = {node.name for line in notation.statements for node in notation.mentions(line)}
        names |= set(notation.declarations)
    elif has_dot(notation.right):
        names = (set(table.variables) - set(keys)) | {n.name for n in names_in(notation.response)}
    else:
        roots = [notation.response, notation.second, *parse_formula(notation.right).expressions]
        names = {node.name for node in names_in(*roots)}
    return [
        name for name in table if name in names or name in (model.weights, model.source.precision)
    ]


def _group_seed(seed: int, label: Sequence[str]) -> int:
    """Python's own hash of text differs between processes."""
    digest = hashlib.sha256(json.dumps([seed, *label]).encode()).digest()
    return int.from_bytes(digest[:7])


def _fit_group(model: Model, options: Mapping[str, Any], group: _Group) -> _Outcome:
    try:
        fit = model.fit(group.table, seed=group.seed, **options)
        return _Outcome(fit.compare(), "\n".join(map(str, fit.findings)))
    except BayesfitError as error:
        return _Outcome(error=str(error), blames_spec=isinstance(error, SpecError))
    except Exception as error:  # whatever stops one group must not cost the others
        return _Outcome(error=f"{type(error).__name__}: {error}")


def _fit_chunk(fit: _Fitter, chunk: Sequence[_Group]) -> list[_Outcome]:
    with serial_numpy():  # each worker's idle BLAS threads would spin on the others' cores
        return list(map(fit, chunk))


def _finishing(
    fit: _Fitter, groups: Sequence[_Group], executor: Executor | None
) -> Generator[tuple[int, _Outcome], None, None]:
    """Each group's position and outcome, as it finishes."""
    if executor is None:
        yield from enumerate(map(fit, groups))
        return
    size = int(np.clip(len(groups) // _FEWEST_CHUNKS, 1, _LONGEST_CHUNK))
    starts: dict[Future[list[_Outcome]], int] = {}
    try:
        for start in range(0, len(groups), size):
            # Dask looks inside a task's arguments, but takes its function whole.
            work = partial(_fit_chunk, fit, groups[start : start + size])
            starts[executor.submit(work)] = start
        for future in as_completed(starts):
            yield from enumerate(future.result(), starts[future])
    finally:
        for future in starts:
            future.cancel()


def _fit_all(
    fit: _Fitter, groups: Sequence[_Group], executor: Executor | None, shown: bool | None
) -> list[_Outcome]:
    outcomes: dict[int, _Outcome] = {}
    with (
        serial_numpy(),  # as on a worker, so that sums round alike
        Progress(shown) as progress,
        closing(_finishing(fit, groups, executor)) as done,
    ):
        for position, outcome in done:
            outcomes[position] = outcome
            progress.update(
                f"{len(outcomes):,} of {len(groups):,} fits", len(outcomes), len(groups)
            )
    return [outcomes[position] for position in range(len(groups))]


def _share_a_fault(outcomes: Sequence[_Outcome]) -> bool:
    first = outcomes[0]
    is_general = first.blames_spec or len(outcomes) > 1
    return bool(first.error) and is_general and all(o.error == first.error for o in outcomes)


def _as_given(labels: pd.DataFrame, data: Any, positions: pd.Index) -> pd.DataFrame:
    """The labels in the user's own types, so that the result can be merged with their data."""
    if isinstance(data, pd.DataFrame):
        return data.rename(columns=str)[list(labels)].iloc[positions].reset_index(drop=True)
    whole = [key for key in labels if labels[key].str.fullmatch(r"0|-?[1-9][0-9]{0,17}").all()]
    return labels.astype(dict.fromkeys(whole, "int64"))


def _tidy(labels: pd.DataFrame, sizes: Sequence[int], outcomes: Sequence[_Outcome]) -> pd.DataFrame:
    blank = pd.DataFrame(np.nan, index=pd.Index([None], dtype="str"), columns=list(_NUMBERS))
    answers = [blank if outcome.answers is None else outcome.answers for outcome in outcomes]
    owners = np.repeat(np.arange(len(answers)), [len(part) for part in answers])
    notes = labels.assign(
        rows=sizes,
        findings=[outcome.findings for outcome in outcomes],
        error=[outcome.error for outcome in outcomes],
    )
    numbers = pd.concat(answers).reset_index(names="parameter")
    return notes.iloc[owners].reset_index(drop=True).join(numbers)[[*labels, *_COLUMNS]]
