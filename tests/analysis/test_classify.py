"""Bayes' rule on fitted class densities, against SciPy."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesfit as bf

MODELS = Path(__file__).parents[2] / "models"
GALTON = pd.read_csv(MODELS / "galton.csv")
NEW = pd.DataFrame({"height": [60, 66.5, 72], "father": [70, 65, 75]}, index=[7, 8, 9])


def by_bayes_rule(columns, shares, data=GALTON):
    joint = np.column_stack(
        [
            share
            * stats.norm(own[columns].mean(), own[columns].std(ddof=0)).pdf(NEW[columns]).prod(1)
            for share, (_, own) in zip(shares, data.groupby("sex"), strict=True)
        ]
    )
    return joint / joint.sum(axis=1, keepdims=True)


@pytest.fixture(scope="module")
def heights():
    return bf.fit(MODELS / "height.toml", seed=1)


@pytest.mark.parametrize(
    ("given", "shares"), [(None, [433, 465]), ("equal", [1, 1]), ({"M": 0.1, "F": 0.9}, [9, 1])]
)
def test_heights_follow_bayes_rule(heights, given, shares):
    found = heights.classify(NEW, "sex", shares=given)
    assert (list(found.columns), list(found.index)) == (["F", "M"], [7, 8, 9])
    assert_allclose(found, by_bayes_rule(["height"], shares), rtol=1e-5)


def test_the_posterior_agrees_with_this_many_rows(heights):
    found = heights.classify(NEW, "sex", method="posterior")
    assert_allclose(found, by_bayes_rule(["height"], [433, 465]), atol=0.01)


def test_several_lines_multiply_and_a_class_may_be_a_number():
    spec = """a ~ Flat()
b ~ Flat()
s[sex] ~ HalfFlat()
m[sex] ~ Flat()
t[sex] ~ HalfFlat()
height ~ Normal(a + b * sex, s[sex])
father ~ Normal(m[sex], t[sex])"""
    data = GALTON.assign(sex=(GALTON.sex == "M") * 1)
    found = bf.fit(spec, data, methods="mle").classify(NEW, "sex")
    assert_allclose(found, by_bayes_rule(["height", "father"], [433, 465], data), rtol=1e-5)


def test_a_gap_spoils_its_own_row_only(heights):
    found = heights.classify({"height": [None, 66, 1000]}, "sex")
    assert found.isna().any(axis=1).tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("new", "column", "shares", "message"),
    [
        (NEW, "sx", None, "did you mean `sex`"),
        (NEW, "sex", {"F": 1}, "for each of `F`, `M`"),
        (NEW, "sex", [-1, 2], "0 or more"),
        ({"weight": [3]}, "sex", None, "no column `height`"),
    ],
)
def test_bad_input_is_named(heights, new, column, shares, message):
    with pytest.raises(bf.BayesfitError, match=message):
        heights.classify(new, column, shares=shares)
