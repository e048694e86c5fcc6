"""Powers and products of a column that lies far from zero, computed about its mean.

Over an hour of timestamps, the curvature in `t**2` is in the thirteenth digit, and that in `t**3`
is rounded away. Where the formula has all the lower powers too, powers of `t - mean` span the same
columns and lose nothing, and the binomial theorem gives the coefficients that the user asked for.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from math import comb, prod

import numpy as np
from scipy import sparse

from bayesfit.binding.design import Design
from bayesfit.errors import DataError
from bayesfit.language.formula import Factor, term_name
from bayesfit.language.syntax import Name, Node, Number, Operation
from bayesfit.model.scope import Scope

_FAR = 1e4  # a power's mean over what is new in it; nearer, its variance keeps eight digits
_LOST = 1e10  # the same, where rounding error spoils the fit
_MOST_CELLS = 30_000_000  # of a design, which is copied
_DEGREES = range(1, 31)  # as for poly()


@dataclass(frozen=True, eq=False)
class _Shift:
    """Each of the `sequences` lists the columns that hold `rest * column**k`, from k = 0 up."""

    column: Name
    origin: float
    sequences: list[list[int]]


@dataclass(frozen=True, eq=False)
class Recentring:
    shifts: tuple[_Shift, ...] = ()

    def applied(self, scope: Scope, design: Design) -> Design:
        if not self.shifts:
            return design
        matrix = design.dense.copy(order="F")
        for shift in self.shifts:
            centred = scope.data(shift.column).array - shift.origin
            for powers in shift.sequences:
                matrix[:, powers[-1]] = matrix[:, powers[0]] * centred ** (len(powers) - 1)
        return replace(design, matrix=matrix)

    def mixing(self, width: int) -> sparse.csr_array:
        """The matrix that turns the new columns' coefficients into the old ones'."""
        total = sparse.eye_array(width, format="csr")
        for shift in self.shifts:
            step = sparse.eye_array(width, format="lil")
            for *lower, top in shift.sequences:
                for i, j in enumerate(lower):
                    step[j, top] = comb(len(lower), i) * (-shift.origin) ** (len(lower) - i)
            total = total @ step
        return total


def find_recentring(scope: Scope, design: Design, movable: Collection[int]) -> Recentring:
    """It changes only the `movable` columns: those whose priors do not depend on an origin."""
    shifts = []
    degrees: dict[Name, int] = {}
    for term in (term for term in design.coding.terms if term_name(term) in design.linked):
        for column, degree in filter(None, map(_factor_power, term)):
            degrees[column] = max(degrees.get(column, 0), degree)
    for column, degree in degrees.items():
        if scope.has_labels(column) or prod(design.matrix.shape) > _MOST_CELLS:
            continue
        values = scope.data(column).array
        if values.ndim == 1 and abs(values.mean()) > _FAR ** (1 / degree) * values.std():
            sequences = _power_sequences(design, column, values)
            if sequences and all(j in movable for powers in sequences for j in powers):
                shifts.append(_Shift(column, float(values.mean()), sequences))
            elif degree > 1 and abs(values.mean()) > _LOST ** (1 / degree) * values.std() > 0:
                raise column.span.error(
                    f"`{column.name}` lies so far from zero that its powers lose their digits",
                    f"write poly({column.span.text}, {degree}), or subtract a value near its mean",
                    DataError,
                )
    return Recentring(tuple(shifts))


def _power(node: Node) -> tuple[Name, int] | None:
    match node:
        case Name():
            return node, 1
        case Operation(symbol="**", operands=(Name() as name, Number(value=k))) if k in _DEGREES:
            return name, int(k)
        case Operation(symbol="*", operands=(left, right)):
            first, second = _power(left), _power(right)
            if first and second and first[0] == second[0]:
                return first[0], first[1] + second[1]
    return None


def _factor_power(factor: Factor) -> tuple[Name, int] | None:
    return _power(factor.operand) if factor.transform in ("", "I") else None


def _power_sequences(design: Design, column: Name, values: np.ndarray) -> list[list[int]]:
    """Empty unless each power of the column comes after all the lower ones."""
    places: dict[tuple[frozenset[Factor], int], list[int]] = {}
    sequences: list[list[int]] = []
    for term in design.coding.terms:
        own = {f: power[1] for f in term if (power := _factor_power(f)) and power[0] == column}
        rest, degree = frozenset(term).difference(own), sum(own.values())
        name = term_name(term)
        places[rest, degree] = [j for j, owner in enumerate(design.terms) if owner == name]
        by_degree = [places.get((rest, k), []) for k in range(degree + 1)]
        if len({len(each) for each in by_degree}) > 1:
            return []
        if degree:
            sequences += map(list, zip(*by_degree, strict=True))
    matrix = design.dense
    is_power = (
        np.allclose(
            matrix[:, powers[0]] * values ** (len(powers) - 1), matrix[:, powers[-1]], atol=0
        )
        for powers in sequences
    )
    return sequences if all(is_power) else []
