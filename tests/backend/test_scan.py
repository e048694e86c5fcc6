"""Loops, and operations without a NumPy form, against PyTensor's own back end."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.scan.utils import until

from bayesfit.backend.building import building
from bayesfit.backend.interpreter import interpreted
from bayesfit.backend.program import Program

DATA = np.linspace(-1, 2, 7)


def scan(step, **options):
    return pytensor.scan(step, return_updates=False, **options)


def two_lags(v):
    first = {"initial": v[:2], "taps": [-2, -1]}
    options = {"sequences": [DATA], "outputs_info": [first], "non_sequences": [v[2]]}
    return scan(lambda y, older, last, a: pt.tanh(a * last - older) + y, **options).sum()


def several_outputs(v):
    def step(y, state, matrix):
        return pt.sin(matrix @ state + y), (state**2).sum()

    matrix = pt.outer(v, v) + np.eye(3)
    states, sums = scan(step, sequences=[DATA * v[0]], outputs_info=[v, None], non_sequences=matrix)
    return states[-1] @ v + sums.sum()


def nested(v):
    def outer(total, v):
        return scan(lambda x, t: t * 0.5 + x, sequences=[v], outputs_info=[total])[-1]

    return scan(outer, outputs_info=[v[0]], non_sequences=[v], n_steps=3).prod()


def until_small(v):
    return scan(lambda x: (x / 2, until(x**2 < 0.01)), outputs_info=[v[0]], n_steps=30)[-1]


def masked(v):
    return (pt.as_tensor(DATA)[v[0] < DATA] * v[1]).mean()


def without_kernels(v):
    return pt.linalg.det(pt.outer(v, v) + np.eye(3)) + pt.sort(v)[1] + pt.owens_t(v[0], v[1])


def by_group(v):
    return pt.sin(v[np.arange(2000) % 3]).sum()


def by_rank(v):
    return (v[pt.argsort(v)] * DATA[:3]).sum()


@pytest.mark.parametrize(
    "make",
    [two_lags, several_outputs, nested, until_small, masked, without_kernels, by_group, by_rank],
)
def test_the_value_and_the_gradient_for_one_point_and_for_a_batch(make):
    points = np.random.default_rng(0).normal(size=(4, 3))
    with building():
        v = pt.tensor(dtype="float64", shape=(3,))
        outputs = [value := make(v), pytensor.grad(value, v)]
    routine, reference = Program([v], outputs).specialize([points[0]]), interpreted([v], outputs)
    expected = [np.array(each) for each in zip(*map(reference, points), strict=True)]
    for ours, alone, theirs in zip(routine(points), routine(points[1]), expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-10)
        assert_allclose(alone, theirs[1], rtol=1e-10)
    assert [each.shape for each in routine(points[:0])] == [(0,), (0, 3)]
