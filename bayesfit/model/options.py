"""What binding needs to know besides a spec and its data."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class Options:
    """`latent` names the parameters with fixed priors that are integrated out; None leaves that to
    `find_latent`. `turns` say how far each angle's support is moved round. `format_1` reads the
    spec as the fits in that format did: docs/saving.md lists the differences.
    """

    weights: str | None = None
    latent: tuple[str, ...] | None = None
    turns: Mapping[str, np.ndarray] = field(default_factory=dict)
    format_1: bool = False
