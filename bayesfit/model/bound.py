"""The result of binding: a spec and its data as one immutable model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, Literal

import numpy as np
from scipy import sparse

from bayesfit.language.distributions import Distribution
from bayesfit.language.spec import Spec
from bayesfit.language.syntax import Node, Span
from bayesfit.model.options import Options
from bayesfit.model.rows import DataRows
from bayesfit.model.scope import Scope
from bayesfit.model.terms import Declared, Equations, Invertible, Term
from bayesfit.model.values import Axis, Known, Shape, Value, axis_labels


@dataclass(frozen=True, eq=False)
class Law:
    """A distribution with its arguments; `parts` are those that it truncates, censors or mixes."""

    distribution: Distribution
    arguments: Mapping[str, Value]
    span: Span = field(repr=False)
    parts: tuple["Law", ...] = ()

    @property
    def name(self) -> str:
        return self.distribution.name

    def walk(self) -> Iterator["Law"]:
        yield self
        for part in self.parts:
            yield from part.walk()

    @property
    def values(self) -> list[Value]:
        return [value for law in self.walk() for value in law.arguments.values()]

    @property
    def unknowns(self) -> frozenset[str]:
        return frozenset().union(*(value.unknowns for value in self.values))

    @property
    def stacks_components(self) -> bool:
        """Whether it is a mixture whose components lie along the last axis of one part."""
        return self.distribution.mixture and len(self.parts) == 1

    @property
    def core(self) -> "Law":
        """The distribution inside any wrappers; a mixture's first component."""
        return self.parts[0].core if self.parts else self


@dataclass(frozen=True, eq=False)
class Parameter:
    """One free variable of the PyMC model.

    A group effect is held as a standardized draw, with the role `effect` if that is Normal and
    `other effect` if not. A `choice` takes the whole numbers in `states`. `rows` names its elements
    where the user sees them unchanged, and `default` marks those whose prior bayesfit chose.
    """

    name: str
    shape: Shape
    law: Law
    role: Literal["continuous", "choice", "effect", "other effect"] = "continuous"
    axes: tuple[Axis | None, ...] = ()
    states: tuple[int, ...] = ()
    rows: tuple[str, ...] = ()
    default: bool = False

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))


@dataclass(frozen=True, eq=False)
class LatentBlock:
    """A parameter that is Normal, with mean zero and a sparse `precision` over its flattened
    elements, and can therefore be integrated out. Its design is that of the terms that use it.
    """

    name: str
    precision: sparse.csr_array = field(repr=False)

    @classmethod
    def of(cls, parameter: Parameter) -> "LatentBlock":
        """Group effects are held standardized, so theirs is the identity."""
        given = parameter.law.arguments.get("tau")
        if isinstance(given, Known) and given.ndim == 2:
            return cls(parameter.name, sparse.csr_array(given.array))
        return cls(parameter.name, sparse.eye_array(parameter.size, format="csr"))

    @property
    def size(self) -> int:
        return self.precision.shape[0]

    @property
    def is_identity(self) -> bool:
        return not (self.precision != sparse.eye_array(self.size)).nnz


@dataclass(frozen=True, eq=False)
class Observed:
    """A line whose left side is data. `value` always has a first axis of rows. `labels` name its
    categories, if they have names.
    """

    name: str
    value: Known
    law: Law
    weights: np.ndarray | None = None
    labels: tuple[str, ...] = ()

    @property
    def data(self) -> np.ndarray:
        return self.value.array

    @property
    def independent_rows(self) -> bool:
        """Given the parameters. They are, unless one draw of the law spans the axis of rows."""
        return self.law.core.distribution.event_axes < self.data.ndim

    @property
    def censored(self) -> np.ndarray:
        """Which values sit at a fixed bound of `Censored`."""
        found = np.zeros(self.data.shape, dtype=bool)
        for edge in self.law.arguments.values() if self.law.distribution.censors else ():
            if isinstance(edge, Known):
                found |= self.data == edge.array
        return found

    @property
    def repeats(self) -> np.ndarray:
        return np.ones(len(self.data)) if self.weights is None else self.weights

    @property
    def count(self) -> float:
        """The number of rows, with repeats."""
        return float(len(self.data) if self.weights is None else self.weights.sum())


@dataclass(frozen=True, eq=False)
class Circle:
    """An angle's support runs for a `period` from `lower`. It is fitted over a period from
    `lower + turn`, so that an interval can pass the support's end.
    """

    lower: np.ndarray
    period: np.ndarray
    turn: np.ndarray

    def __getitem__(self, places: Any) -> "Circle":
        return Circle(self.lower[places], self.period[places], self.turn[places])

    def excess(self, values: np.ndarray) -> np.ndarray:
        """The whole periods by which those values lie outside the support; 0 where it is NaN."""
        return np.nan_to_num(np.floor((values - self.lower) / self.period) * self.period)


@dataclass(frozen=True, eq=False)
class Quantity:
    """Something that gets rows in the tables. `names` overrides the usual `name[label]`."""

    name: str
    value: Value
    kind: Literal["parameter", "named", "effect", "choice"]
    names: tuple[str, ...] = ()
    symmetric: bool = False
    candidates: tuple[float, ...] = ()
    circle: Circle | None = None

    def equations(self, declared: Declared) -> Equations:
        yield self.value, declared[self.name]

    @property
    def labels(self) -> list[tuple[str, ...]]:
        return axis_labels(self.value.shape, self.value.axes)

    @cached_property
    def positions(self) -> np.ndarray:
        """Which of the flattened elements have rows: of a symmetric matrix, the upper triangle."""
        every = np.arange(self.value.size)
        if not self.symmetric:
            return every
        return every.reshape(self.value.shape)[np.triu_indices(self.value.shape[0])]

    @cached_property
    def rows(self) -> tuple[str, ...]:
        if self.names or not self.value.shape:
            return self.names or (self.name,)
        every = [f"{self.name}[{', '.join(labels)}]" for labels in product(*self.labels)]
        return tuple(every[position] for position in self.positions)


@dataclass(frozen=True, eq=False)
class Bound:
    """A spec and its data.

    `spec` is `written` with every default prior added; `defaults` names those that a formula's
    family wrote. `parameters` come after those that their priors use. `log_jacobians` are the parts
    of the priors' density that come only from how a correlation matrix is held, which the MAP
    leaves out. `values` has each declared name's, and `terms` those of each linear(). `inverses`
    lead from the quantities back to the parameters, in the order of those.
    """

    spec: Spec
    parameters: tuple[Parameter, ...]
    observed: tuple[Observed, ...]
    quantities: tuple[Quantity, ...]
    log_jacobians: tuple[Value, ...]
    written: Spec = field(repr=False)
    rows: DataRows = field(repr=False)
    options: Options
    defaults: tuple[str, ...]
    values: Mapping[str, Value] = field(repr=False)
    summaries: Mapping[Node, Value] = field(repr=False)
    terms: Mapping[str, tuple[Term[Any], ...]] = field(repr=False)
    inverses: tuple[Invertible, ...] = field(repr=False)

    def training_scope(self) -> Scope:
        """A fresh one, in which to evaluate expressions as the fit did."""
        scope = Scope(self.rows, self.options, self.written.declarations)
        scope.values, scope.summaries = dict(self.values), dict(self.summaries)
        return scope

    @property
    def latent_blocks(self) -> tuple[LatentBlock, ...]:
        return tuple(map(LatentBlock.of, self.with_role("effect")))

    def with_role(self, *roles: str) -> list[Parameter]:
        return [parameter for parameter in self.parameters if parameter.role in roles]

    @cached_property
    def effect_names(self) -> frozenset[str]:
        return frozenset(p.name for p in self.with_role("effect", "other effect"))
