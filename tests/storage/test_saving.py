"""Saved fits: the same after loading, safe to write, and refused clearly when they are not fits."""

import shutil
import subprocess
import sys
from pathlib import Path

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from pytest import approx

import bayesfit as bf
from bayesfit.storage import fit_file
from bayesfit.storage.migration import migrated

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "format_1.nc"
LONG = "아주 긴 이름 " * 30 + "끝"
_random = np.random.default_rng(4)
DATA = pd.DataFrame(
    {
        "mg/dl": _random.normal(size=48),
        LONG: ['say "hi"', "a/b", "서울"] * 16,
        "site's": np.repeat(10**17 + np.arange(8), 6),
        "n": [1, 2] * 24,
        "private": "a-secret-address",
    }
)
DATA["키"] = DATA["mg/dl"] + np.repeat(_random.normal(0, 2, 8), 6) + _random.normal(size=48)
DATA.loc[3, "mg/dl"] = np.nan


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    formula = f"키 ~ scale(`mg/dl`) + `{LONG}` + (1 | `site's`)"
    fit = bf.fit(formula, DATA, weights="n", priors={LONG: "Normal(0, 2)"}, seed=1, ess=100)
    path = tmp_path_factory.mktemp("saved") / "fit.nc"
    fit.save(path)
    return fit, path


def test_a_loaded_fit_gives_the_same_answers(saved):
    fit, path = saved
    loaded = bf.load(path)
    assert (str(loaded.model), loaded.findings) == (str(fit.model), fit.findings)
    assert_frame_equal(loaded.compare(effects=True), fit.compare(effects=True))
    new = DATA.assign(**{"site's": DATA["site's"] + 4})
    for method in fit.methods:
        options = {"interval": "observation", "draws": 2}
        assert_frame_equal(
            loaded.predict(new, method, **options), fit.predict(new, method, **options)
        )


def test_a_new_process_prints_the_same(saved):
    fit, path = saved
    code = "import sys, bayesfit; print(ascii(str(bayesfit.load(sys.argv[1]))))"
    printed = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert printed.stdout.strip() == ascii(str(fit)), printed.stderr


def test_arviz_opens_it_and_unused_columns_stay_out(saved):
    fit, path = saved
    with az.from_netcdf(path) as tree:
        assert {"posterior", "sample_stats", "observed_data"} <= set(tree.children)
        assert (tree.posterior["sigma"].values == fit.posterior.draws("sigma")).all()
    assert b"a-secret-address" not in path.read_bytes()
    assert b"private" not in path.read_bytes()


def test_a_later_change_of_default_priors_does_not_change_a_saved_fit(saved, tmp_path):
    fit, path = saved
    record, _ = fit_file.read(path)
    record["written_spec"] = record["written_spec"].replace("Normal(0, 2)", "Normal(0, 7)")
    fit_file.write(tmp_path / "older.nc", record, None)
    assert_frame_equal(bf.load(tmp_path / "older.nc").predict(DATA), fit.predict(DATA))


@pytest.mark.parametrize(
    ("spec", "data"),
    [
        ("p ~ Choice({0.5: 0.8, 0.6: 0.2})\nflip ~ Bernoulli(p)", {"flip": [1, 1, 1, 0]}),
        ("p ~ Beta(2, 2)\nheads ~ Binomial(n, p)", {"heads": 4, "n": 4}),
        ("m ~ Normal(0, 1)\ns ~ Gamma(3, 1)\ny ~ Normal(m, s)", {"y": [1.0]}),
    ],
)
def test_unusual_answers_survive(spec, data, tmp_path):
    fit = bf.fit(spec, data, seed=1, ess=100)
    fit.save(tmp_path / "fit.nc")
    assert str(bf.load(tmp_path / "fit.nc")) == str(fit)


def test_format_1_still_opens():
    # y ~ x + g on x = 0 1 2 0 1 2, g = a a a b b b, y = 1 2 4 3 5 6, with all three answers.
    fit = bf.load(VERSION_1)
    assert fit.mle.table.estimate[:3].tolist() == approx([5 / 6, 1.5, 7 / 3])
    assert fit.predict({"x": [3], "g": ["b"]})["mean"].item() == approx(5 / 6 + 4.5 + 7 / 3)
    assert fit.predict({"x": [1], "g": ["a"]}, "posterior")["mean"].item() == approx(7 / 3, abs=0.3)


def test_a_failure_leaves_the_earlier_file_whole(tmp_path, monkeypatch):
    def fill_the_disk(draft, content):
        draft.write_text("half")
        raise OSError(28, "No space left on device")

    fit, path = bf.load(VERSION_1), shutil.copy(VERSION_1, tmp_path / "fit.nc")
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(bf.BayesfitError, match="No space left"):
        fit.save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == VERSION_1.read_bytes()


def truncate(path):
    path.write_bytes(path.read_bytes()[:5000])


def flip_a_letter(path):
    path.write_bytes(path.read_bytes().replace(b'"level": 0.95', b'"level": 0.85'))


def make_newer(path):
    with h5py.File(path, "r+") as file:
        file.attrs["bayesfit_format"] = 99


def change_a_level(path):
    record = migrated(*fit_file.read(path))
    next(c for c in record["columns"] if c["name"] == "g")["levels"] = ["b", "a"]
    fit_file.write(path, record, None)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (truncate, "truncated or damaged"),
        (flip_a_letter, "truncated or damaged"),
        (make_newer, "format version 99, from a newer bayesfit"),
        (change_a_level, "does not hold the fit"),
        (lambda path: path.write_text("x,y\n1,2\n"), "not a saved bayesfit fit"),
        (lambda path: h5py.File(path, "w").close(), "not a saved bayesfit fit"),
        (Path.unlink, "No such file"),
    ],
)
def test_a_bad_file_gets_a_clear_error(tmp_path, spoil, message):
    spoil(path := shutil.copy(VERSION_1, tmp_path / "fit.nc"))
    with pytest.raises(bf.DataError, match=message):
        bf.load(path)


def test_a_formula_in_format_1_keeps_the_meaning_that_it_had(tmp_path):
    """It has `(0 + z)`, a boolean in an interaction, unsorted knots, a subtracted offset and
    fractional weights. The means are those that 0.2.0 predicted.
    """
    old = bf.load(VERSION_1.with_name("format_1_formula.nc"))
    old.save(tmp_path / "again.nc")
    for fit in (old, bf.load(tmp_path / "again.nc")):
        assert fit.predict()["mean"][:3].tolist() == approx([0.3207066, 0.6065866, 0.2352135])


def test_a_spec_in_format_1_keeps_its_signed_scale_and_its_rows():
    old = bf.load(VERSION_1.with_name("format_1_spec.nc"))
    assert old.map.table.estimate[["tau", "e[0]"]].tolist() == approx([-0.9148757, 0.1548148])
