"""Formulas mean what they do in R, against design matrices written out by hand."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.interpolate import BSpline

import bayesfit as bf

_rng = np.random.default_rng(9)
D = pd.DataFrame({"x": _rng.uniform(0, 9, 60), "z": _rng.normal(size=60)})
D = D.assign(t=D.index % 2 == 0, k=D.index % 3, w=_rng.uniform(0.2, 5, 60))
D["y"] = 2 + D.x * D.t + D.z + _rng.normal(size=60) / np.sqrt(D.w)
ONE = np.ones(60)
SPLINES = BSpline.design_matrix(D.x, [D.x.min()] * 4 + [3, 6] + [D.x.max()] * 4, 3).toarray().T


def mle(formula, data=D, **options):
    return bf.fit(formula, data, methods="mle", **options).mle


@pytest.mark.parametrize(
    ("right", "columns"),
    [
        ("0 + t", [~D.t, D.t]),
        ("x:t", [ONE, D.x * ~D.t, D.x * D.t]),
        ("x * t", [ONE, D.x, D.t, D.x * D.t]),
        ("0 + I(z > 0)", [D.z <= 0, D.z > 0]),
        ("(0 + z)", [D.z]),
        ("x + (z - 1)", [D.x, D.z]),
        ("bs(x, knots=c(6, 3))", [ONE, *SPLINES[1:]]),
        ("factor(k)", [ONE, D.k == 1, D.k == 2]),
        ('relevel(as.factor(k), ref="2")', [ONE, D.k == 0, D.k == 1]),
        ("I(x^2) + poly(z, 2, raw=TRUE)", [ONE, D.x**2, D.z, D.z**2]),
    ],
)
def test_the_coefficients_are_those_of_rs_columns(right, columns):
    expected = np.linalg.lstsq(np.column_stack(columns) * 1.0, D.y)[0]
    assert mle(f"y ~ {right}").table.estimate.iloc[:-1].tolist() == approx(expected, abs=1e-6)


def test_a_boolean_keeps_its_plain_name_where_the_model_is_the_same():
    assert list(mle("y ~ x * t").table.index) == ["Intercept", "x", "t", "x:t", "sigma"]


def test_surv_takes_both_of_rs_codings():
    d = D.assign(status=1 + (D.k > 0))
    written = ["censored(w, k > 0)", "Surv(w, status)", "Surv(w, status == 2)"]
    first, *rest = (mle(f"{left} ~ z", d, family="exponential").loglik for left in written)
    assert rest == approx([first] * 2)


def test_precision_weights_match_weighted_least_squares():
    expected = sm.WLS(D.y, np.column_stack([ONE, D.z]), weights=D.w).fit()
    found = mle("y ~ z", precision="w")
    assert found.loglik == approx(expected.llf)
    assert found.table[["lower", "upper"]][:2].to_numpy() == approx(expected.conf_int().to_numpy())
    spec = "a ~ Flat()\nb ~ Flat()\ns ~ HalfFlat()\ny ~ Normal(a + b*z, s)"
    assert mle(spec, precision="w").loglik == approx(expected.llf)


def test_labels_are_a_yes_or_no_under_any_link():
    spec = "a ~ Normal(-1, 1)\nill ~ Bernoulli(exp(a))"
    found = mle(spec, {"ill": ["no", "yes", "no", "no"]})
    assert found.table.estimate["a"] == approx(np.log(1 / 4))


def test_a_declared_class_without_rows_is_a_finding():
    grades = np.array(["low", "high"])[D.index % 2]
    levels = ["low", "middle", "high"]
    for left, column in (
        (f"ordered(g, {levels})", grades),
        ("g", pd.Categorical(grades, levels, ordered=True)),
    ):
        (finding,) = bf.fit(
            f"{left} ~ z", D.assign(g=column), family="ordinal", methods="mle"
        ).findings
        assert finding.code == "class_dropped"
        assert "`middle`" in finding.message


@pytest.mark.parametrize(
    ("formula", "options", "said", "unsaid"),
    [
        ("y ~ x - offset(z)", {}, "offset(-z)", "?"),
        ("y ~ x", {"weights": "w"}, 'precision="w"', "?"),
        ("k ~ x", {"family": "poisson", "precision": "w"}, "weights=", "?"),
        ("k ~ x", {"family": "nbinom2"}, "negative_binomial", "`binomial`"),
        ("y ~ lag(x)", {}, "`lag`", "mean `log`"),
        ("y ~ x", {"precision": "1/w"}, "as a column", "mean `w`"),
        ("g ~ x", {"family": "ordinal"}, '"lowest", ...', '["a"'),
    ],
)
def test_a_hint_never_leads_to_another_model(formula, options, said, unsaid):
    with pytest.raises(bf.BayesfitError) as caught:
        mle(formula, D.assign(g=["a", "b", "c"] * 20), **options)
    assert said in str(caught.value)
    assert unsaid not in str(caught.value)
