"""Comparing models, against statsmodels and exact leave-one-out."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from scipy import stats

import bayesfit as bf
from bayesfit.analysis import lines

_random = np.random.default_rng(2)
DATA = pd.DataFrame({"x": _random.normal(size=40), "z": _random.normal(size=40)})
DATA["y"] = 1 + _random.poisson(np.exp(1 + 0.3 * DATA.x))
MEAN = "mu ~ Normal(0, 3)\ny ~ Normal(mu, 2)"


def mle(spec, data=DATA, **options):
    return bf.fit(spec, data, methods="mle", **options)


def test_criteria_and_the_test_match_statsmodels():
    formulas = {"large": "y ~ x + z", "small": "y ~ 1"}
    table = bf.compare({k: mle(f, family="poisson") for k, f in formulas.items()}, test=True)
    large, small = (smf.poisson(f, DATA).fit(disp=0) for f in formulas.values())
    assert table.aic.tolist() == approx([large.aic, small.aic])
    assert table.bic.tolist() == approx([large.bic, small.bic])
    assert table.loc["large", ["lr_statistic", "lr_df"]].tolist() == approx([large.llr, 2])
    assert table.p_value["large"] == approx(large.llr_pvalue, rel=1e-4)
    assert table.elpd_loo.isna().all()


def exact_loo(y, sigma):
    variance = 1 / (1 / 9 + (len(y) - 1) / sigma**2)
    means = variance * (y.sum() - y) / sigma**2
    return stats.norm.logpdf(y, means, np.sqrt(variance + sigma**2))


def test_loo_of_many_rows_matches_algebra():
    y = np.append(np.random.default_rng(5).normal(1, 2, 2500), 14)
    fits = {s: bf.fit(MEAN.replace("2)", f"{s})"), {"y": y}, seed=1) for s in "25"}
    table = bf.compare(fits)
    assert table.elpd_loo.tolist() == approx([exact_loo(y, s).sum() for s in (2, 5)], abs=0.2)
    assert table.p_loo["2"] == approx(y.var() / 4, abs=0.1)


def test_loo_matches_algebra_with_weights_as_repeats(monkeypatch):
    monkeypatch.setattr(lines, "_CELLS_AT_A_TIME", 20_000)
    counted = DATA.groupby("y").size().reset_index(name="n")
    fits = {s: bf.fit(MEAN.replace("2)", f"{s})"), counted, weights="n", seed=1) for s in "25"}
    table = bf.compare(fits)
    narrow, wide = (exact_loo(DATA.y.to_numpy(), sigma) for sigma in (2, 5))
    assert table.elpd_loo.tolist() == approx([narrow.sum(), wide.sum()], abs=0.2)
    assert table.elpd_se["2"] == approx(np.sqrt(40 * narrow.var()), rel=0.03)
    assert table.elpd_diff.tolist() == approx([0, (wide - narrow).sum()], abs=0.3)
    assert table.diff_se["5"] == approx(np.sqrt(40 * (wide - narrow).var()), rel=0.03)
    assert table.warning.tolist() == ["", ""]


def test_an_outlier_raises_a_pareto_warning():
    fit = bf.fit("y ~ 1", {"y": [0.1, -0.2, 0.3, 0, 0.2, -0.1, 40]}, seed=1)
    assert "Pareto k is above" in bf.compare({"a": fit, "b": fit}).warning["a"]


@pytest.mark.parametrize(
    ("spec", "data", "options", "message"),
    [
        ("y ~ x", DATA[1:], {}, r"different rows \(40 and 39\)"),
        ("log(y) ~ x", DATA, {}, "different values"),
        ("y ~ x", DATA, {"family": "poisson"}, "discrete and the other continuous"),
        ("y ~ x", DATA.assign(n=2), {"weights": "n"}, "different weights"),
        ("censored(y, z > 0) ~ x", DATA, {}, "censor different rows"),
        ("y ~ z", DATA, {}, "needs nested models"),
    ],
)
def test_what_cannot_be_compared_is_refused(spec, data, options, message):
    with pytest.raises(bf.BayesfitError, match=message):
        bf.compare({"a": mle("y ~ x"), "b": mle(spec, data, **options)}, test=True)
