"""A PyTensor graph as a list of NumPy calls.

A `Program` depends only on the graph, so it serves any data. Specializing it computes what depends
on the data alone, once, and drops the branches and factors that this makes idle.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor import expand_dims
from pytensor.tensor.elemwise import Elemwise

from bayesfit.backend.elementwise import Kernel, array_form
from bayesfit.backend.interpreter import Opaque
from bayesfit.backend.kernels import (
    array_kernel,
    broadcaster,
    has_varying_shape,
    one_point_at_a_time,
)
from bayesfit.backend.scan import Loop

CELLS_AT_A_TIME = 2_000_000  # 16 MB: a batch that hides each call's overhead, in little memory
CELLS_IN_A_MICROSECOND = 100  # about how many rows a typical log density gets through
PRODUCTS_IN_A_MICROSECOND = 5_000  # in a dense matrix product
_OPERATIONS_IN_A_MICROSECOND = 1_000  # on single numbers
_FOREIGN_MICROSECONDS = 30  # for each point, of an operation that has no NumPy form
_WORTH_ONE_NUMBER = 64  # equal elements; fewer are quicker as they are than as a broadcast view
_PASS_THROUGH = {
    *("SpecifyShape", "ScalarFromTensor", "TensorFromScalar", "ViewOp", "DeepCopyOp"),
    *("CheckAndRaise", "Assert", "ZeroGrad", "DisconnectedGrad", "SpecifyAssumptions"),
}


def _widened(array: Any) -> Any:
    array = np.asarray(array)
    if array.dtype.kind == "f":
        return array.astype(np.float64, copy=False)
    return array.astype(np.int64, copy=False) if array.dtype.kind in "iu" else array


def _unbatched(node: Any) -> tuple[list[Any], list[Any]] | None:
    """A composite operation applied to a batch of one, as a plain graph: its inputs and outputs."""
    if not isinstance(getattr(node.op, "core_op", None), OpFromGraph):
        return None
    axes = tuple(range(node.op.batch_ndim(node)))
    if not all(variable.type.broadcastable[axis] for variable in node.inputs for axis in axes):
        return None
    inputs = [variable.type() for variable in node.inputs]
    outputs = node.op.core_op(*(variable.squeeze(axes) for variable in inputs), return_list=True)
    return inputs, [expand_dims(output, axes) for output in outputs]


class Program:
    """Numbers each distinct variable of a graph. Inputs take the first slots. If `opaque`, the
    whole graph runs on PyTensor's own back end.
    """

    def __init__(self, inputs: Sequence[Any], outputs: Sequence[Any], opaque: bool = False) -> None:
        self._graph = inputs, outputs
        if opaque and outputs:
            outputs = Opaque(inputs, outputs)(*inputs, return_list=True)
        self.input_count = self.slot_count = len(inputs)
        self.constants: dict[int, Any] = {}
        self.nodes: list[tuple[Any, tuple[int, ...], tuple[int, ...]]] = []
        self._seen: dict[Any, tuple[int, ...]] = {}
        self.outputs = self._add(dict(zip(inputs, range(len(inputs)), strict=True)), outputs)
        del self._seen

    def _fresh(self, key: Any, count: int) -> tuple[int, ...]:
        self._seen[key] = tuple(range(self.slot_count, self.slot_count + count))
        self.slot_count += count
        return self._seen[key]

    def _slot(self, variable: Any, slots: dict[Any, int]) -> int:
        if variable in slots:
            return slots[variable]
        if not isinstance(variable, Constant):
            raise TypeError(f"{variable} is not among the program's inputs")
        data = _widened(variable.data)
        key = (data.dtype, data.shape, data.tobytes())
        if key not in self._seen:
            self.constants[self._fresh(key, 1)[0]] = data
        return self._seen[key][0]

    def _add(self, slots: dict[Any, int], outputs: Sequence[Any]) -> tuple[int, ...]:
        for node in toposort(outputs, blockers=list(slots)):
            inputs = tuple(self._slot(variable, slots) for variable in node.inputs)
            if type(node.op).__name__ in _PASS_THROUGH:
                made = inputs[:1]
            elif isinstance(node.op, OpFromGraph):
                inner = dict(zip(node.op.inner_inputs, inputs, strict=True))
                made = self._add(inner, node.op.inner_outputs)
            elif opened := _unbatched(node):
                made = self._add(dict(zip(opened[0], inputs, strict=True)), opened[1])
            elif (node.op, inputs) in self._seen:
                made = self._seen[node.op, inputs]
            else:
                made = self._fresh((node.op, inputs), len(node.outputs))
                self.nodes.append((node, inputs, made))
            slots.update(zip(node.outputs, made, strict=True))
        return tuple(self._slot(variable, slots) for variable in outputs)

    def specialize(self, examples: Sequence[Any], fixed: Sequence[Any] = ()) -> "Routine":
        """A function of the leading inputs, shaped like `examples`; the rest are `fixed`."""
        try:
            return Routine(self, examples, fixed)
        except NotImplementedError:
            return Routine(Program(*self._graph, opaque=True), examples, fixed)


class Routine:
    """Call it with arrays shaped like the examples; any of them may have a leading batch axis.

    An output has the batch axis only if it depends on an input that has one. A call makes
    `calls` of NumPy's; each point takes about `cost` microseconds, in arrays of up to `widest`.
    """

    def __init__(
        self,
        program: Program,
        examples: Sequence[Any],
        fixed: Sequence[Any],
        absorbing: bool = False,
    ) -> None:
        # Zeros are kept as one number each, since they may be as long as the data.
        kept = [
            x if np.any(x) else np.broadcast_to(np.zeros((), x.dtype), x.shape)
            for x in map(np.asarray, examples)
        ]
        self._source = (program, kept, fixed)
        with np.errstate(all="ignore"):
            trace = _Trace(program, examples, fixed, absorbing)
        self._outputs = [trace.names[slot] for slot in program.outputs]
        needed = set(self._outputs)
        steps = []
        for kernel, inputs, output in reversed(trace.steps):
            if output in needed:
                spent = tuple({slot for slot in inputs if slot not in needed})
                steps.append((kernel, inputs, output, spent))
                needed.update(inputs)
        self.steps = steps[::-1]
        work = [trace.work[output] for _, _, output, _ in steps]
        self.calls, self.cost = (sum(each[i] for each in work) for i in (0, 1))
        self.has_loops = any(isinstance(step[0], Loop) for step in steps)
        self.widest = max((each[2] for each in work), default=1)
        self._cells = [
            trace.values[slot] if slot in needed and slot in trace.known else None
            for slot in range(len(examples), len(trace.values))
        ]

    def __call__(self, *inputs: Any) -> list[Any]:
        cells = [*inputs, *self._cells]
        for kernel, slots, output, spent in self.steps:
            if len(slots) == 2:
                cells[output] = kernel(cells[slots[0]], cells[slots[1]])
            elif len(slots) == 1:
                cells[output] = kernel(cells[slots[0]])
            else:
                cells[output] = kernel(*[cells[slot] for slot in slots])
            for slot in spent:
                cells[slot] = None
        return [cells[slot] for slot in self._outputs]

    @cached_property
    def absorbing(self) -> "Routine":
        """The same, but zero times infinity is zero, as the gradient of an idle branch needs."""
        return Routine(*self._source, absorbing=True)


def _algebra(node: Any, examples: Sequence[Any]) -> float:
    """The microseconds of a matrix product or factorization."""
    kind = type(getattr(node.op, "core_op", node.op))
    if not (kind.__name__ == "Dot" or ".linalg" in kind.__module__):
        return 0.0
    products = examples[0].size * (examples[-1].shape[-1:] or (1,))[0]
    return products / PRODUCTS_IN_A_MICROSECOND


def _uniform(array: Any) -> Any:
    """The one value that fills `array`, or None."""
    if not isinstance(array, np.ndarray | np.generic) or array.size == 0:
        return None
    first = array.flat[0]
    if not any(array.strides) or (array.flat[-1] == first and (array == first).all()):
        return first
    return None


class _Trace:
    """Runs a program once, and records the steps that depend on its varying inputs."""

    def __init__(
        self, program: Program, examples: Sequence[Any], fixed: Sequence[Any], absorbing: bool
    ) -> None:
        self.absorbing = absorbing
        self.values: list[Any] = [_widened(example) for example in examples]
        self.known: dict[int, Any] = {}  # each known slot's uniform value, or None
        self.steps: list[tuple[Kernel, tuple[int, ...], int]] = []
        self.work: dict[int, tuple[int, float, int]] = {}  # of each step, as a routine sums it
        self.names = {slot: slot for slot in range(len(examples))}
        constants: Mapping[int, Any] = dict(enumerate(fixed, len(examples))) | program.constants
        for slot, array in constants.items():
            self.names[slot] = self.constant(_widened(array))
        for node, inputs, outputs in program.nodes:
            made = self.apply(node, [self.names[slot] for slot in inputs])
            if len(outputs) == 1:
                self.names[outputs[0]] = made
            else:
                for i, slot in enumerate(outputs):
                    self.names[slot] = self.emit(lambda parts, i=i: parts[i], [made])

    def constant(self, array: Any) -> int:
        value = _uniform(array)
        if value is not None and array.size > _WORTH_ONE_NUMBER:
            array = np.broadcast_to(value, array.shape)
        self.known[len(self.values)] = value
        self.values.append(array)
        return len(self.values) - 1

    def emit(self, kernel: Kernel, inputs: Sequence[int]) -> int:
        result = kernel(*[self.values[slot] for slot in inputs])
        if all(slot in self.known for slot in inputs):
            return self.constant(result)
        self.steps.append((kernel, tuple(inputs), len(self.values)))
        size = (
            max((part.size for part in result), default=1) if type(result) is list else result.size
        )
        self.work[len(self.values)] = 1, size / _OPERATIONS_IN_A_MICROSECOND, size
        self.values.append(result)
        return len(self.values) - 1

    def stretched(self, slot: int, shape: tuple[int, ...]) -> int:
        value = self.values[slot]
        if value.shape == shape:
            return slot
        if slot in self.known:
            return self.constant(np.broadcast_to(value, shape))
        return self.emit(broadcaster(value.ndim, shape), [slot])

    def apply(self, node: Any, inputs: list[int]) -> int:
        if any(type(variable.type).__name__ == "SparseTensorType" for variable in node.inputs):
            raise NotImplementedError("a sparse matrix")
        examples = [self.values[slot] for slot in inputs]
        name = type(node.op).__name__
        if name in ("Shape", "Shape_i"):
            shape = np.array(examples[0].shape, np.int64)
            return self.constant(shape if name == "Shape" else shape[node.op.i])
        if name == "CheckParameterValue" and self.known.get(inputs[1]):
            return inputs[0]
        if isinstance(node.op, Elemwise) and (
            form := array_form(node.op.scalar_op, self.absorbing)
        ):
            return self.elementwise(node, form, inputs)
        is_known = [slot in self.known for slot in inputs]
        if has_varying_shape(node, is_known):
            raise NotImplementedError(f"the shape of {node.op} depends on a parameter")
        if isinstance(node.op, Scan):
            loop = Loop(node.op, examples, is_known, partial(self.one_step, node.op))
            calls, cost = loop.length * (loop.routine.calls + 2), loop.length * loop.routine.cost
            return self.costing(self.emit(loop, inputs), calls, cost)
        if (kernel := array_kernel(node, examples)) is None:
            slot = self.emit(one_point_at_a_time(node, examples), inputs)
            return self.costing(slot, 0, _FOREIGN_MICROSECONDS + _algebra(node, examples))
        return self.costing(self.emit(kernel, inputs), 0, _algebra(node, examples))

    def costing(self, slot: int, calls: int, cost: float) -> int:
        if slot in self.work:
            own = self.work[slot]
            self.work[slot] = own[0] + calls, own[1] + cost, own[2]
        return slot

    def one_step(self, op: Any, first: list[Any], others: list[Any], varying: list[int]) -> Routine:
        inner, rest = op.inner_inputs[: len(first)], op.inner_inputs[len(first) :]
        order = [*varying, *(i for i in range(len(others)) if i not in varying)]
        program = Program([*inner, *(rest[i] for i in order)], op.inner_outputs)
        values, count = [*first, *(others[i] for i in order)], len(first) + len(varying)
        return Routine(program, values[:count], values[count:], self.absorbing)

    def as_number(self, slot: int, dtype: str) -> int:
        if self.values[slot].dtype == dtype:
            return slot
        return self.emit(lambda x: x.astype(dtype), [slot])

    def elementwise(self, node: Any, kernel: Kernel, inputs: list[int]) -> int:
        name = type(node.op.scalar_op).__name__
        shapes = {self.values[slot].shape for slot in inputs}
        shape = np.broadcast_shapes(*shapes) if len(shapes) > 1 else shapes.pop()
        dtype = node.outputs[0].dtype
        if dtype != "bool" and name != "Cast":
            wide = "float64" if dtype.startswith("float") else "int64"
            first = int(name in ("Switch", "Second", "PolyGamma"))
            inputs = inputs[:first] + [self.as_number(slot, wide) for slot in inputs[first:]]
        uniform = [self.known.get(slot) for slot in inputs]
        if name == "Second":
            return self.stretched(inputs[1], shape)
        if name == "Switch" and uniform[0] is not None:
            return self.stretched(inputs[1] if uniform[0] else inputs[2], shape)
        if name == "Pow" and uniform[1] in (1, 2):
            base = inputs[0] if uniform[1] == 1 else self.emit(np.square, inputs[:1])
            return self.stretched(base, shape)
        if name == "TrueDiv" and uniform[0] == 0:
            return self.stretched(inputs[0], shape)
        if (name, uniform[-1]) in (("Sub", 0), ("TrueDiv", 1)):
            return self.stretched(inputs[0], shape)
        if name in ("Add", "Mul") or (name in ("AND", "OR") and dtype == "bool"):
            return self.chain(name, kernel, inputs, shape)
        return self.emit(kernel, inputs)

    def chain(self, name: str, kernel: Kernel, inputs: list[int], shape: tuple[int, ...]) -> int:
        """A sum, product or logical of several operands, without those that change nothing."""
        neutral, decisive = {"Add": (0, None), "Mul": (1, 0), "AND": (1, 0), "OR": (0, 1)}[name]
        for slot in inputs:
            if decisive is not None and self.known.get(slot) == decisive:
                return self.stretched(slot, shape)
        operands = [slot for slot in inputs if self.known.get(slot) != neutral] or inputs[:1]
        if name == "Mul":  # not sums, whose order decides what cancels exactly
            operands.sort(key=lambda slot: (self.values[slot].size, slot not in self.known))
        total = operands[0]
        for slot in operands[1:]:
            total = self.emit(kernel, [total, slot])
        return self.stretched(total, shape)
