"""The structured density against the PyMC model, for every family and kind of term."""

import numpy as np
import pytest
from every_model import MODELS, bound_to
from pytest import approx
from scipy import optimize, stats

import bayesfit as bf
from bayesfit.backend.interpreter import interpreted
from bayesfit.density.marginal import make_objective
from bayesfit.density.structured.density import StructuredDensity
from bayesfit.model.pymc_model import build_model, variable_name


def joint(density, x, z):
    """The log posterior density, and its gradient in `x` and `z`."""
    rest, c = density.prior.forward(x, 0, "posterior")
    if not density.effects:
        return make_objective(density, "posterior").gradient(x)
    value, cotangent, in_z = density.latent.joint_gradient(c, z)
    value += rest - len(z) * np.log(2 * np.pi) / 2
    return value, np.append(density.prior.gradient(x, 0, "posterior", cotangent), in_z)


@pytest.mark.parametrize(("text", "family"), MODELS)
def test_the_value_and_the_gradient_are_those_of_the_pymc_model(text, family):
    bound = bound_to(text, family)
    density, model = StructuredDensity(bound), build_model(bound)
    prior, generator = density.prior, np.random.default_rng(0)
    logp = interpreted(model.value_vars, [model.logp()])

    def expected(point):
        x, z = np.split(point, [density.size])
        values = {p.name: x[prior.slices[p.name]].reshape(p.point_shape) for p in prior.continuous}
        values |= {name: z[place] for name, place in density.effects.items()}
        values |= {p.name: v for p, v in zip(prior.discrete, prior.combinations[0], strict=True)}
        values = {variable_name(name): value for name, value in values.items()}
        return logp(*(values[variable.name] for variable in model.free_RVs))[0]

    point = np.append(prior.centre(), np.zeros(density.effect_count))
    point += 0.1 * generator.standard_normal(len(point))
    value, gradient = joint(density, *np.split(point, [density.size]))
    assert value == approx(expected(point), rel=1e-9)
    for move in 1e-6 * generator.standard_normal((2, len(point))):
        rise = (expected(point + move) - expected(point - move)) / 2
        assert gradient @ move == approx(rise, rel=1e-4, abs=1e-13 * abs(value))


@pytest.mark.parametrize("size", [6, 150])
def test_a_sparse_precision_gives_the_dense_marginal_likelihood(size):
    precision = 2.1 * np.eye(size) - np.eye(size, k=1) - np.eye(size, k=-1)
    generator = np.random.default_rng(1)
    site = np.append(np.arange(1, size), generator.integers(1, size, size))  # one has no rows
    y = 1 + np.sin(site / 3) + generator.normal(0, 0.3, len(site))
    spec = """
    m ~ Normal(0, 5)
    s ~ HalfNormal(2)
    sigma ~ HalfNormal(2)
    u ~ MvNormal(m, tau=Q / s**2)
    y ~ Normal(u[site], sigma)
    """
    data, between = (
        {"Q": precision, "site": site, "y": y},
        np.linalg.inv(precision)[np.ix_(site, site)],
    )
    (block,) = bf.Model(spec).bind(data).latent_blocks
    assert block.precision.nnz == 3 * size - 2

    def loglik(v):
        covariance = v[1] ** 2 * between + v[2] ** 2 * np.eye(len(y))
        return stats.multivariate_normal(np.full(len(y), v[0]), covariance).logpdf(y)

    mle = bf.fit(spec, data, methods="mle").mle
    found = mle.table.estimate.to_numpy()
    assert mle.loglik == approx(loglik(found))
    assert optimize.approx_fprime(found, loglik, 1e-7) == approx(np.zeros(3), abs=2e-3)
