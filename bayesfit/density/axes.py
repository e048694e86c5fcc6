"""Coordinates in which a large model's curvature is about 1."""

from dataclasses import dataclass

import numpy as np

LEAST_CURVATURE = 1e-200  # a product of two scales from less would be close to overflow


@dataclass(frozen=True, eq=False)
class Axes:
    """A linear map from steps to moves of the point.

    Each coordinate is multiplied by its entry in `scales`, and those in each column of a block's
    places by its factor. Then the `intercepts` move by `shear @ move`, which centres the columns.
    """

    scales: np.ndarray
    blocks: tuple[tuple[np.ndarray, np.ndarray], ...]
    intercepts: np.ndarray
    shear: np.ndarray

    @classmethod
    def diagonal(cls, scales: np.ndarray) -> "Axes":
        return cls(scales, (), np.zeros(0, np.intp), np.zeros((0, len(scales))))

    def centred_slope(self, gradient: np.ndarray) -> np.ndarray:
        return gradient + gradient[self.intercepts] @ self.shear

    def move(self, step: np.ndarray) -> np.ndarray:
        move = step * self.scales
        for places, factor in self.blocks:
            move[places] = factor @ move[places]
        move[self.intercepts] += self.shear @ move
        return move

    def slope(self, gradient: np.ndarray) -> np.ndarray:
        """The transpose of `move`."""
        slope = self.centred_slope(gradient)
        for places, factor in self.blocks:
            slope[places] = factor.T @ slope[places]
        return slope * self.scales


def inverse_root(curvatures: np.ndarray) -> np.ndarray:
    """The scale that each curvature gives, or 1 where there is none."""
    is_usable = (curvatures > LEAST_CURVATURE) & np.isfinite(curvatures)
    return np.where(is_usable, curvatures, 1.0) ** -0.5
