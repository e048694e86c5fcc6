"""Turn whatever holds one column (a Series, an array, a list, a number) into a `Column`."""

from contextlib import suppress
from dataclasses import replace
from datetime import datetime, time, timedelta
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

from bayesfit.data.column import Column, Origin, look_up, spell, spell_number
from bayesfit.data.dates import to_days
from bayesfit.data.text import Text, interpret, labelled
from bayesfit.errors import DataError

_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal", "empty"}


def convert(name: str, raw: Any, origin: Origin, *, as_labels: bool = False) -> Column:
    """With `as_labels`, words may stand among numbers, and long integers stay distinct."""
    if isinstance(raw, Column):
        return replace(raw, name=name)
    cells, shape = _flatten(name, raw)
    if isinstance(cells, np.ndarray):
        return Column(name, cells)
    if isinstance(cells.dtype, pd.ArrowDtype):
        cells = pa.array(cells).to_pandas(date_as_object=False, integer_object_nulls=True)
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return _categorical(name, cells, origin)
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.to_timestamp()

    held = infer_dtype(cells.dropna() if cells.dtype == object else cells)
    if held == "integer" and as_labels:
        codes, seen = pd.factorize(cells, sort=True)
        return labelled(name, codes.reshape(shape), [str(number) for number in seen], origin)
    if held in _NUMBERS or held == "boolean":
        values = cells.to_numpy(dtype=np.float64, na_value=np.nan).reshape(shape)
        return Column(name, values, "boolean" if held == "boolean" else "number")
    if held in ("datetime64", "datetime", "date"):
        return Column(name, to_days(cells).reshape(shape), "datetime")
    if held in ("timedelta64", "timedelta"):
        return Column(name, to_days(pd.to_timedelta(cells)).reshape(shape))
    if (
        held in ("time", "mixed")
        and not as_labels
        and all(isinstance(c, time | timedelta) for c in cells.dropna())
    ):
        spans = cells.map(_since_midnight, na_action="ignore")
        return Column(name, to_days(pd.to_timedelta(spans)).reshape(shape))
    if held != "string":
        cells = cells.astype(object).map(lambda cell: _word(name, cell), na_action="ignore")
    cells = cells.astype("str")
    if not as_labels and "," not in origin.decimal_marks:
        with suppress(pa.ArrowInvalid):  # the usual column of a file: plain numbers throughout
            values = (
                pa.array(cells.mask(cells.isin(["", "NA"])))
                .cast(pa.float64())
                .to_numpy(zero_copy_only=False)
            )
            return Column(name, values.reshape(shape))
    return interpret(Text.of(name, cells, shape, origin), as_labels=as_labels)


def _since_midnight(cell: time | timedelta) -> timedelta:
    """A spreadsheet gives a duration as a time of day if it is under 24 hours."""
    if isinstance(cell, timedelta):
        return cell
    return datetime.combine(datetime.min, cell, None) - datetime.min


def length_of(raw: Any) -> int | None:
    """The length of the first axis, without converting; None for a scalar."""
    cells = raw.values if isinstance(raw, Column) else raw
    if isinstance(cells, str | bytes) or getattr(cells, "ndim", 1) == 0:
        return None
    return len(cells) if hasattr(cells, "__len__") else None


def _flatten(name: str, raw: Any) -> tuple[Any, tuple[int, ...]]:
    """The cells as a flat Series (or as they are, if already floats), and the column's shape."""
    if type(raw).__module__.startswith("polars") and hasattr(raw, "to_arrow"):
        raw = _from_polars(raw)
    if isinstance(raw, pa.Array | pa.ChunkedArray | pa.Table):
        raw = _from_arrow(raw)
    if isinstance(raw, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        series = pd.Series(raw, copy=False)
        if series.dtype == np.float64:
            return series.to_numpy(), series.shape
        if not (len(series) and isinstance(series.iloc[0], list | np.ndarray)):
            return series, series.shape
        raw = series.tolist()

    array = _as_array(name, raw)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    masked = np.ma.getmask(array)
    array = np.asarray(array)
    if array.dtype.kind == "f":
        return (np.where(masked, np.nan, array) if masked.any() else array), array.shape
    flat = array.ravel()
    series = pd.Series(flat.astype(flat.dtype.newbyteorder("="), copy=False), copy=False)
    return (series.astype(object).mask(masked.ravel()) if masked.any() else series), array.shape


def _from_polars(cells: Any) -> Any:
    if str(getattr(cells, "dtype", "")).startswith("Categorical"):
        # Unlike an Enum's, its categories are in no order that the user chose.
        return pd.Categorical(cells.cast(str).to_arrow().to_pandas())
    return cells.to_arrow()


def _from_arrow(cells: Any) -> Any:
    if isinstance(cells, pa.Table):
        return cells.to_pandas()
    if pa.types.is_dictionary(cells.type):  # polars' unsigned indices do not convert
        cells = cells.cast(pa.dictionary(pa.int32(), cells.type.value_type, cells.type.ordered))
    return cells.to_pandas(date_as_object=False, integer_object_nulls=True)


def _as_array(name: str, raw: Any) -> np.ndarray:
    if isinstance(raw, np.ma.MaskedArray):
        return raw
    try:
        array = np.asarray(raw)
    except ValueError:
        raise DataError(
            f"the rows of `{name}` have different lengths. Pad the short ones with None"
        ) from None
    if array.dtype.kind == "V":
        raise DataError(f"`{name}` holds records. Pass each field as a column of its own")
    # NumPy would spell a NaN among labels as the word "nan".
    listed_text = array.dtype.kind == "U" and not isinstance(raw, np.ndarray)
    return np.asarray(raw, dtype=object) if listed_text else array


def _word(name: str, cell: Any) -> str:
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    if isinstance(cell, float | np.floating):
        return spell_number(float(cell))
    if isinstance(cell, complex) or (np.iterable(cell) and not isinstance(cell, str | tuple)):
        raise DataError(
            f"column `{name}` holds a {type(cell).__name__}. "
            "Each cell must be one real number, label, boolean or date"
        )
    return str(cell)


def _categorical(name: str, cells: pd.Series, origin: Origin) -> Column:
    categories = cells.cat.categories
    if categories.dtype.kind == "M":
        words = list(spell(to_days(pd.Series(categories)), "datetime"))
    else:
        words = [_word(name, category).strip() for category in categories]
    # Stripping can make two categories one, or leave nothing.
    merged, levels = pd.factorize(pd.Series([word or None for word in words], dtype="str"))
    codes = look_up(cells.cat.codes.to_numpy(), merged)
    column = labelled(name, codes, list(levels), origin, bool(cells.cat.ordered))
    return replace(column, declared=tuple(levels))
