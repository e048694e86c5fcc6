"""The one interface between models and algorithms."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bayesfit.density.axes import Axes
from bayesfit.density.latent import Latent
from bayesfit.density.prior import Prior
from bayesfit.language.distributions import Distribution
from bayesfit.model.bound import Quantity

Values = dict[str, np.ndarray]  # by name, perhaps with a first axis of points


@dataclass(frozen=True)
class Likelihood:
    """One observed variable, or a `Potential`, which has no `distribution`.

    `count` is its `rows` with their repeats, and each row has `width` numbers. Only with
    `independent_rows` is the log-likelihood a sum of one term for each row.
    """

    name: str
    distribution: str
    rows: int
    count: float
    width: int = 1
    discrete: bool = False
    independent_rows: bool = True
    labels: tuple[str, ...] = ()
    is_binary: bool = False


@dataclass(frozen=True, eq=False)
class Traits:
    """What the form of a model says about its likelihood. Each default is the safe assumption."""

    # Each argument is a link of a linear predictor, in one of the usual families, so that least
    # squares gives a good start. That promises nothing about other peaks.
    regression: bool = False
    concave: frozenset[str] | None = None  # the coefficients, by the theorem in `concavity.py`
    # The mean's parameters, in a Normal linear model with at most one unknown `sigma`.
    normal_mean: frozenset[str] | None = None
    nonsmooth: bool = False  # it has kinks, steps or walls
    layered: bool = False  # a hidden layer, whose units can be swapped and rescaled at no cost
    mixture: bool = False
    multiclass: bool = False  # a predictor for each class
    heavy_tailed: bool = True  # so that a peak may treat some rows as outliers
    # The parameters that set the noise's scale, and those that set its shape.
    scales: frozenset[str] = frozenset()
    shapes: frozenset[str] = frozenset()
    # The ends of each support that may be a circle.
    angles: Mapping[str, Sequence[np.ndarray]] = field(default_factory=dict)


def noise_parameters(
    arguments: Iterable[tuple[Distribution, str, frozenset[str]]], effect_scales: frozenset[str]
) -> dict[str, Any]:
    """`Traits.scales` and `Traits.shapes`, from the parameters in each of the data's arguments."""
    located, scales, shapes = set[str](), set[str](), set(effect_scales)
    for kind, name, unknowns in arguments:
        if name in (kind.location, "mu", "cutpoints"):
            located |= unknowns - effect_scales
        elif name == kind.scale:
            scales |= unknowns
        elif not kind.links(name):
            shapes |= unknowns
    return {"scales": frozenset(scales - located), "shapes": frozenset(shapes - located)}


class LogDensity(ABC):
    """The `prior` of a point `x`, and the likelihood of the coefficients `c` that it gives.

    Normal latent variables are kept apart, in the `effects` slices of a vector `z`, so that they
    can be integrated out. If some cannot be, all are part of `x`, and `not_integrable` maps each to
    the distribution that is the cause, if one is. `cost` is about how many microseconds the
    arithmetic of one evaluation takes, and `overhead` how many a call takes, whatever its batch.
    """

    prior: Prior
    traits: Traits
    likelihoods: Sequence[Likelihood]
    effects: Mapping[str, slice]
    effect_scales: frozenset[str]
    not_integrable: Mapping[str, str]
    cost: float
    overhead: float = 120.0

    @property
    def size(self) -> int:
        return self.prior.size

    @property
    def widest(self) -> int:
        """How many numbers the largest array of one point holds, where points come in batches."""
        return self.prior.widest

    @property
    def effect_count(self) -> int:
        return max((place.stop for place in self.effects.values()), default=0)

    @property
    def fewest_groups(self) -> float:
        return min((place.stop - place.start for place in self.effects.values()), default=np.inf)

    @property
    def observations(self) -> float:
        """The number of values that were observed, with repeats."""
        return sum(each.count * each.width for each in self.likelihoods)

    @cached_property
    def spreads(self) -> np.ndarray:
        """Which coordinates are the groups' scales, or the scales and shapes of the noise."""
        prior = self.prior
        return prior.mask(self.traits.scales) | prior.mask(self.traits.shapes) & prior.bounded

    @property
    @abstractmethod
    def latent(self) -> Latent:
        """Only if there are `effects`."""

    @abstractmethod
    def log_likelihood(self, c: np.ndarray, z: np.ndarray | None = None) -> np.ndarray:
        """For one coefficient vector or a batch. Without `z`, the effects are zero."""

    @abstractmethod
    def likelihood_gradient(
        self, c: np.ndarray, z: np.ndarray | None = None
    ) -> tuple[float, np.ndarray]:
        """The log-likelihood, and its gradient in the coefficients."""

    @abstractmethod
    def likelihood_hessian(
        self, c: np.ndarray, moves: np.ndarray, z: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Along the columns of `moves`; and the size that its diagonal would have if nothing
        cancelled, which shows what is rounding error.
        """

    @abstractmethod
    def parameters(self, x: np.ndarray, choice: Any = 0, z: np.ndarray | None = None) -> Values:
        """The PyMC model's free variables."""

    @abstractmethod
    def evaluator(self, quantities: Sequence[Quantity]) -> Callable[..., list[np.ndarray]]:
        """A function of a batch of `x`, `choice` and `z`, which gives each quantity's values."""

    @abstractmethod
    def prior_draws(self, count: int, generator: np.random.Generator, given: Values) -> Values:
        """Of the `prior`'s parameters, with the `given` ones held."""

    @abstractmethod
    def pointwise(
        self, x: np.ndarray, choice: Any, z: np.ndarray | None = None
    ) -> list[np.ndarray]:
        """For each of the `likelihoods`, its log density by point and row."""

    # What follows serves only to find starts, and to tell what a search has found.

    @abstractmethod
    def columns(self) -> list[np.ndarray]:
        """Some of the data, near whose values a location or a threshold may lie."""

    @abstractmethod
    def residuals(self) -> list[tuple[Callable[[np.ndarray], np.ndarray], np.ndarray, Any]]:
        """For each likelihood that has a location: that as a function of a batch of `c`, the
        response, and the rows' weights.
        """

    @abstractmethod
    def mixture_weights(self, x: np.ndarray, choice: int) -> list[tuple[np.ndarray, float]]:
        """Each mixture's, with its number of rows."""

    @abstractmethod
    def predictor_changes(self, c: np.ndarray, moves: np.ndarray) -> tuple[np.ndarray, bool] | None:
        """How each row's linear predictor, and all else in the likelihood, changes along the
        columns of `moves`; and whether only one predictor for each row does. None if unknown.
        """

    @abstractmethod
    def preconditioner(self, objective: Any, kinked: np.ndarray) -> Callable[[np.ndarray], Axes]:
        """Axes for first-order steps from a point, found without a Hessian."""

    def unsaturated(self, x: np.ndarray, move: np.ndarray, choice: int) -> np.ndarray:
        """`move`, shortened where it would carry a hidden layer's units to their limits."""
        return move

    def thinned(self, rows: int) -> "LogDensity":
        """The model of about `rows` rows, for exploring; itself if it is small or cannot be cut."""
        return self
