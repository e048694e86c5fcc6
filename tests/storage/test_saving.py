"""Saved fits: the same after loading, safe to write, and refused clearly when they are not fits."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import arviz as az
import h5py
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from pandas.testing import assert_frame_equal
from pytest import approx

import bayesfit as bf
from bayesfit.model import graph, pymc_model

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
    shutil.copy(path, older := tmp_path / "older.nc")

    def change(record):
        model = record["model"]
        model["written_spec"] = model["written_spec"].replace("Normal(0, 2)", "Normal(0, 7)")

    rewrite(older, change)
    assert_frame_equal(bf.load(older).predict(DATA), fit.predict(DATA))


def rewrite(path, change):
    with h5py.File(path, "r+") as file:
        record = json.loads(file["bayesfit/record"][()].tobytes())
        change(record)
        del file["bayesfit/record"]
        file["bayesfit/record"] = np.frombuffer(json.dumps(record).encode(), np.uint8)


def test_the_draws_are_held_once(tmp_path):
    random = np.random.default_rng(1)
    g = np.repeat(np.arange(150), 2)
    data = {"g": g, "y": random.normal(size=150)[g] + random.normal(size=300)}
    fit = bf.fit("y ~ (1 | g)", data, seed=1)
    fit.save(path := tmp_path / "fit.nc")
    assert path.stat().st_size < 1.1 * 8 * fit.posterior.size * len(fit.posterior.table)


def test_powers_of_timestamps_keep_their_digits(tmp_path):
    random = np.random.default_rng(1)
    t = 1.7e9 + np.linspace(0, 3600, 40)
    data = {"t": t, "y": np.sin((t - t[0]) / 900) + random.normal(0, 0.1, 40)}
    fit = bf.fit("y ~ t + I(t**2) + I(t**3)", data, seed=1, ess=100)
    fit.save(path := tmp_path / "fit.nc")
    assert_frame_equal(bf.load(path).predict(data, "posterior"), fit.predict(data, "posterior"))


NEW = {"x": [1.5, 1.5], "g": ["b", "new"]}


@pytest.mark.parametrize("version", [2, 3])
def test_a_change_of_coordinates_locks_nobody_out(version, tmp_path, monkeypatch):
    """The means are those that 0.3.0 predicted."""
    path = VERSION_1.with_name("format_2.nc")
    expected = {method: bf.load(path).predict(NEW, method) for method in ("mle", "posterior")}
    assert expected["mle"]["mean"].tolist() == approx([-3.73212933, 1.13666667])
    assert expected["posterior"]["mean"].tolist() == approx([-3.76841096, 0.89585192])
    if version == 3:
        bf.load(path).save(path := tmp_path / "fit.nc")

    class Stretched(pymc_model.Interval):
        def backward(self, value, *inputs):
            return super().backward(2 * value, *inputs)

        def forward(self, value, *inputs):
            return super().forward(value, *inputs) / 2

    monkeypatch.setattr(pymc_model, "Interval", Stretched)
    monkeypatch.setattr(graph, "_CACHE", {})
    fit = bf.load(path)
    assert fit.mle.estimate.mode is None
    for method, table in expected.items():
        assert_frame_equal(fit.predict(NEW, method), table, rtol=1e-4)


def test_the_results_open_where_the_model_no_longer_binds(saved, tmp_path):
    fit, path = saved
    shutil.copy(path, other := tmp_path / "other.nc")
    rewrite(other, lambda record: record["model"].update(written_spec="y ~ Gone(1)"))
    with pytest.warns(UserWarning, match="only the saved tables and draws"):
        loaded = bf.load(other)
    assert str(loaded) == str(fit)
    assert_frame_equal(loaded.compare(effects=True), fit.compare(effects=True))
    with pytest.raises(bf.NotComputedError, match="fit again"):
        loaded.predict(DATA)


def pymc_model_of(scale=1.0, y=(0.3, 1.9, -1.0, 2.5, 0.1, 4.0)):
    with pm.Model(coords={"site": list("abcdef")}) as model:
        u = pm.Normal("u", pm.Normal("m", 0, scale), pm.HalfNormal("tau", 2), dims="site")
        pm.Normal("y", u, 0.5, observed=np.array(y))
    return model


def test_the_fit_of_a_pymc_model_opens_without_it_and_says_what_needs_it(tmp_path):
    fit = bf.fit(pymc_model_of(), seed=1, ess=100)
    fit.save(tmp_path / "first.nc")
    bf.load(tmp_path / "first.nc").save(path := tmp_path / "fit.nc")
    loaded = bf.load(path)
    assert (str(loaded), str(loaded.history)) == (str(fit), str(fit.history))
    assert_frame_equal(loaded.compare(effects=True), fit.compare(effects=True))
    assert loaded.posterior.idata["posterior"].equals(fit.posterior.idata["posterior"])
    assert len(loaded.plot().axes) == 2
    for ask in (loaded.mle.profile, loaded.to_pymc, loaded.to_arviz, loaded.sensitivity):
        with pytest.raises(bf.NotComputedError, match=r"load\(path, model="):
            ask()
    whole = bf.load(path, model=pymc_model_of())
    assert_frame_equal(whole.mle.profile(), fit.mle.profile())
    assert_frame_equal(whole.sensitivity(), fit.sensitivity())
    for other in (pymc_model_of(scale=2), pymc_model_of(y=range(6))):
        with pytest.raises(bf.DataError, match="give the model that was fitted"):
            bf.load(path, model=other)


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
    rewrite(
        path, lambda r: next(c for c in r["columns"] if c["name"] == "g").update(levels=["b", "a"])
    )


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


def test_format_3_of_a_formula_opens():
    """Of `y ~ x` for x = 0, 1, 2, 3 and y = 1, 3, 2, 6, whose least squares line is 0.9 + 1.4 x."""
    fit = bf.load(VERSION_1.with_name("format_3.nc"))
    assert fit.predict({"x": [5]})["mean"].tolist() == approx([7.9])
    assert fit.mle.profile("x").estimate["x"] == approx(1.4)
    assert fit.posterior.draws("x").mean() == approx(fit.posterior.table["mean"]["x"])
    assert "pm.find_MAP" in str(fit.history)


def test_format_3_of_a_pymc_model_opens():
    path = VERSION_1.with_name("format_3_pymc.nc")
    assert bf.load(path).map.table.estimate["mu"] == approx(12 / 5)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=[1.0, 3, 2, 6])
    upper = bf.load(path, model=model).mle.profile("mu", level=0.8).upper["mu"]
    assert upper == approx(3 + 1.2815516 / 2, rel=1e-4)
