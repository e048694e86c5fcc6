"""A stand-in for a peak at which some groups' variance is 0, or their correlation is 1.

With few groups that value is only a guess, and an interval must allow for others. But the
likelihood has no slope or curvature there to show the way, as it does a little further in.
"""

from weakref import WeakKeyDictionary

import numpy as np

from bayesfit.density.marginal import make_objective
from bayesfit.density.objective import Objective
from bayesfit.density.prior import Target
from bayesfit.optimize.classify_optimum import UNCERTAIN_LOG
from bayesfit.optimize.mode import Mode
from bayesfit.optimize.newton import newton, whiten
from bayesfit.optimize.tolerances import FLAT_LOG_MOVE

# With this many rows or groups behind every spread, t is within 0.5% of the Normal for every row.
MANY = 300
_SURE_LOG = 0.3  # a logarithm with this standard error is moved only a tenth by the penalty
_FOUND: WeakKeyDictionary[Mode, Mode] = WeakKeyDictionary()
_ROUGHLY = (0.01, 25)  # Newton's tolerance and steps: a tenth of an error will do for a stand-in


def _scales(objective: Objective) -> np.ndarray:
    return objective.prior.mask(objective.density.effect_scales) & objective.bounded


def _is_loose(mode: Mode, error: float) -> np.ndarray:
    """Which coordinates have a larger standard error, or none."""
    assert mode.basis is not None
    loose = np.linalg.norm(mode.basis, axis=1) > error
    if mode.edge is not None:
        loose |= mode.edge != 0
    if mode.flat is not None:
        loose |= np.abs(mode.flat).max(axis=1) > FLAT_LOG_MOVE
    return loose


def is_singular(objective: Objective, mode: Mode) -> bool:
    is_few = objective.density.fewest_groups < MANY
    return is_few and bool(_is_loose(mode, UNCERTAIN_LOG)[_scales(objective)].any())


def interior_peak(objective: Objective, mode: Mode) -> Mode:
    """The nearest peak under a penalty that vanishes on the edges (Chung et al. 2013)."""
    if mode not in _FOUND:
        target: Target = "interior" if objective.target == "mle" else "posterior"
        penalized = make_objective(objective.density, target, mode.choice)
        endless = np.zeros((len(mode.x), 0)) if mode.runaway is None else mode.runaway[:, None]
        # The penalty would carry off a shape whose likelihood levels out, such as `alpha` or `nu`.
        shapes = objective.bounded & ~_scales(objective) & _is_loose(mode, _SURE_LOG)
        held = np.hstack([endless, np.eye(len(mode.x))[:, shapes]])
        end = newton(penalized, mode.off_edges, held, [], *_ROUGHLY)
        _FOUND[mode] = Mode(end.x, end.value, mode.choice, whiten(penalized, end.x, endless).basis)
    return _FOUND[mode]
