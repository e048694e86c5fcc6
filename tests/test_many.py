import multiprocessing
import pickle
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import bayesfit as bf
from bayesfit.many import fit_many

COUNTS = "rate ~ Gamma(alpha=3, beta=1)\ny ~ Poisson(rate)"


@pytest.fixture(scope="module")
def sales():
    generator = np.random.default_rng(0)
    store = np.tile([30, 4, 12], 20)
    x = generator.normal(size=60)
    return pd.DataFrame({"store": store, "x": x, "y": generator.poisson(store * np.exp(x / 4))})


@pytest.fixture(scope="module")
def alone(sales):
    return fit_many(COUNTS, sales, by="store", seed=1)


def test_each_group_matches_conjugate_algebra(sales, alone):
    totals = sales.groupby("store").y.sum().to_numpy()
    assert alone.store.tolist() == [4, 12, 30]
    assert alone.mle.tolist() == approx(totals / 20)
    assert alone["map"].tolist() == approx((totals + 2) / 21)
    assert (abs(alone.posterior_mean - (totals + 3) / 21) < 0.15 * np.sqrt(totals + 3) / 21).all()
    assert alone.rows.tolist() == [20, 20, 20]
    assert set(alone.error) == {""}


def test_columns_are_those_of_compare(sales, alone):
    compared = bf.fit(COUNTS, sales, methods="mle").compare()
    assert list(alone) == ["store", "parameter", *compared, "rows", "findings", "error"]


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ ."])
def test_a_formula_by_two_columns_is_least_squares(sales, formula):
    data = sales.assign(half=np.repeat(["late", "early"], 30))
    table = fit_many(formula, data, by=["half", "store"], methods="mle")
    slopes = table[table.parameter == "x"].set_index(["half", "store"]).mle
    expected = {key: np.polyfit(g.x, g.y, 1)[0] for key, g in data.groupby(["half", "store"])}
    assert slopes.to_dict() == approx(expected)
    assert set(table.parameter) == {"Intercept", "x", "sigma"}


def test_a_file_with_weights(tmp_path):
    (tmp_path / "d.csv").write_text("g,y,n\n10,1,3\n10,5,1\n9,2,1\n9,6,1\n")
    table = fit_many(COUNTS, tmp_path / "d.csv", by="g", weights="n", methods="mle")
    assert table.set_index("g").mle.to_dict() == approx({9: 4, 10: 2})


def test_constants_are_shared_by_the_groups():
    data = {"g": ["a", "b", "a", "b"], "y": [2, 8, 4, 12], "hours": 2}
    table = fit_many("rate ~ HalfFlat()\ny ~ Poisson(rate * hours)", data, by="g", methods="mle")
    assert table.mle.tolist() == approx([1.5, 5])


def test_a_failing_group_is_a_row_that_names_the_users_row():
    data = pd.DataFrame({"g": list("aabbcc"), "y": [1, 3, 2, -1, 5, None]})
    table = fit_many(COUNTS, data, by="g", methods="mle").set_index("g")
    assert "row 4" in table.error["b"]
    assert table.loc["b", ["parameter", "mle"]].isna().all()
    assert table.mle[["a", "c"]].tolist() == approx([2, 5])
    assert table.findings["c"].startswith("rows_dropped: 1 of 2")


def test_groups_that_all_fail_for_their_own_reasons_are_rows(alone):
    table = fit_many(COUNTS, {"store": [1, 2], "y": [-1, 0.5]}, by="store")
    assert list(table) == list(alone)
    assert ["row 1" in table.error[0], "row 2" in table.error[1]] == [True, True]


def test_rows_without_a_label_are_reported():
    data = {"g": [1, None, 1, None, 2], "y": [1, 50, 3, 60, 7]}
    table = fit_many(COUNTS, data, by="g", methods="mle")
    assert table.rows.tolist() == [2, 1, 2]
    assert table.mle[:2].tolist() == approx([2, 7])
    assert table.g.isna().tolist() == [False, False, True]
    assert "2 of 5 rows have no value in `g`" in table.error[2]


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        ("y ~ xx", {}, "did you mean `x`"),
        (COUNTS, {"by": "stor"}, "did you mean `store`"),
        (COUNTS, {"by": []}, "name of a column"),
        (COUNTS, {"by": "rows"}, "rename yours"),
        (COUNTS, {"methods": "mlee"}, "did you mean `mle`"),
        (COUNTS, {"level": 95}, "level"),
        (COUNTS, {"start": {"rat": 1}}, "`rat`"),
        (COUNTS, {"weights": "nothing"}, "`nothing`"),
        (COUNTS, {"sede": 1}, "did you mean `seed`"),
        (COUNTS, {"seed": -1}, "seed must be"),
        (COUNTS, {"executor": 4}, "concurrent.futures"),
    ],
)
def test_a_shared_fault_is_raised(sales, spec, options, message):
    with pytest.raises(bf.BayesfitError, match=message):
        fit_many(spec, sales, **{"by": "store"} | options)


@pytest.mark.parametrize("labels", [["a", "b"], "a", [None] * 3])
def test_labels_that_do_not_split_the_rows_are_refused(labels):
    with pytest.raises(bf.DataError, match="by: "):
        fit_many(COUNTS, {"g": labels, "y": [1, 2, 3]}, by="g")


def test_a_group_does_not_depend_on_the_others_or_their_order(sales, alone):
    fewer = sales[sales.store != 4].sort_values("store", ascending=False, kind="stable")
    table = fit_many(COUNTS, fewer, by="store", seed=1)
    pd.testing.assert_frame_equal(table, alone[1:].reset_index(drop=True), check_exact=True)


def test_equal_groups_get_their_own_draws_and_the_seed_is_recorded():
    data = {"g": ["a", "b"], "y": [4, 4]}
    table = fit_many(COUNTS, data, by="g", methods="posterior")
    assert table.posterior_mean[0] != table.posterior_mean[1]
    again = fit_many(COUNTS, data, by="g", methods="posterior", seed=table.attrs["seed"])
    assert again.equals(table)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ThreadPoolExecutor(3),
        lambda: ProcessPoolExecutor(1, multiprocessing.get_context("spawn")),
    ],
    ids=["threads", "spawn"],
)
def test_executors_give_the_same_table(sales, alone, make):
    with make() as executor:
        table = fit_many(COUNTS, sales, by="store", seed=1, executor=executor)
    pd.testing.assert_frame_equal(table, alone, check_exact=True)


def test_dask_gives_the_same_table(sales, alone):
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    # Without this, the scheduler still serves its health pages on every interface.
    private = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, scheduler_kwargs=private, **local) as ours,
        Client(ours) as client,
    ):
        table = fit_many(COUNTS, sales, by="store", seed=1, executor=client.get_executor())
    pd.testing.assert_frame_equal(table, alone, check_exact=True)


class Interrupted(Executor):
    """Runs nothing. Its first task ends as if Ctrl-C had been pressed."""

    def __init__(self):
        self.sent, self.futures = [], []

    def submit(self, work):
        self.sent.append(pickle.dumps(work))
        self.futures.append(Future())
        if len(self.futures) == 1:
            self.futures[0].set_exception(KeyboardInterrupt())
        return self.futures[-1]


def test_workers_get_chunks_of_the_used_columns_and_ctrl_c_cancels_them():
    data = pd.DataFrame({"g": np.arange(256), "y": 1, "comment": "confidential"})
    executor = Interrupted()
    with pytest.raises(KeyboardInterrupt):
        fit_many(COUNTS, data, by="g", executor=executor)
    assert 1 < len(executor.sent) < 256
    assert not any(b"confidential" in message for message in executor.sent)
    assert all(future.cancelled() for future in executor.futures[1:])


def test_progress_counts_the_groups(sales, monkeypatch):
    seen = []
    monkeypatch.setattr("bayesfit.many.Progress.update", lambda _, *step: seen.append(step[1:]))
    fit_many(COUNTS, sales, by="store", methods="mle", progress=True)
    assert seen == [(1, 3), (2, 3), (3, 3)]
