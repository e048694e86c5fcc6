"""The command line, run as a user runs it."""

import io
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesfit as bf
from bayesfit.cli import main

MODELS = Path(__file__).parents[2] / "models"
GALTON = pd.read_csv(MODELS / "galton.csv")
COIN = str(MODELS / "coin.toml")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copy(MODELS / "galton.csv", tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(capsys):
    def succeeding(*arguments):
        assert main([str(argument) for argument in arguments]) == 0
        return capsys.readouterr().out

    return succeeding


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "height.nc"
    assert main(["fit", str(MODELS / "height.toml"), "--seed", "1", "--save", str(path)]) == 0
    return path


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_fit_prints_what_the_library_prints(run):
    assert run("fit", COIN, "--seed", 3) == f"{bf.fit(COIN, seed=3)}\n"


def test_options_reach_the_fit(run):
    pd.DataFrame({"y": [2, 4, 6], "w": [1, 1, 2]}).to_csv("counts.csv", index=False)
    options = "--family poisson --link log --weights w --methods mle,map --level 0.8 --json"
    prior, start = "Intercept=Normal(mu=1, sigma=1e-5)", "Intercept=-1"
    found = strict(
        run("fit", "y ~ 1", "counts.csv", *options.split(), "--prior", prior, "--start", start)
    )
    assert found["mle"]["table"]["Intercept"]["estimate"] == pytest.approx(np.log(18 / 4))
    assert found["map"]["table"]["Intercept"]["estimate"] == pytest.approx(1)
    assert found["level"] == 0.8
    assert "posterior" not in found


def test_by_gives_one_csv_table(run):
    text = run("fit", "height ~ 1", "--by", "sex", "galton.csv", "--methods", "mle")
    table = pd.read_csv(io.StringIO(text))
    means = table[table["parameter"] == "Intercept"].set_index("sex")["mle"]
    assert means.to_dict() == pytest.approx(GALTON.groupby("sex")["height"].mean().to_dict())


def test_plots_are_written_in_the_format_of_their_names(run, saved):
    run("fit", COIN, "--plot", "coin.png")
    run("plot", saved, "trace", "mu", "-o", "trace.svg")
    assert Path("coin.png").read_bytes().startswith(b"\x89PNG")
    assert "mu[F]" in Path("trace.svg").read_text()
    assert "sigma[F]" not in Path("trace.svg").read_text()


def test_a_saved_fit_shows_and_reports(run, saved):
    assert "64.11 ± 0.11" in run("show", saved)
    assert strict(run("show", saved, "--json"))["seed"] == 1
    run("report", MODELS / "rain.toml", "-o", "rain.html")
    assert "0.308" in Path("rain.html").read_text()


def test_predict_and_classify_write_csv(run, saved):
    Path("new.csv").write_text("sex,height\nM,66\nF,66\n")
    groups = GALTON.groupby("sex")["height"]
    run("predict", saved, "new.csv", "-o", "out.csv")
    assert pd.read_csv("out.csv")["mean"].to_list() == pytest.approx(
        groups.mean()[["M", "F"]].to_list()
    )
    densities = stats.norm.pdf(66, groups.mean(), groups.std(ddof=0))
    table = pd.read_csv(io.StringIO(run("classify", saved, "new.csv", "sex", "--equal-shares")))
    assert table["F"][0] == pytest.approx(densities[0] / densities.sum(), rel=1e-5)


def test_predictions_from_a_doubtful_answer_come_with_a_warning(run, capsys):
    Path("apart.csv").write_text("x,y\n1,0\n2,0\n3,1\n4,1\n")
    run("fit", "y ~ x", "apart.csv", "--family", "bernoulli", "--methods", "mle", "--save", "a.nc")
    assert main(["predict", "a.nc", "apart.csv"]) == 0
    assert "bayesfit: warning: infinite" in capsys.readouterr().err


def test_sensitivity_and_compare_print_tables(run, saved):
    assert "sigma[M]" in run("sensitivity", saved)
    assert len(strict(run("sensitivity", saved, "--json"))) == 4
    run("fit", "height ~ 1", "galton.csv", "--save", "flat.nc", "--seed", 1)
    assert "flat.nc" in run("compare", saved, "flat.nc")
    aic = 4 - 2 * stats.norm.logpdf(y := GALTON["height"], y.mean(), y.std(ddof=0)).sum()
    rows = strict(run("compare", saved, "flat.nc", "--json"))
    assert max(row["aic"] for row in rows) == pytest.approx(aic)


def test_simulate_uses_the_given_values(run):
    spec = "mu ~ Normal(0, 1)\ny ~ Normal(mu, 0.001)"
    text = run("simulate", spec, "--value", "mu=-7", "--rows", 5, "--seed", 1)
    assert pd.read_csv(io.StringIO(text))["y"].to_list() == pytest.approx([-7] * 5, abs=0.01)


def test_explain_names_the_loss(run):
    assert "squared error" in run("explain", MODELS / "linear_regression.toml")


def test_an_example_is_copied_with_its_data_and_nothing_is_overwritten(run, capsys):
    listed = run("examples")
    assert all(path.stem in listed for path in MODELS.glob("*.toml"))
    run("examples", "height", "out")
    run("examples", "family_heights", "out")
    assert sorted(os.listdir("out")) == ["family_heights.toml", "galton.csv", "height.toml"]
    Path("out/galton.csv").write_text("mine")
    assert main(["examples", "galton_families", "out"]) == 2
    assert "already exists" in capsys.readouterr().err
    assert Path("out/galton.csv").read_text() == "mine"
    assert not Path("out/galton_families.toml").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit"], "SPEC"),
        (["fit", COIN, "--sed", "1"], "--sed"),
        (["fit", "hieght ~ father", "galton.csv"], "`height`"),
        (["fit", "height ~ father", "\x1b[2Jnone.csv"], r"\x1b[2Jnone.csv"),
        (["fit", COIN, "--prior", "Beta(alpha=1, beta=1)"], "NAME=VALUE"),
        (["fit", COIN, "--start", "p=half"], "not a number"),
        (["fit", COIN, "--by", "g", "--save", "a.nc"], "--by"),
        (["fit", "no model", "--plot", "coin.txt"], ".png"),
        (["fit", "no model", "--report", "nowhere/fit.html"], "cannot write"),
        (["fit", "height ~ 1", "galton.csv", "--save", "./galton.csv"], "is an input"),
        (["fit", COIN, "--save", "a", "--report", "a"], "two outputs"),
        (["show", "galton.csv"], "galton.csv"),
        (["examples", "coins"], "`coin`"),
    ],
)
def test_bad_input_gives_one_message_and_status_2(arguments, message, capsys):
    assert main(arguments) == 2
    out, err = capsys.readouterr()
    assert not out
    assert err.startswith("bayesfit: ")
    assert message in err


def test_the_data_that_a_spec_file_brings_is_not_overwritten(capsys):
    shutil.copy(MODELS / "height.toml", ".")
    assert main(["fit", "height.toml", "--report", "galton.csv"]) == 2
    assert "is an input" in capsys.readouterr().err


def test_an_interrupt_gives_status_130(monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(bf.Model, "fit", interrupted)
    assert main(["fit", COIN]) == 130


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "bayesfit", "examples"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert done.stderr == b""


@pytest.mark.parametrize("argument", ["--help", "--version", "examples"])
def test_the_quick_commands_import_nothing_heavy(argument):
    command = [sys.executable, "-X", "importtime", "-m", "bayesfit", argument]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "bayesfit" in done.stdout
    assert "numpy" not in done.stderr


def test_the_history_is_printed_on_request_and_is_saved(tmp_path, capsys):
    spec, saved = str(MODELS / "height.toml"), str(tmp_path / "fit.nc")
    assert main(["fit", spec, "--seed", "1", "--history", "--save", saved]) == 0
    printed = capsys.readouterr().out
    assert "pm.find_MAP" in printed
    assert "not used  exact" in printed
    assert main(["show", saved, "--history"]) == 0
    assert capsys.readouterr().out == printed
