"""Frames, mappings and arrays as tables."""

import datetime as dt
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from bayesfit import DataError
from bayesfit.data.table import Column, Table, as_table

NAN = np.nan
DAYS = [dt.date(1970, 1, 2), None, dt.date(1970, 2, 1)]


def column(cells):
    return as_table({"x": cells})["x"]


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        ([1, None, 3], "number", [1, NAN, 3]),
        ([1, pd.NA, 2.5], "number", [1, NAN, 2.5]),
        (range(3), "number", [0, 1, 2]),
        (7, "number", 7),
        (None, "number", NAN),
        ([], "number", []),
        ([Decimal("0.5"), None], "number", [0.5, NAN]),
        ([[1, 2], [3, None]], "number", [[1, 2], [3, NAN]]),
        (np.array([[1], [2]]), "number", [1, 2]),
        (np.array([1, 2], dtype=">i4"), "number", [1, 2]),
        (np.ma.array([1, 2], mask=[0, 1]), "number", [1, NAN]),
        (np.ma.array([1.5, 2], mask=[0, 1]), "number", [1.5, NAN]),
        (pd.array([1, None], dtype="Int64"), "number", [1, NAN]),
        (pd.array([1.5, None], dtype="Float32"), "number", [1.5, NAN]),
        (pd.array([1, None], dtype="int64[pyarrow]"), "number", [1, NAN]),
        (pd.arrays.SparseArray([0, 2.0]), "number", [0, 2]),
        (pd.DataFrame({"a": [1, 2], "b": [3.0, 4]}), "number", [[1, 3], [2, 4]]),
        (pl.DataFrame({"a": [1, 2], "b": [3.0, 4]}), "number", [[1, 3], [2, 4]]),
        (pl.Series([[1, 2], [3, 4]]), "number", [[1, 2], [3, 4]]),
        (pl.Series([1, None]), "number", [1, NAN]),
        ([" 1.5", "2e1 ", "NA", "None", "−3"], "number", [1.5, 20, NAN, NAN, -3]),
        (["1,234.5", "2,000"], "number", [1234.5, 2000]),
        (["1.234,5", "2.000", "1 000"], "number", [1234.5, 2000, 1000]),
        ([dt.timedelta(hours=36), None], "number", [1.5, NAN]),
        ([True, None, False], "boolean", [1, NAN, 0]),
        (np.array([True, False]), "boolean", [1, 0]),
        (pd.array([True, None], dtype="boolean"), "boolean", [1, NAN]),
        (pd.array([True, None], dtype="bool[pyarrow]"), "boolean", [1, NAN]),
        (["TRUE", "false", ""], "boolean", [1, 0, NAN]),
        (DAYS, "datetime", [1, NAN, 31]),
        (pd.to_datetime(DAYS), "datetime", [1, NAN, 31]),
        (pd.to_datetime(DAYS).to_period("D"), "datetime", [1, NAN, 31]),
        (np.array(DAYS, dtype="datetime64[D]"), "datetime", [1, NAN, 31]),
        (pl.Series(DAYS), "datetime", [1, NAN, 31]),
        (pd.array(DAYS, dtype=pd.ArrowDtype(pa.date32())), "datetime", [1, NAN, 31]),
        (pd.to_datetime(["1970-01-02 18:00+06:00"]), "datetime", [1.5]),
        (["1970-01-02T12:00:00Z", "1970/2/1", "3 Jan 1970"], "datetime", [1.5, 31, 2]),
        (["13/01/1970", "01/02/1970"], "datetime", [12, 31]),
        (["1/13/1970", "1/2/1970"], "datetime", [12, 1]),
    ],
)
def test_values(cells, kind, values):
    converted = column(cells)
    assert (converted.kind, converted.levels) == (kind, ())
    assert_array_equal(converted.values, np.array(values, dtype=float), strict=True)


@pytest.mark.parametrize(
    ("cells", "levels", "codes"),
    [
        (["b", " a ", NAN, "NA", "C"], ("C", "a", "b"), [2, 1, NAN, NAN, 0]),
        (["None", "Mild", ""], ("Mild", "None"), [1, 0, NAN]),
        (["EU", "NA", None], ("EU", "NA"), [0, 1, NAN]),
        (["\u00e9", "e\u0301"], ("\u00e9",), [0, 0]),
        (np.array([b"b", b"a"]), ("a", "b"), [1, 0]),
        (pd.Categorical(["lo", "hi", None], ["lo", "mid", "hi"]), ("lo", "hi"), [0, 1, NAN]),
        (pd.Categorical([10.0, 2.0]), ("2", "10"), [1, 0]),
        (pd.Categorical(["NA", "yes"]), ("NA", "yes"), [0, 1]),
        (pd.array(["b", None, "a"], dtype=pd.ArrowDtype(pa.string())), ("a", "b"), [1, NAN, 0]),
        (pl.Series(["b", None, "a"]), ("a", "b"), [1, NAN, 0]),
        (pl.Series(["b", "a"], dtype=pl.Categorical), ("a", "b"), [1, 0]),
        (pl.Series(["hi", "lo"], dtype=pl.Enum(["lo", "hi"])), ("lo", "hi"), [1, 0]),
    ],
)
def test_labels(cells, levels, codes):
    converted = column(cells)
    assert (converted.kind, converted.levels) == ("label", levels)
    assert_array_equal(converted.values, codes)


def test_only_an_ordered_categorical_is_ordered():
    assert column(pd.Categorical(["a", "b"], ordered=True)).ordered
    assert not column(pd.Categorical(["a", "b"])).ordered


@pytest.mark.parametrize(
    ("cells", "levels"),
    [
        ([10, 2.5, 1, None], ("1", "2.5", "10")),
        (["10", "9"], ("9", "10")),
        ([True, False], ("False", "True")),
        (DAYS, ("1970-01-02", "1970-02-01")),
        ([1, 2, "3a"], ("1", "2", "3a")),
        (["01", "001"], ("001", "01")),
        (["1.1", "1.10", "1.2"], ("1.1", "1.10", "1.2")),
        ([2**53, 2**53 + 1], ("9007199254740992", "9007199254740993")),
    ],
)
def test_any_column_is_a_factor_on_request(cells, levels):
    assert as_table({"x": cells}).factor("x").levels == levels


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([1, 2, "trace", 4], "`trace` in row 3"),
        (["1", "2", "3", "-", "-", "-", "-"], "`-` in row 4"),
        (["$5", "$6"], r"`\$5` in row 1"),
        (["1.725", "1.600", "1,8"], "mixes points .* with commas"),
        (["1,234", "5"], "ambiguous.*`1,234` in row 1"),
        (["01/02/2024", "03/04/2024"], "day or the month first"),
        (["13/01/2024", "01/13/2024"], "not a date like the others"),
        (["2024-01-01", "2024-01-02", "soon"], "`soon` in row 3"),
        (["male", "female", "Male"], "`Male` in row 3 and `male` in row 1"),
        (["New York", "New  York"], "differ only in case or spaces"),
        (["a", "b"], "used as a number.*`a` in row 1"),
        ([[1, 2], [3, -np.inf]], "`-inf` in row 2"),
        ([[1, 2], [3]], "different lengths"),
        ([1j], "complex"),
        ({"a": 1}, "dict"),
    ],
)
def test_a_faulty_column_is_refused_only_when_used(cells, message):
    table = as_table({"x": cells, "y": [1]})
    assert table.numbers("y") == [1]
    with pytest.raises(DataError, match=message):
        table.numbers("x")


def test_numbers_of_a_categorical_are_its_values_not_its_codes():
    assert_array_equal(as_table({"x": pd.Categorical([10, 5, None])}).numbers("x"), [10, 5, NAN])


def test_infinity_can_be_allowed():
    assert as_table({"x": [np.inf]}).numbers("x", allow_infinite=True) == [np.inf]


@pytest.mark.parametrize(
    "source",
    [
        pd.Series([1, 2], name="x"),
        pl.Series("x", [1, 2]),
        pl.DataFrame({"x": [1, 2]}),
        pl.LazyFrame({"x": [1, 2]}),
        pa.table({"x": [1, 2]}),
        np.array([(1,), (2,)], dtype=[("x", int)]),
        Table.from_columns([Column("x", np.array([1, 2]))]),
    ],
)
def test_sources(source):
    assert_array_equal(as_table(source).numbers("x"), [1, 2])


@pytest.mark.parametrize("source", [np.ones(3), [1, 2], pd.Series([1])])
def test_data_without_names_is_refused(source):
    with pytest.raises(DataError, match="name"):
        as_table(source)


def test_names():
    table = as_table(pd.DataFrame([[1, 2, 3, 4]], columns=[0, "a", "a", "height"]))
    assert table.names == ("0", "a", "height")
    assert table.select(["0"]).names == ("0",)
    assert as_table(None).names == ()
    with pytest.raises(DataError, match="several columns named `a`"):
        table["a"]
    with pytest.raises(DataError, match="did you mean `height`"):
        table["hieght"]


def test_floats_are_shared_and_cannot_be_changed_through_the_table():
    matrix, frame = np.ones((4, 3)), pd.DataFrame({"x": [1.0, 2.0]})
    assert np.shares_memory(as_table(frame)["x"].values, frame["x"].to_numpy())
    values = column(matrix).values
    assert np.shares_memory(values, matrix)
    assert matrix.flags.writeable and not values.flags.writeable


def test_take_remembers_rows_and_forgets_levels():
    frame = pd.DataFrame({"g": list("abcd"), "x": [0, 1, 2, np.inf]}, index=list("pqrs"))
    table = as_table(frame).take(np.array([1, 2, 3]), 4).take(np.array([0, 2]), 3)
    table = pickle.loads(pickle.dumps(table))
    assert table["g"].levels == ("b", "d")
    assert_array_equal(table["g"].values, [0, 1])
    assert list(table.index) == ["q", "s"]
    assert table.place(0) == "row 2 (index q)"
    with pytest.raises(DataError, match="row 4"):
        table.numbers("x")


def test_take_leaves_other_lengths_alone():
    table = as_table({"x": [1, 2, 3], "z": [4, 5], "n": 6, "s": "abc"}).take(np.array([2]), 3)
    assert [table[name].values.tolist() for name in table.names] == [[3], [4, 5], 6, 0]
    assert (table.place(0, "x"), table.place(0, "z")) == ("row 3", "row 1")


def test_some_rows_travel_without_the_others():
    table = as_table({"y": np.arange(100_000.0)}).take(np.array([7, 9]), 100_000)
    table.factor("y")
    sent = pickle.dumps(table)
    received = pickle.loads(sent)
    assert len(sent) < 2000
    assert (received["y"].kind, received.numbers("y").tolist()) == ("number", [7, 9])
    assert received.place(1, "y") == "row 10"
