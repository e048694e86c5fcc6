"""From the quantities that a model reports back to the parameters that it holds."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from bayesfit.model.bound import Bound
from bayesfit.model.evaluate import Evaluator
from bayesfit.model.terms import Declared
from bayesfit.model.values import Apply, Known, Unknown, Value


def held_parameters(bound: Bound, declared: Declared) -> dict[str, np.ndarray]:
    """Draws of every parameter at which the quantities have the `declared` draws. They are NaN
    where those do not determine them, as for an effect whose scale is 0.
    """
    held: dict[str, np.ndarray] = {}
    with np.errstate(all="ignore"):
        for inverse in bound.inverses:
            for value, target in inverse.equations(declared):
                _solve(value, np.asarray(target, dtype=float), held)
        return {
            p.name: np.rint(held[p.name]).astype(int) if p.role == "choice" else held[p.name]
            for p in bound.parameters
        }


def _solve(value: Value, target: np.ndarray, held: dict[str, np.ndarray]) -> None:
    """Undoes the steps of `value`, down to the parameters that `held` lacks, and adds those."""
    if value.unknowns <= held.keys():
        return
    if isinstance(value, Unknown):
        held[value.name] = np.where(np.isfinite(target), target, np.nan)
        return
    assert isinstance(value, Apply)
    count, operands = len(target), value.operands
    if value.operation in ("join", "columns"):
        widths = [o.size if value.operation == "join" else 1 for o in operands]
        for operand, part in zip(
            operands, np.split(target, np.cumsum(widths)[:-1], -1), strict=True
        ):
            _solve(operand, part.reshape(count, *operand.shape), held)
        return
    (sought,) = (operand for operand in operands if not operand.unknowns <= held.keys())
    rest = [operand for operand in operands if operand is not sought]
    match value.operation, rest:
        case "+" | "*", _:
            for operand, array in zip(rest, Evaluator(rest)(held, count), strict=True):
                array = np.expand_dims(array, tuple(range(1, target.ndim - operand.ndim)))
                target = target - array if value.operation == "+" else target / array
        case "exp", _:
            target = np.log(target)
        case "@", [Known(array=matrix)] if sparse.issparse(matrix):
            target = splu(matrix.tocsc(), permc_spec="NATURAL").solve(target.T).T
        case "@", [Known(array=matrix)]:
            target = _divided(matrix[None], target.T[None])[0].T
        case "@", _:
            target = _divided(Evaluator(rest)(held, count)[0], target[..., None])
        case "take", [Known(array=candidates)] if sought is operands[1]:
            target = np.abs(target[..., None] - candidates).argmin(axis=-1)
        case "take", [Known(array=permutation)]:
            target = target[:, np.argsort(permutation)]
        case _:
            assert value.operation == "reshape"
    _solve(sought, target.reshape(count, *sought.shape), held)


def _divided(matrices: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """`inv(matrix) @ target` for each pair; NaN for a singular matrix."""
    usable = np.isfinite(np.linalg.slogdet(matrices).logabsdet)[:, None, None]
    solved = np.linalg.solve(np.where(usable, matrices, np.eye(matrices.shape[-1])), targets)
    return np.where(usable, solved, np.nan)
