"""What a fit says of its model, as plain data: enough to show the results without the model."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesfit.density.estimands import Estimands
from bayesfit.density.general.prior import graph_prior
from bayesfit.density.log_density import Likelihood
from bayesfit.density.structured.prior import spec_prior
from bayesfit.errors import listing
from bayesfit.model.bound import Bound, Observed, Quantity
from bayesfit.wrapping.wrapped import Wrapped

_LONGEST_RESPONSE = 24  # characters of an expression that still reads as a name


@dataclass(frozen=True, eq=False)
class Outline:
    """`responses` names each of the `likelihoods` for a reader. `is_continuous` unless every
    unknown is discrete. `candidates` has the discrete rows' values in each combination, whose
    prior probabilities are `shares`, or NaN if those depend on other parameters.
    """

    is_pymc: bool
    text: str
    likelihoods: tuple[Likelihood, ...]
    responses: tuple[str, ...]
    notes: tuple[str, ...]
    quantities: tuple[Quantity, ...]
    has_parameters: bool
    is_continuous: bool
    candidates: np.ndarray
    shares: np.ndarray

    def choices(self) -> list[tuple[str, tuple[float, ...], np.ndarray]]:
        """Each discrete row, its candidates, and its value in each combination."""
        rows = [(row, q) for q in self.quantities if q.kind == "choice" for row in q.rows]
        return [
            (row, q.candidates, own) for (row, q), own in zip(rows, self.candidates.T, strict=True)
        ]


def _response(bound: Bound, line: Observed) -> str:
    """`log(y)`, or the column of labels, in place of the name that a formula made up for it."""
    if line.labels and len(line.value.columns) == 1:
        return line.value.columns[0]
    definition = bound.spec.declarations.get(line.name)
    if definition is None or definition.random:
        return line.name
    text = definition.right.span.text
    return text if len(text) <= _LONGEST_RESPONSE else line.name


def _shares(model: Bound | Wrapped, rows: Estimands) -> np.ndarray:
    prior = rows.density.prior
    discrete = {parameter.name for parameter in prior.discrete}
    if not discrete or any(parameter.parents - discrete for parameter in prior.discrete):
        return np.full(len(prior.combinations), np.nan)
    if isinstance(model, Bound):
        alone = spec_prior(model.with_role("choice"))
    else:
        alone = graph_prior(model, [each for each in model.parameters if each.states])
    heights = [alone.forward(np.zeros(0), i, "map")[0] for i in range(len(prior.combinations))]
    return special.softmax(np.array(heights, dtype=float))


def outline_of(model: Bound | Wrapped, rows: Estimands) -> Outline:
    density, notes = rows.density, []
    if isinstance(model, Bound):
        text, responses = str(model.spec), [_response(model, line) for line in model.observed]
        latent = model.options.latent
    else:
        text, responses = model.text, [each.name for each in density.likelihoods]
        latent = tuple(density.effects)
        if model.left_out:
            notes.append(
                f"Summed out, as nothing observed depends on it: {listing(model.left_out)}. "
                "pm.sample_posterior_predictive can draw it."
            )
    if latent:
        notes.insert(0, f"Latent, and so integrated out of the MLE and the MAP: {listing(latent)}")
    every, candidates = np.arange(len(density.prior.combinations)), np.zeros((1, 0))
    with np.errstate(all="ignore"):
        if density.prior.discrete:
            points = np.tile(density.prior.centre(), (len(every), 1))
            candidates = rows(points, every)[:, rows.kinds == "choice"]
        shares = _shares(model, rows)
    return Outline(
        isinstance(model, Wrapped),
        text,
        tuple(density.likelihoods),
        tuple(responses),
        tuple(notes),
        model.quantities,
        bool(density.size),
        bool(density.size or density.effects),
        candidates,
        shares,
    )
