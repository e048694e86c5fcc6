"""The latent variables' Normal approximation, at many values of the other parameters."""

from typing import Any

import numpy as np

from bayesfit.density.latent import Latent, Normal

_BATCH_CELLS = 100_000  # so that a batch's arrays stay in the processor's cache


class Conditionals:
    """It is best near the coefficients `anchor`. `given` takes at most `batch` of them."""

    def __init__(self, latent: Latent, anchor: np.ndarray) -> None:
        self.latent, self.given = latent, latent.approximation(anchor)
        self._typical = np.random.default_rng(0).choice([-1.0, 1.0], latent.layout.count)
        self.batch = max(_BATCH_CELLS // latent.cells, 1) if latent.layout.is_dense else 1

    def log_weight(self, normal: Normal, z: np.ndarray) -> Any:
        """The joint log density, in the standardized noise that gives `z`."""
        return self.latent.joint(normal.base, normal.c, z) - normal.factor.half_log_determinant

    def each_batch(self, c: np.ndarray) -> Any:
        for start in range(0, len(c), self.batch):
            place = slice(start, start + self.batch) if self.batch > 1 else start
            yield place, self.given(c[place])

    def log_marginals(self, c: np.ndarray) -> np.ndarray:
        """Exact for Normal effects. Otherwise an average over one typical draw and its mirror
        image, which feels how the likelihood's curvature changes, as the mean alone would not.
        """
        values = np.empty(len(c))
        for place, normal in self.each_batch(c):
            if self.latent.is_gaussian:
                values[place] = self.log_weight(normal, normal.mean)
            else:
                move = normal.factor.colour(np.broadcast_to(self._typical, normal.mean.shape))
                pair = [self.log_weight(normal, normal.mean + side * move) for side in (1, -1)]
                values[place] = np.mean(pair, axis=0)
        return values

    def draw(self, c: np.ndarray, noise: np.ndarray) -> np.ndarray:
        z = np.empty_like(noise)
        for place, normal in self.each_batch(c):
            z[place] = normal.mean + normal.factor.colour(noise[place])
        return z
