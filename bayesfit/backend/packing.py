"""Several arrays as one vector."""

from collections.abc import Sequence
from math import prod

import numpy as np


class Packing:
    """Arrays of those shapes, one after another. All may have a leading axis of points."""

    def __init__(self, shapes: Sequence[tuple[int, ...]]) -> None:
        ends = np.cumsum([0, *map(prod, shapes)]).tolist()
        self.shapes, self.size = list(shapes), ends[-1]
        self.slices = list(map(slice, ends, ends[1:]))
        self._places = [p if s else p.start for p, s in zip(self.slices, shapes, strict=True)]

    def split(self, x: np.ndarray) -> list[np.ndarray]:
        return [
            x[..., place] if len(shape) < 2 else x[..., place].reshape(*x.shape[:-1], *shape)
            for place, shape in zip(self._places, self.shapes, strict=True)
        ]

    def join(self, parts: Sequence[np.ndarray], batch: tuple[int, ...] = ()) -> np.ndarray:
        """A part that lacks the `batch` axis is repeated along it."""
        if not batch:
            return np.concatenate([np.empty(0), *parts], axis=None)
        x = np.empty((*batch, self.size))
        for part, place, shape in zip(parts, self.slices, self.shapes, strict=True):
            x[..., place] = part.reshape(*part.shape[: part.ndim - len(shape)], prod(shape))
        return x
