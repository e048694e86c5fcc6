"""bayesfit as a guest in the user's process."""

import os
import subprocess
import sys
import threading
import warnings

import numpy as np
import pytensor
import pytest

import bayesfit as bf
from bayesfit.backend.building import building


def test_building_in_one_thread_leaves_the_warnings_of_another():
    inside, leave = threading.Event(), threading.Event()

    def build():
        with building():
            warnings.warn("of no use to the user", stacklevel=1)
            inside.set()
            leave.wait(10)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        (thread := threading.Thread(target=build)).start()
        inside.wait(10)
        warnings.warn("during", stacklevel=1)
        with warnings.catch_warnings():  # saves the filters, and puts them back too late
            leave.set()
            thread.join()
        warnings.warn("after", stacklevel=1)
    assert [str(warning.message) for warning in caught] == ["during", "after"]


def test_float32_in_pytensor_changes_nothing():
    y = np.array([1e6 + 0.01, 1e6 + 0.02, 1e6 + 0.06, 1e6 + 0.03])
    with pytensor.config.change_flags(floatX="float32"):
        fit = bf.fit("mu ~ Flat()\ns ~ HalfFlat()\ny ~ Logistic(mu, s)", {"y": y}, methods="mle")
        line = bf.fit("y ~ 1", {"y": y}, seed=1, ess=100)
        predicted = line.predict(interval="observation")
        assert pytensor.config.floatX == "float32"
    z = (y - fit.mle.table.estimate["mu"]) / fit.mle.table.estimate["s"]
    assert np.tanh(z / 2).sum() == pytest.approx(0, abs=1e-4)
    assert line.mle.table.estimate["sigma"] == pytest.approx(y.std(), rel=1e-5)
    assert predicted["mean"].to_numpy() == pytest.approx(y.mean(), abs=1e-6)


def test_redirected_output_is_utf8_in_any_locale(tmp_path):
    (tmp_path / "d.csv").write_text("y,g\n1,東京\n2,東京\n4,Aa\n6,Aa\n", encoding="utf-8")
    done = subprocess.run(
        [sys.executable, "-m", "bayesfit", "fit", "y ~ g", "d.csv", "--methods", "mle"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
        check=True,
    )
    assert "g[T.東京]" in done.stdout.decode("utf-8")
