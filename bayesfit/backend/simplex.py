"""Stick breaking, which maps the whole space onto the vectors of shares.

PyMC's own map moves every coordinate when one share vanishes. Here each edge of the simplex is the
edge of one coordinate, so a share of exactly zero can be found.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform


class StickBreaking(Transform):
    name = "sticks"
    ndim_supp = 1

    def __init__(self, count: int) -> None:
        self.offsets = np.log(np.arange(count - 1, 0, -1))  # so that zero gives equal shares

    def _logs(self, value: Any) -> tuple[Any, Any]:
        """The log of each break's fraction, and of the stick that is left after it."""
        odds = value - self.offsets
        return -pt.softplus(-odds), pt.cumsum(-pt.softplus(odds), axis=-1)

    def backward(self, value: Any, *inputs: Any) -> Any:
        taken, left = self._logs(value)
        none = pt.zeros_like(value[..., :1])
        return pt.exp(pt.concatenate([taken, none], -1) + pt.concatenate([none, left], -1))

    def forward(self, value: Any, *inputs: Any) -> Any:
        after = pt.cumsum(value[..., :0:-1], axis=-1)[..., ::-1]
        return pt.log(value[..., :-1]) - pt.log(after) + self.offsets

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        taken, left = self._logs(value)
        return (taken + left).sum(axis=-1)
