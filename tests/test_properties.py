"""What must not change an answer, and what any text must lead to."""

from contextlib import suppress

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import bayesfit as bf
from bayesfit.density.marginal import make_objective
from bayesfit.results.problem import Problem

RESPONSES = {
    "gaussian": lambda rng, eta: rng.normal(eta),
    "poisson": lambda rng, eta: rng.poisson(3 * np.exp(eta)),
    "bernoulli": lambda rng, eta: rng.logistic(eta) > 0,
    "gamma": lambda rng, eta: rng.gamma(3, np.exp(eta)),
}
seeds, families = st.integers(0, 10**6), st.sampled_from(list(RESPONSES))
quick = settings(max_examples=8)
LINES = [
    "a ~ Normal(0, 2)",
    "b ~ Normal(0, 1)",
    "s ~ HalfNormal(2)",
    "m = a + b*x",
    "y ~ Normal(m, s)",
]


def simulate(seed, family="gaussian", rows=90):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(size=rows), "g": rng.permutation(rows) % 3})
    data["g"] = data.g.map("level {}".format)
    return data.assign(y=RESPONSES[family](rng, 0.5 * data.x), w=rng.integers(0, 4, rows))


def points(spec, data, **options):
    table = bf.fit(spec, data, methods="mle,map", **options).compare()
    return table.dropna(axis=1, how="all").sort_index()


@quick
@given(seeds, families)
def test_a_flat_prior_map_is_the_mle(seed, family):
    priors = dict.fromkeys(["Intercept", "x", "g"], "Flat()")
    # An all but flat prior makes the MAP take its own search.
    table = points(
        "y ~ x + g",
        simulate(seed, family),
        family=family,
        priors=priors
        | {"x": "Normal(0, 1e9)"}
        | dict.fromkeys({"gaussian": ["sigma"], "gamma": ["alpha"]}.get(family, []), "HalfFlat()"),
    )
    assert table[["map", "map_se"]].to_numpy() == approx(table[["mle", "mle_se"]].to_numpy())


@quick
@given(seeds, families)
def test_row_order_changes_nothing(seed, family):
    data = simulate(seed, family)
    shuffled = points("y ~ x * g", data.sample(frac=1, random_state=seed), family=family)
    assert shuffled.to_numpy() == approx(
        points("y ~ x * g", data, family=family).to_numpy(), rel=1e-5
    )


@quick
@given(seeds, st.permutations(LINES))
def test_line_order_changes_nothing(seed, lines):
    data = simulate(seed)
    assert points("\n".join(lines), data).to_numpy() == approx(
        points("\n".join(LINES), data).to_numpy()
    )


@quick
@given(seeds, families, st.floats(-9, 9))
def test_units_rescale_their_coefficient_and_nothing_else(seed, family, exponent):
    data, unit = simulate(seed, family), 10.0**exponent
    rescaled = points("y ~ x + g", data.assign(x=data.x * unit), family=family)
    rescaled.loc["x"] *= unit
    assert rescaled.to_numpy() == approx(
        points("y ~ x + g", data, family=family).to_numpy(), rel=1e-5, abs=1e-6
    )


@quick
@given(seeds, families, st.sampled_from([90, 400]))
def test_weights_equal_repeated_rows(seed, family, rows):
    data = simulate(seed, family, rows)
    weighted = points("y ~ scale(x) + g", data, family=family, weights="w")
    repeated = points("y ~ scale(x) + g", data.loc[data.index.repeat(data.w)], family=family)
    assert weighted.iloc[:, [0, 1, 4, 5]].to_numpy() == approx(
        repeated.iloc[:, [0, 1, 4, 5]].to_numpy(), rel=1e-5
    )
    assert weighted.to_numpy() == approx(repeated.to_numpy(), abs=0.01)


names = st.text(
    st.characters(categories=["L", "N", "P", "S", "Zs"], exclude_characters="`"),
    min_size=1,
    max_size=6,
)


@settings(max_examples=15)
@given(
    seeds,
    families,
    names.filter(lambda name: name == name.strip() and name not in "ygw1" and name != "."),
)
def test_a_printed_spec_parses_back_to_itself(seed, family, name):
    data = simulate(seed, family).rename(columns={"x": name})
    fit = bf.fit(f"y ~ `{name}` * g", data, family=family, methods="map")
    again = bf.fit(str(fit.model), data, methods="map")
    assert bf.Model(str(fit.model)) == fit.model == again.model
    assert again.map.table.to_numpy() == approx(fit.map.table.to_numpy())


@settings(max_examples=300)
@given(st.text(max_size=40) | st.text("xy~=()[]{}+-*/|,:.`'\"\\#\n 01e", max_size=25))
def test_any_text_gives_a_model_or_a_clear_error(text):
    for attempt in (text, f"y ~ {text}", f"a ~ Flat()\ny ~ Normal({text})"):
        with suppress(bf.BayesfitError):
            model = bf.Model(attempt)
            assert bf.Model(str(model)) == model


leaves = st.sampled_from(
    ["a", "b", "b[0]", "u[g]", "u", "W", "x", "g", "y", "2", "0", "[1, 2]", "inf", "'level 1'", "c"]
)
forms = [
    "({} + {})",
    "({} * {})",
    "({} / {})",
    "({} @ {})",
    "({} ** {})",
    "({} == {})",
    "{}[{}]",
    "[{}, {}]",
    "columns({}, {})",
    "minimum({}, {})",
    "exp({})",
    "mean({})",
    "sum({})",
    "softmax({})",
    "-{}",
]
expressions = st.recursive(
    leaves, lambda inner: st.builds(str.format, st.sampled_from(forms), inner, inner), max_leaves=5
)
laws = st.sampled_from(
    [
        "Normal({}, 1)",
        "Normal(a, {})",
        "MvNormal({}, W)",
        "Censored(Normal(a, 1), upper={})",
        "Mixture({}, Normal(b, 1))",
    ]
)
DECLARED = {
    "a": "a ~ Normal(0, 1)",
    "b": "b[2] ~ Normal(0, 1)",
    "u": "t ~ HalfNormal(1)\nu[g] ~ Normal(0, t)",
    "W": "W[2, 2] ~ Covariance(HalfNormal(1))",
    "c": "c ~ Choice([0, 1])",
}


@settings(max_examples=120)
@given(laws, expressions)
def test_any_well_formed_spec_binds_or_gives_a_clear_error(law, expression):
    line = law.format(expression)
    words = "".join(c if c.isalnum() else " " for c in line).split()
    spec = "\n".join([*(DECLARED[name] for name in DECLARED if name in words), f"y ~ {line}"])
    with suppress(bf.BayesfitError):
        problem = Problem(bf.Model(spec).bind(simulate(1, rows=6)))
        with np.errstate(all="ignore"):
            objective = make_objective(problem.density, "posterior")
            point = np.full(objective.size, 0.3)
            assert objective.values(point[None])[0] == approx(objective.value(point))
            assert objective.gradient(point)[1].shape == point.shape
