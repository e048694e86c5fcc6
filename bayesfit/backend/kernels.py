"""NumPy forms of PyTensor's array operations.

Every kernel counts axes from the end, so any input may carry one extra leading axis: a batch.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.tensor.subtensor import unflatten_index_variables

from bayesfit.backend.building import building
from bayesfit.backend.elementwise import Kernel, array_form, reduction

_LONG_ENOUGH = 1_000  # numbers, beside which the overhead of a call for each point is nothing
Examples = Sequence[Any]
_BUILDERS: dict[str, Callable[[Any, Examples], Kernel | None]] = {}


def has_varying_shape(node: Any, is_known: Sequence[bool]) -> bool:
    """Whether a parameter may decide the shape of the result, as in `y[x > cut]` or `y[:k]`."""
    name, free = type(node.op).__name__, [not known for known in is_known]
    if name in ("Nonzero", "Unique", "ARange", "AllocEmpty"):
        return any(free)
    if name in ("Alloc", "Reshape", "Repeat"):
        return any(free[1:])
    first = 2 if "Inc" in name else 1
    if "Subtensor" not in name or not any(free[first:]):
        return False
    indices = [x if varies else None for x, varies in zip(node.inputs, free, strict=True)][first:]
    return any(
        any(end is not None for end in (part.start, part.stop, part.step))
        if isinstance(part, slice)
        else part is not None and part.dtype == "bool"
        for part in unflatten_index_variables(indices, node.op.idx_list)
    )


def array_kernel(node: Any, examples: Examples) -> Kernel | None:
    op = getattr(node.op, "core_op", node.op)
    for kind in type(op).__mro__:
        if kind.__name__ in _BUILDERS and (op is node.op or kind.__name__ in _BLOCKWISE):
            return _BUILDERS[kind.__name__](op, examples)
    return None


def _builds(*names: str) -> Callable[[Any], Any]:
    def register(builder: Any) -> Any:
        _BUILDERS.update(dict.fromkeys(names, builder))
        return builder

    return register


def _batch(arrays: Sequence[Any], examples: Examples) -> tuple[int, ...]:
    pairs = zip(arrays, examples, strict=True)
    return max((x.shape[:1] for x, like in pairs if np.ndim(x) > np.ndim(like)), default=())


def one_point_at_a_time(node: Any, examples: Examples) -> Kernel:
    """By the operation's own Python code. Where that fails on its numbers, the results are NaN."""

    def own(*inputs: Any) -> list[np.ndarray]:
        storage: list[list[Any]] = [[None] for _ in node.outputs]
        with building():  # a user's operation may not be thread-safe
            node.op.perform(node, [np.array(x) for x in inputs], storage)
        return [np.asarray(cell[0]) for cell in storage]

    failed = [np.full_like(x, np.nan if x.dtype.kind == "f" else 0) for x in own(*examples)]

    def perform(*inputs: Any) -> list[np.ndarray]:
        try:
            return own(*inputs)
        except (ArithmeticError, ValueError):
            return failed

    def kernel(*inputs: Any) -> Any:
        if batch := _batch(inputs, examples):
            each = [perform(*_pick(inputs, examples, i)) for i in range(batch[0])]
            # `failed` goes first, to give an empty batch its shape.
            outputs = [np.stack(output)[1:] for output in zip(failed, *each, strict=True)]
        else:
            outputs = perform(*inputs)
        return outputs if len(outputs) > 1 else outputs[0]

    return kernel


@_builds("CAReduce")
def _reduce(op: Any, examples: Examples) -> Kernel | None:
    shape = examples[0].shape
    ufunc: Any = array_form(op.scalar_op)
    if not isinstance(ufunc, np.ufunc):
        return None
    axes = tuple(a - len(shape) for a in (range(len(shape)) if op.axis is None else op.axis))
    if ufunc is np.add and examples[0].dtype == bool:
        return lambda x: x.sum(axes)
    return reduction(ufunc, axes, shape)


@_builds("DimShuffle")
def _dimshuffle(op: Any, examples: Examples) -> Kernel:
    shape = examples[0].shape
    kept = [axis for axis in op.new_order if axis != "x"]
    if len(kept) == len(shape) and kept == sorted(kept):
        index = (..., *(None if axis == "x" else slice(None) for axis in op.new_order))
        return lambda x: x[index]
    order = kept + [axis for axis in range(len(shape)) if axis not in kept]
    batched_order = [0, *(axis + 1 for axis in order)]
    target = tuple(1 if axis == "x" else shape[axis] for axis in op.new_order)
    return lambda x: (
        x.transpose(order).reshape(target)
        if x.ndim == len(shape)
        else x.transpose(batched_order).reshape((len(x), *target))
    )


@_builds("Reshape")
def _reshape(op: Any, examples: Examples) -> Kernel:
    ndim, target = examples[0].ndim, np.reshape(examples[0], examples[1]).shape
    return lambda x, _: x.reshape(x.shape[: x.ndim - ndim] + target)


def broadcaster(ndim: int, shape: tuple[int, ...]) -> Kernel:
    """Stretches an array of `ndim` axes, or a batch of them, to `shape`."""
    padding = (1,) * (len(shape) - ndim)

    def broadcast(x: Any, *_: Any) -> Any:
        batch = x.shape[: x.ndim - ndim]
        out = np.empty(batch + shape, x.dtype)
        out[...] = x.reshape(batch + padding + x.shape[len(batch) :]) if padding else x
        return out

    return broadcast


@_builds("Alloc")
def _alloc(op: Any, examples: Examples) -> Kernel:
    return broadcaster(examples[0].ndim, tuple(int(length) for length in examples[1:]))


@_builds("AllocEmpty")
def _alloc_empty(op: Any, examples: Examples) -> Kernel:
    return lambda *shape: np.zeros(shape, op.dtype)


@_builds("MakeVector")
def _make_vector(op: Any, examples: Examples) -> Kernel:
    dtype = "float64" if op.dtype.startswith("float") else op.dtype

    def make_vector(*entries: Any) -> Any:
        if any(entry.ndim for entry in entries):
            return np.stack(np.broadcast_arrays(*entries), axis=-1).astype(dtype, copy=False)
        return np.array(entries, dtype)

    return make_vector


@_builds("Join")
def _join(op: Any, examples: Examples) -> Kernel:
    ndim = examples[0].ndim
    axis = op.axis % ndim - ndim

    def join(*parts: Any) -> Any:
        if batch := _batch(parts, examples):
            parts = tuple(np.broadcast_to(x, batch + x.shape[-ndim:]) for x in parts)
        return np.concatenate(parts, axis)

    return join


@_builds("Split")
def _split(op: Any, examples: Examples) -> Kernel:
    ndim, ends = examples[0].ndim, np.cumsum(examples[-1])
    rest = (slice(None),) * (ndim - 1 - op.axis % ndim)
    pieces = [(..., slice(end - n, end), *rest) for n, end in zip(examples[-1], ends, strict=True)]
    if len(pieces) == 1:
        return lambda x, _: x
    return lambda x, _: [x[piece] for piece in pieces]


@_builds("Subtensor", "AdvancedSubtensor")
def _subtensor(op: Any, examples: Examples) -> Kernel:
    ndim = examples[0].ndim
    is_gather = _is_by_positions(op, examples[1:])

    def take(x: Any, *parts: Any) -> Any:
        if is_gather and parts[0].ndim == 1:
            return x.take(parts[0], -ndim)
        index = unflatten_index_variables(parts, op.idx_list)
        if batch := _batch(parts, examples[1:]):
            each = [take(*_pick((x, *parts), examples, i)) for i in range(batch[0])]
            return np.array(each, x.dtype).reshape(batch + np.shape(take(*examples)))
        if x.ndim == ndim:
            return x[index]
        return x[(slice(None), *index)] if _in_place(index) else _via_last_axis(x, index)

    return take


def _is_by_positions(op: Any, indices: Examples) -> bool:
    """Whether the index is one vector of positions along the first axis, as in `a[group]`."""
    index = unflatten_index_variables(indices, op.idx_list)
    return len(index) == 1 and np.ndim(index[0]) == 1 and index[0].dtype.kind == "i"


def _pick(parts: Sequence[Any], examples: Examples, i: int) -> list[Any]:
    return [x[i] if np.ndim(x) > np.ndim(e) else x for x, e in zip(parts, examples, strict=True)]


def _in_place(index: Sequence[Any]) -> bool:
    """Whether NumPy leaves a leading axis in front: so, unless a slice parts two arrays."""
    places = [i for i, part in enumerate(index) if not isinstance(part, slice)]
    return not places or places[-1] - places[0] < len(places)


def _via_last_axis(x: Any, index: Sequence[Any]) -> Any:
    return np.moveaxis(np.moveaxis(x, 0, -1)[tuple(index)], -1, 0)


def scatter(index: np.ndarray, amounts: np.ndarray, count: int) -> np.ndarray:
    """Sums `amounts`, or each of a batch of them, into `count` bins."""
    if amounts.ndim == 1:
        return np.bincount(index, amounts, count)
    if len(amounts) and amounts.shape[1] >= _LONG_ENOUGH:
        return np.array([np.bincount(index, each, count) for each in amounts])
    bins = (np.arange(len(amounts))[:, None] * count + index).ravel()
    return np.bincount(bins, amounts.ravel(), count * len(amounts)).reshape(len(amounts), count)


@_builds("IncSubtensor", "AdvancedIncSubtensor")
def _inc_subtensor(op: Any, examples: Examples) -> Kernel:
    shape, y_ndim = examples[0].shape, examples[1].ndim
    repeats = type(op).__name__.startswith("Advanced") and not op.ignore_duplicates

    is_sum = repeats and not op.set_instead_of_inc and len(shape) == y_ndim == 1
    is_sum = is_sum and _is_by_positions(op, examples[2:]) and len(examples[1]) == len(examples[2])

    def put(x: Any, y: Any, *parts: Any) -> Any:
        if batch := _batch(parts, examples[2:]):
            each = [put(*_pick((x, y, *parts), examples, i)) for i in range(batch[0])]
            return np.reshape(each, batch + shape)
        if is_sum and parts[0].min(initial=0) >= 0:
            return x + scatter(parts[0], y, shape[0])
        index = unflatten_index_variables(parts, op.idx_list)
        batch = _batch((x, y), examples[:2])
        out = np.empty(batch + shape, np.result_type(x, y))
        out[...] = x
        view = np.moveaxis(out, 0, -1) if batch else out
        if batch:
            y = np.moveaxis(y, 0, -1) if y.ndim > y_ndim else y[..., None]
        if op.set_instead_of_inc:
            view[index] = y
        elif repeats:
            np.add.at(view, index, y)
        else:
            view[index] += y
        return out

    return put


@_builds("Dot")
def _dot(op: Any, examples: Examples) -> Kernel:
    return np.matmul


@_builds("CumOp")
def _cumulate(op: Any, examples: Examples) -> Kernel:
    axis = op.axis % examples[0].ndim - examples[0].ndim
    function = np.cumsum if op.mode == "add" else np.cumprod
    return lambda x: function(x, axis)


@_builds("ExtractDiag")
def _diagonal(op: Any, examples: Examples) -> Kernel:
    ndim = examples[0].ndim
    return lambda x: x.diagonal(op.offset, op.axis1 % ndim - ndim, op.axis2 % ndim - ndim)


@_builds("AllocDiag")
def _alloc_diagonal(op: Any, examples: Examples) -> Kernel | None:
    if (op.offset, op.axis1, op.axis2) != (0, 0, 1):
        return None
    diagonal = np.eye(examples[0].shape[-1], dtype=bool)
    return lambda x: np.where(diagonal, x[..., None], 0.0)


@_builds("CheckParameterValue")
def _check_parameters(op: Any, examples: Examples) -> Kernel:
    index = (..., *(None,) * examples[0].ndim)

    def check(x: Any, holds: Any) -> Any:
        return x if holds.all() else np.where(holds[index], x, -np.inf)

    return check


def nan_where_it_fails(function: Kernel) -> Kernel:
    """A function of stacked matrices that gives NaN for a matrix which it cannot take."""

    def guarded(matrices: Any) -> Any:
        try:
            return function(matrices)
        except np.linalg.LinAlgError:
            if matrices.ndim == 2:
                return np.full_like(matrices, np.nan)
            if len(matrices) == 1:
                return guarded(matrices[0])[None]
            half = len(matrices) // 2
            return np.concatenate([guarded(matrices[:half]), guarded(matrices[half:])])

    return guarded


_inverse = nan_where_it_fails(np.linalg.inv)


@_builds("Cholesky")
def _cholesky(op: Any, examples: Examples) -> Kernel:
    return nan_where_it_fails(lambda x: np.linalg.cholesky(x, upper=not op.lower))


@_builds("MatrixInverse")
def _matrix_inverse(op: Any, examples: Examples) -> Kernel:
    return _inverse


@_builds("SolveTriangular")
def _solve_triangular(op: Any, examples: Examples) -> Kernel | None:
    if op.unit_diagonal:
        return None
    triangle = np.tril if op.lower else np.triu

    def solve(matrix: Any, right: Any) -> Any:
        inverse = _inverse(triangle(matrix))
        if op.b_ndim == 2:
            return inverse @ right
        if examples[0].ndim > 2 and inverse.shape[-3] == 1:
            return right @ inverse[..., 0, :, :].mT
        return (inverse @ right[..., None])[..., 0]

    return solve


@_builds("IfElse")
def _if_else(op: Any, examples: Examples) -> Kernel | None:
    index = (..., *(None,) * examples[1].ndim)
    return (lambda holds, a, b: np.where(holds[index], a, b)) if op.n_outs == 1 else None


_BLOCKWISE = ("AllocDiag", "Dot", "Cholesky", "MatrixInverse", "SolveTriangular")
