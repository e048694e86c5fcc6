"""What a law says of its outcomes at many draws of the parameters: means, quantiles and draws."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.moments import means
from pymc.logprob.utils import local_remove_check_parameter
from pymc.pytensorf import constant_fold
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.op import RandomVariable
from scipy import special

from bayesfit.backend.program import Program
from bayesfit.backend.rewrites import prepare
from bayesfit.model.bound import Law
from bayesfit.model.evaluate import Draws, Evaluator
from bayesfit.model.graph import Graph, compiled, input_arrays
from bayesfit.model.laws import law_shape
from bayesfit.model.values import Shape, Value, known, unknown

_AT = "`at"  # no name of the user's holds a backtick
_MOST_TERMS = 100_000  # of the sum for a count's mean, past which it is NaN
_NEGLIGIBLE = 1e-12  # a tail's probability, or a quantile's relative error
# Quadrupling this often stays within a 64-bit integer, and within a float.
_WIDENINGS_OF_COUNTS, _WIDENINGS = 30, 500
_BISECTIONS = 120  # enough for that error down to quantiles of 1e-24
_NODES = 24  # Gauss-Hermite, less three at each end whose quantiles would be lost in rounding


def invert(
    cdf: Callable[[np.ndarray], np.ndarray], levels: np.ndarray, discrete: bool
) -> np.ndarray:
    """The least values at which `cdf` reaches `levels`, by bisection; each by its own steps."""
    lower, upper = np.full(levels.shape, -1.0), np.ones(levels.shape)
    for end, other, short in ((upper, lower, np.less), (lower, upper, np.greater_equal)):
        for _ in range(_WIDENINGS_OF_COUNTS if discrete else _WIDENINGS):
            if not (widen := short(cdf(end), levels)).any():
                break
            other[widen] = end[widen]
            end[widen] *= 4
    for _ in range(_BISECTIONS):
        size = np.maximum(np.abs(lower), np.abs(upper))
        if not (wide := upper - lower > (1 if discrete else _NEGLIGIBLE * size)).any():
            break
        middle = np.floor((lower + upper) / 2) if discrete else (lower + upper) / 2
        reached = cdf(middle) >= levels
        upper = np.where(wide & reached, middle, upper)
        lower = np.where(wide & ~reached, middle, lower)
    return np.where(np.isnan(cdf(upper)), np.nan, upper)


def _unchecked(outputs: list[Any]) -> list[Any]:
    """Without PyMC's checks, by which one row's bad argument would spoil every row."""
    plain = prepare(_without_random_shapes(_inlined(outputs)))
    graph = FunctionGraph(outputs=plain, clone=True, copy_inputs=False)
    in2out(local_remove_check_parameter).rewrite(graph)
    return list(graph.outputs)


def _inlined(outputs: list[Any]) -> list[Any]:
    """The graph with PyMC's composite random variables opened."""
    while nodes := [n for n in toposort(outputs) if isinstance(n.op, pm.SymbolicRandomVariable)]:
        node = nodes[-1]
        opened = dict(zip(node.outputs, node.op.fgraph.bind(node.inputs), strict=True))
        outputs = clone_replace(outputs, opened, rebuild_strict=False)
    return outputs


def _without_random_shapes(outputs: list[Any]) -> list[Any]:
    """A mixture asks for the shapes of its components' draws, which their arguments tell."""
    stand_ins = {}
    for node in toposort(outputs):
        if isinstance(node.op, RandomVariable):
            stand_ins[node.outputs[1]] = pt.zeros(_drawn_shape(node), node.outputs[1].dtype)
    return clone_replace(outputs, stand_ins, rebuild_strict=False) if stand_ins else outputs


def _drawn_shape(node: Any) -> tuple[Any, ...]:
    return tuple(node.op._infer_shape(node.op.size_param(node), node.op.dist_params(node)))


def _mean(variable: Any) -> Any:
    node = variable.owner
    if type(node.op).__name__ == "_HurdleRV":  # a mixture, for which PyMC registers no mean
        return means.marginal_mixture_mean(node.op, variable, *node.inputs)
    return means.mean(variable)


def _quantile(variable: Any, level: Any) -> Any:
    node = variable.owner
    if not isinstance(node.op, pm.TruncatedNormal):
        return pm.icdf(variable, level, warn_rvs=False)
    # PyMC gives NaN for an infinite bound unless it sees that this is a constant.
    arguments = constant_fold(node.op.dist_params(node)[2:], raise_not_constant=False)
    bounds = map(pt.as_tensor, arguments)
    return pm.TruncatedNormal.icdf(level, *node.op.dist_params(node)[:2], *bounds)


class Outcomes:
    """A law, for outcomes of the shape `batch`. Every result has a first axis of draws."""

    def __init__(self, law: Law, batch: Shape) -> None:
        self.law, self.batch = law, batch
        self.event = law_shape(law)[1]
        self.discrete = law.core.distribution.discrete

    def _evaluator(
        self, purpose: str, function: Callable[..., Any], at: Shape | None = None
    ) -> Evaluator | None:
        """None where PyMC has no such function of this law."""
        points = [] if at is None else [replace(unknown(_AT, at), rows=bool(at))]

        def outputs(graph: Graph) -> list[Any]:
            return _unchecked([function(graph.distribution(self.law), *map(graph.tensor, points))])

        try:
            return Evaluator(points, [self.law], purpose, outputs)
        except (NotImplementedError, TypeError):  # the latter if it takes single values only
            return None

    def evaluate(self, argument: Value, draws: Draws, count: int) -> np.ndarray:
        """With a value for each outcome."""
        return self._run(Evaluator([argument]), draws, count)

    def _run(
        self, evaluator: Evaluator | None, draws: Draws, count: int, last: Shape = ()
    ) -> np.ndarray:
        assert evaluator is not None
        return _spread(evaluator(draws, count)[0], self.batch + last)

    @cached_property
    def _mean(self) -> Evaluator | None:
        return self._evaluator("mean", _mean)

    @cached_property
    def _logcdf(self) -> Evaluator | None:
        def logcdf(variable: Any, at: Any) -> Any:
            return pm.logcdf(variable, at.astype(variable.dtype), warn_rvs=False)

        return None if self.event else self._evaluator("logcdf", logcdf, self.batch)

    def _icdf(self, at: Shape) -> Evaluator | None:
        if self.event or self.discrete:
            return None
        return self._evaluator("icdf", _quantile, at)

    @cached_property
    def _common_icdf(self) -> Evaluator | None:
        return self._icdf(())

    @property
    def has_cdf(self) -> bool:
        return self._logcdf is not None

    @property
    def has_icdf(self) -> bool:
        return self._common_icdf is not None

    def cdf(self, draws: Draws, count: int, at: np.ndarray) -> np.ndarray:
        return np.exp(self._run(self._logcdf, {**draws, _AT: at}, count))

    def quantiles(self, draws: Draws, levels: np.ndarray) -> np.ndarray:
        """`levels` holds one for each draw, or one for each draw and outcome."""
        count = len(levels)
        if icdf := self._common_icdf if levels.ndim == 1 else self._icdf(self.batch):
            return self._run(icdf, {**draws, _AT: levels}, count)
        if not self.has_cdf:
            raise self.law.span.error(
                f"PyMC has no quantiles of `{self.law.name}`, which this needs",
                "choose another distribution",
            )
        levels = _spread(levels, self.batch)
        return invert(lambda at: self.cdf(draws, count, at), levels, self.discrete)

    def shares(self, draws: Draws, count: int, classes: int) -> np.ndarray:
        """The probability of each class, along a last axis."""

        def probabilities(variable: Any) -> Any:
            return pt.stack([pt.exp(pm.logp(variable, k)) for k in range(classes)], axis=-1)

        def argument(variable: Any) -> Any:
            return variable.owner.op.dist_params(variable.owner)[0]

        evaluator = self._evaluator("shares", probabilities if self.law.parts else argument)
        return self._run(evaluator, draws, count, (classes,))

    def mean(self, draws: Draws, count: int) -> np.ndarray:
        """PyMC's, or else by summing or integrating; the median of a law that has no mean."""
        if not all(part.distribution.has_mean for part in self.law.walk()):
            return self.quantiles(draws, np.full(count, 0.5))
        if self._mean is not None:
            return self._run(self._mean, draws, count, self.event)
        if self.discrete:
            return self._summed_mean(draws, count)
        nodes, weights = special.roots_hermitenorm(_NODES)
        each = (self.quantiles(draws, np.full(count, special.ndtr(node))) for node in nodes[3:-3])
        weights = weights[3:-3] / weights[3:-3].sum()
        return np.asarray(sum(w * values for w, values in zip(weights, each, strict=True)))

    def _summed_mean(self, draws: Draws, count: int) -> np.ndarray:
        at = self.quantiles(draws, np.full(count, _NEGLIGIBLE))
        total = at.copy()
        for step in range(_MOST_TERMS):
            beyond = 1 - self.cdf(draws, count, at + step)
            if not (counts := beyond > _NEGLIGIBLE).any():
                return total
            total += np.where(counts, beyond, 0)
        return np.where(counts, np.nan, total)

    def arguments(self, draws: Draws, count: int) -> list[np.ndarray]:
        """The law's arguments, each with an axis of draws, one of outcomes, and then its own."""
        arrays = Evaluator(self.law.values)(draws, count) if self.law.values else []
        spread = []
        for array, axes in zip(arrays, _own_axes(self.law), strict=True):
            own = ((1,) * axes + array.shape[1:])[array.ndim - 1 :]
            spread.append(_spread(array, self.batch + own).reshape(count, prod(self.batch), *own))
        return spread

    def random(self, draws: Draws, count: int, generator: np.random.Generator) -> np.ndarray:
        """One outcome for each draw; NaN for a draw whose arguments the law cannot take."""
        arguments = self.arguments(draws, count)
        shape = (count, *self.batch, *self.event)
        try:
            flat = [array.reshape(-1, *array.shape[2:]) for array in arguments]
            return self.sample(flat, count * prod(self.batch), generator).reshape(shape)
        except ValueError:
            found = np.full(shape, np.nan)
        for i in range(count):
            try:
                drawn = self.sample([a[i] for a in arguments], prod(self.batch), generator)
            except ValueError:
                continue
            found[i] = drawn.reshape(shape[1:])
        return found

    def sample(
        self, arguments: list[np.ndarray], size: int, generator: np.random.Generator
    ) -> np.ndarray:
        """`size` outcomes, from arguments that have a first axis of that length."""
        found = np.full((size, *self.event), np.nan)
        usable = np.ones(size, dtype=bool)
        for array in arguments:
            usable &= ~np.isnan(array).any(axis=tuple(range(1, array.ndim)))
        if not usable.any() or any(part.distribution.improper for part in self.law.walk()):
            return found
        count = int(usable.sum())
        values = iter(known(array[usable], rows=True) for array in arguments)
        law = with_arguments(self.law, lambda *_: next(values))
        sampler, data = compiled("random", [law], [], lambda graph: _Sampler(graph, law))
        with np.errstate(all="ignore"):
            if sampler.loops:
                levels = generator.random((1, count))
                found[usable] = Outcomes(law, (count,)).quantiles({}, levels)[0]
            else:
                found[usable] = sampler(input_arrays(data), count, generator)
        return found


def _spread(array: np.ndarray, shape: Shape) -> np.ndarray:
    """Broadcasts all but the first axis to `shape`."""
    padded = array.reshape(len(array), *[1] * (len(shape) + 1 - array.ndim), *array.shape[1:])
    return np.broadcast_to(padded, (len(array), *shape))


def _own_axes(law: Law, extra: int = 0) -> list[int]:
    """How many of each argument's axes belong to one outcome, in the order of `law.values`."""
    inner = extra + law.stacks_components
    own = [law.distribution.axes(name) + extra for name in law.arguments]
    return own + [axes for part in law.parts for axes in _own_axes(part, inner)]


def with_arguments(law: Law, change: Callable[[Value, int], Value]) -> Law:
    """The law with each argument changed, given the number of axes that belong to one outcome."""
    axes = iter(_own_axes(law))

    def changed(part: Law) -> Law:
        arguments = {name: change(value, next(axes)) for name, value in part.arguments.items()}
        return replace(part, arguments=arguments, parts=tuple(map(changed, part.parts)))

    return changed(law)


class _Sampler:
    """PyMC's graph for a draw, cut at each of NumPy's generators into programs.

    It `loops` if PyMC would draw by rejection, which needs a compiler.
    """

    def __init__(self, graph: Graph, law: Law) -> None:
        size = pt.lscalar()
        outputs = _inlined([graph.distribution(law, size=(size,))])
        nodes = list(toposort(outputs))
        self.loops = any(type(node.op).__name__ == "Scan" for node in nodes)
        self.steps: list[tuple[Any, Program]] = []
        inputs = [*graph.inputs, size]
        for node in () if self.loops else nodes:
            if isinstance(op := node.op, RandomVariable):
                batch = pt.as_tensor(_drawn_shape(node)[: op.batch_ndim(node)], dtype="int64")
                self.steps.append((op, Program(inputs, [batch, *op.dist_params(node)])))
                inputs = [*inputs, node.outputs[1]]
        if not self.loops:
            self.steps.append((None, Program(inputs, outputs)))

    def __call__(self, data: list[np.ndarray], size: int, generator: np.random.Generator) -> Any:
        known_so_far = [*data, np.asarray(size)]
        for op, program in self.steps:
            first, *arguments = program.specialize([], known_so_far)()
            drawn = first if op is None else op.rng_fn(generator, *arguments, tuple(first.tolist()))
            known_so_far.append(np.asarray(drawn))
        return known_so_far[-1]
