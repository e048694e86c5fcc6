"""Files as people save them give the clean file's table, or a message with the cause."""

import datetime as dt
from contextlib import suppress

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import bayesfit as bf
from bayesfit import DataError
from bayesfit.data.table import as_table

CLEAN = "x,y,g\n1.5,1200,a\n-2.25,30,b\n3,,a\n"
GERMAN = "x;y;g\n1,5;1.200;a\n-2,25;30;b\n3;;a\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="data.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return as_table(tmp_path / name)

    return read


def assert_clean(table):
    assert_array_equal(table.numbers("x"), [1.5, -2.25, 3])
    assert_array_equal(table.numbers("y"), [1200, 30, np.nan])
    assert_array_equal(table["g"].values, [0, 1, 0])
    assert table["g"].levels == ("a", "b")


SAVED = {
    "clean": CLEAN,
    "ditto marks": 'x,y,g,note\n1.5,1200,a,"hot, dry"\n-2.25,30,b,"\n3,,a,"\n',
    "ditto marks side by side": 'u,v,x,y,g\nk,l,1.5,1200,a\n",",-2.25,30,b\n",m,3,,a\n',
    "a stray quote": 'x,u,y,g\n1.5,"5 in,1200,a\n-2.25,6,30,b\n3,7",,a\n',
    "a cell of two lines": 'x,u,y,g\n1.5,"one,\ntwo, ""b"" ",1200,a\n-2.25,6,30,b\n3,7,,a\n',
    "spaced quotes": '"x", "y", "g", "u"\n1.5, 1200, "a", "k, l"\n-2.25, 30, "b", m\n3, , a, n',
    "write.table": '"x" "y" "g"\n"1" 1.5 1200 "a"\n"2" -2.25 30 "b"\n"3" 3 NA "a"\n',
    "row names and tabs": "x\ty\tg\n1\t1.5\t1200\ta\n2\t-2.25\t30\tb\n3\t3\tNA\ta\n",
    "row names and commas": '"x","y","g"\n"1",1.5,1200,"a"\n"2",-2.25,30,"b"\n"3",3,NA,"a"\n',
    "comments": "# one, two, three\n#\n# four, 5, six, seven\n" + CLEAN,
    "a comment above tabs": "# one, two, three\n" + CLEAN.replace(",", "\t"),
    "a header as a comment": "# made today\n# " + CLEAN,
    "no last line end": CLEAN.strip(),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "excel's hint": "sep=;\n" + GERMAN,
    "thousands": CLEAN.replace("1200", '"1,200"'),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "title": "Trial of 2024\n\n" + CLEAN,
    "padded title": "Trial, second run;;\n;;\n" + GERMAN,
    "export details": "Exported,2024-01-01\nRows,3\n\n" + CLEAN,
    "empty rows": CLEAN.replace("a\n", "a\n\n  \n,,\n"),
    "spaces": CLEAN.replace(",", " , "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator in rows": CLEAN.replace("a\n", "a,\n").replace("b\n", "b,\n"),
    "NA": CLEAN.replace(",,", ",#N/A,"),
    "unnamed index": ",x,y,g\n0,1.5,1200,a\n1,-2.25,30,b\n2,3,,a\n",
    "unnamed notes": "x,y,g,\n1.5,1200,a,ok\n-2.25,30,b,ok\n3,,a,lost\n",
    "line breaks in cells": 'x,y,g,"long\nname"\n1.5,1200,a,"p;\nq"\n-2.25,30,b,\n3,,a,\n',
}


@pytest.mark.parametrize("how", SAVED)
def test_a_file_gives_the_clean_table(read, how):
    assert_clean(read(SAVED[how]))


@pytest.mark.parametrize(
    ("encoding", "name", "levels"),
    [
        ("cp1252", "größe", ("Köln", "Zürich")),
        ("cp1251", "город", ("Киев", "Москва")),
        ("cp949", "성별", ("남", "여")),
        ("utf-8", "°C", ("é", "東京")),
    ],
)
def test_code_pages(read, encoding, name, levels):
    text = f"x,{name}\n1,{levels[0]}\n2,{levels[1]}\n"
    assert read(text.encode(encoding))[name].levels == levels


FEW_WORDS = {
    "cp949": ["남 여", "예 아니오", "상 하", "유 무", "합격 불합격"],
    "gbk": ["男 女", "是 否", "高 中 低"],
    "cp932": ["男 女", "はい いいえ", "あり なし"],
    "cp1251": ["м ж", "да нет"],
    "cp1252": ["niño niña", "Crème Lait", "Århus København", "não sim"],
    "cp1250": ["Łódź Kraków", "muž žena"],
}


def labelled_rows(labels):
    return "y,g\n" + "".join(f"{i * 7 % 11}.5,{labels[i % len(labels)]}\n" for i in range(300))


@pytest.mark.parametrize(
    ("encoding", "words"), [(page, words) for page in FEW_WORDS for words in FEW_WORDS[page]]
)
def test_a_few_labels_among_many_numbers(read, encoding, words):
    table = read(labelled_rows(words.split()).encode(encoding))
    assert table["g"].levels == tuple(sorted(words.split()))


def test_a_guessed_code_page_is_named_wherever_it_matters(read):
    def messages(formula, text, encoding):
        fit = bf.fit(formula, read(text.encode(encoding)), methods="mle")
        return [finding.message for finding in fit.findings if finding.code == "encoding"]

    labels, names = labelled_rows(["남", "여"]), "y,größe\n1,1\n3,2\n2,3\n5,4\n"
    assert "read as cp949" in messages("y ~ g", labels, "cp949")[0]
    assert "`größe`" in messages("y ~ .", names, "cp1252")[0]
    assert messages("y ~ 1", labels, "cp949") == messages("y ~ g", labels, "utf-8") == []
    assert messages("y ~ größe", names, "cp1252") == []
    with pytest.raises(bf.SpecError, match="does not say which encoding"):
        messages("y ~ große", names, "cp1252")


def test_a_named_encoding_is_no_guess(tmp_path):
    (path := tmp_path / "data.csv").write_bytes(labelled_rows(["m²", "m³"]).encode("cp1252"))
    fit = bf.fit("y ~ g", path, encoding="cp1252", methods="mle")
    assert (fit.findings, fit.mle.table.index[1]) == ((), "g[T.m³]")
    assert len(fit.predict(path, encoding="cp1252")) == 300
    (spec := tmp_path / "m.toml").write_text('model="y ~ g"\ndata="data.csv"\nencoding="cp1252"')
    assert bf.fit(spec, methods="mle").mle.table.equals(fit.mle.table)
    for encoding, words in (("utf-8", "line 2 of data.csv is not utf-8"), ("rot13", "unknown")):
        with pytest.raises(DataError, match=words):
            bf.fit("y ~ g", path, encoding=encoding)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("x\n1.5\n25\n", [1.5, 25]),
        ("x\n1,5\n25\n", [1.5, 25]),
        ("x\n1\n\n2\n\n", [1, np.nan, 2]),
        ("Title\nSource\n\nx\n1\n2\n", [1, 2]),
        ("x\n\nNA\n1\n", [np.nan, np.nan, 1]),
    ],
)
def test_one_column(read, text, values):
    assert_array_equal(read(text).numbers("x"), values)


def test_floats_survive_exactly(read):
    rng = np.random.default_rng(0)
    values = rng.normal(size=500) * 10.0 ** rng.integers(-300, 300, 500)
    text = "x\n" + "\n".join(map(repr, values.tolist()))
    assert_array_equal(read(text).numbers("x"), values)
    assert_array_equal(read(text.replace(".", ",")).numbers("x"), values)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "no rows of data"),
        ("1.5,2\n3,4\n", "names the columns"),
        ("x,y\n1,2\n3,4,5\n6,7\n", "line 3 .* 3 cells"),
        ("x,y\n1,2\n3\n6,7\n", "line 3 .* 1 cell "),
        ("x,y\n1,5,2\n2,5,3\n3,5,4\n", "line 2 .* 3 cells"),
        ('y,x\n1,a\n2,"b\n3,c\n', "line 3 .* quote"),
        ("Title\n\nx,y\n1,2\n \n\n2,3\nn.d.,4\n", r"`n.d.` in row 3 \(line 8 of data.csv\)"),
        ("x;y\n1.234;1\n2.345;2\n", "ambiguous.*thousands"),
        ('x,y\n"1,234",1\n"2,345",2\n', "ambiguous.*thousands"),
        ("x,y\nEU,1\nNA,2\n", "ambiguous.*`NA`"),
        ("g,x\na,1\nb,2\nTotal,3\n", "summary"),
        (bytes(range(256)), "cannot read"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(DataError, match=message):
        read(content)["x"]


@pytest.mark.parametrize("name", ["data.xlsx", "data.parquet"])
def test_a_file_that_is_not_what_its_name_says(read, name):
    with pytest.raises(DataError, match="cannot read"):
        read(CLEAN, name)


def test_what_is_not_a_file(tmp_path):
    for path, message in [
        (tmp_path / "absent.csv", "no data file"),
        (tmp_path, "cannot read"),
        ((tmp_path / "data.csv").as_uri(), "is a URL"),
    ]:
        with pytest.raises(DataError, match=message):
            as_table(path)


def test_parquet_keeps_types(tmp_path):
    size = pd.Categorical(["small", "large", "small"], ["small", "large"], ordered=True)
    frame = pd.DataFrame({"x": [1.5, -2.25, 3], "y": [1200, 30, None], "g": list("aba"), "s": size})
    frame.to_parquet(tmp_path / "data.parquet")
    table = as_table(tmp_path / "data.parquet")
    assert_clean(table)
    assert (table["s"].levels, table["s"].ordered) == (("small", "large"), True)


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["A cover sheet"])
    sheet = book.create_sheet("data")
    for row in [
        ["Trial"],
        [],
        [None, "x ", "y", "g", "day", "ok", 2024],
        [None, 1.5, 1200, "a", dt.date(1970, 1, 2), True, 1],
        [],
        [None, -2.25, "30", "b", dt.datetime(1970, 1, 3, 12), False, 2],
        [None, 3, "NA", "a ", None, None, "lost"],
    ]:
        sheet.append(row)
    book.save(tmp_path / "data.XLSX")
    table = as_table(tmp_path / "data.XLSX")
    assert_clean(table)
    assert_array_equal(table.numbers("day"), [1, 2.5, np.nan])
    assert_array_equal(table.numbers("ok"), [1, 0, np.nan])
    with pytest.raises(DataError, match=r"`lost` in row 3 \(sheet row 7"):
        table["2024"]


def test_workbook_with_merged_labels_and_numbers_typed_as_text(tmp_path):
    book = openpyxl.Workbook()
    for row in [["g", "x", "n"], ["a", "1,5", "1.200"], [None, "2,5", "15"], ["b", "3", "7"]]:
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.save(tmp_path / "data.xlsx")
    table = as_table(tmp_path / "data.xlsx")
    assert_array_equal(table["g"].values, [0, 0, 1])
    assert_array_equal(table.numbers("x"), [1.5, 2.5, 3])
    with pytest.raises(DataError, match="ambiguous"):
        table["n"]


PIECES = [*'xy,,;\t\n\n\r" 1-é', "2.5", "1,234", "NA", "true", "inf", "2024-01-31", "1/2/2024"]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_any_text_gives_columns_of_one_length_or_a_data_error(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(text.encode())
    with suppress(DataError):
        table = as_table(path)
        columns = [read(name) for name in table.names for read in (table.factor, table.__getitem__)]
        assert len({column.values.shape for column in columns}) <= 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("g,x,y\n,kg,cm\na,1,2\nb,3,4\n", "header of two rows: row 2 .*`kg`, `cm`"),
        ("id,score,score\ng,x,y\na,1,2\nb,3,4\n", "header of two rows"),
        ('x,g\n1,a\n2,"\n3,"\n', "line 3.*ditto mark"),
        ("x,g\n1,5,a\n2,5,b\n", "line 2 .*row names"),
    ],
)
def test_an_ambiguous_layout_is_refused_with_its_cause(read, text, words):
    with pytest.raises(DataError, match=words):
        read(text)["g"]


def test_a_parquet_files_index_is_no_predictor_unless_it_is_named(tmp_path):
    frame = pd.DataFrame({"x": [1, 2, 3, 4, 6], "y": [1, 3, 2, 5, 5]}, index=[9, 4, 7, 1, 3])
    for name in (None, "id"):
        frame.rename_axis(name).to_parquet(path := tmp_path / "data.parquet")
        assert list(bf.fit("y ~ .", path, methods="mle").mle.table.index[:-1]) == ["Intercept", "x"]
    assert "id" in bf.fit("y ~ id", path, methods="mle").mle.table.index


def test_the_sheet_with_the_models_columns_and_its_times_of_day(tmp_path):
    book = openpyxl.Workbook()
    for row in (["Trial report"], ["Year", 2024], ["Version", 2]):
        book.active.append(row)
    for title, slope in (("first", 24), ("second", 48)):
        sheet = book.create_sheet(title)
        sheet.append(["clock", "y"])
        for hour, noise in ((0, 1), (6, -1), (12, -1), (18, 1)):
            sheet.append([dt.time(hour), slope * hour / 24 + noise])
    book.save(path := tmp_path / "data.xlsx")

    def slope(**options):
        return bf.fit("y ~ clock", path, methods="mle", **options).mle.table.estimate["clock"]

    assert [slope(), slope(sheet="second"), slope(sheet=2)] == pytest.approx([24, 48, 48])
    with pytest.raises(
        bf.BayesfitError, match=r"the sheet `Sheet` has.*`first`, `second` with sheet="
    ):
        slope(sheet="Sheet")
    with pytest.raises(DataError, match="no sheet `third`"):
        slope(sheet="third")
