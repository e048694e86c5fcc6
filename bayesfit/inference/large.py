"""Models with too many parameters for a Hessian, or too much symmetry for one to mean anything."""

import numpy as np

from bayesfit.compiler.density import Density
from bayesfit.inference.mode import Mode
from bayesfit.inference.objective import Objective
from bayesfit.inference.pymc_search import find_map

MOST_FOR_A_HESSIAN = 2_500


def is_large(density: Density) -> bool:
    return density.size > MOST_FOR_A_HESSIAN or density.traits.layered


def break_symmetry(objective: Objective, x: np.ndarray) -> np.ndarray:
    """Hidden units that start alike stay alike, so each weight starts at its own small value."""
    if not objective.density.traits.layered:
        return x
    generator, x = np.random.default_rng(0), x.copy()
    for parameter in objective.prior.continuous:
        place = objective.prior.slices[parameter.name]
        if parameter.shape and np.ptp(x[place]) == 0:
            x[place] += generator.normal(0, 0.5 / np.sqrt(parameter.shape[0]), len(x[place]))
    return x


def first_order(objective: Objective, x: np.ndarray) -> Mode:
    level = objective.value(x)

    def gradient(move: np.ndarray) -> tuple[float, np.ndarray]:
        return objective.gradient(x + move)

    x = x + find_map(gradient, len(x), maxiter=3000, maxfun=6000, gtol=1e-6, ftol=1e-10)
    value, slope = objective.gradient(x)
    settled = np.abs(slope).max() < 1e-4 * (1 + value - level)
    return Mode(x, value, objective.choice, None, "found" if settled else "not_converged")
