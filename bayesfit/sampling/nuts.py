"""NUTS (Hoffman and Gelman 2014), by nutpie, whitened by the curvature at the mode."""

import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle
from typing import Any

import numpy as np

from bayesfit.optimize.mode import Mode
from bayesfit.sampling.chains import CHAINS, Chains
from bayesfit.sampling.particles import Particles
from bayesfit.sampling.progress import Progress
from bayesfit.sampling.target import MarginalPosterior
from bayesfit.sampling.whitened import Whitened

_STATS = {
    "diverging": "diverging",
    "energy": "energy",
    "logp": "lp",
    "depth": "tree_depth",
    "n_steps": "n_steps",
    "step_size": "step_size",
}
_TARGET_ACCEPT, _CAUTION = 0.8, 5  # Stan's default; and how many times fewer rejections on a retry
# Warm-up draws, and draws in a chain for each effective one: less where whitening did the tuning.
_SHORT_TUNE, _FULL_TUNE, _EASY_DRAWS = 200, 500, 0.45
# With a whitening, and without one: the deepest tree, the starts' jitter, and a guess at a draw's
# gradients. Unknown scales need longer paths, and could make a wide start impossible.
_IF_WHITENED, _IF_NOT = (8, 1.0, 12), (10, 0.05, 250)
_MOST_CORRELATED = 100  # with more dimensions than a window has draws, correlations are noise
_POLL_SECONDS = 0.2  # so that Ctrl-C is felt at once


class Nuts:
    name = "NUTS"

    def __init__(
        self,
        target: MarginalPosterior,
        modes: Sequence[Mode],
        particles: Particles | None,
        generator: np.random.Generator,
        progress: Progress,
    ) -> None:
        self.generator, self.progress = generator, progress
        space = Whitened(target, modes[0], "integrated" if target.is_exact else "standardized")
        self.space, self.is_whitened = space, space.basis is not None
        is_easy = self.is_whitened and modes[0].is_regular and not target.density.not_integrable
        self.accept, self.tune = _TARGET_ACCEPT, _SHORT_TUNE if is_easy else _FULL_TUNE
        self.depth, self.jitter, self.steps = _IF_WHITENED if self.is_whitened else _IF_NOT
        points = np.array([mode.inside for mode in modes[:CHAINS]])
        if particles is not None and particles.is_whole:
            points = np.vstack([points, particles.starts(CHAINS, generator)])
        moves = (points - space.centre).T
        self.starts = (moves if space.basis is None else np.linalg.solve(space.basis, moves)).T

    def draws_needed(self, ess: float) -> tuple[int, int]:
        draws = int(ess * (_EASY_DRAWS if self.tune < _FULL_TUNE else 1))
        origin = np.zeros(self.space.count)
        self.space.log_density(origin + 0.01)  # links the programs
        began = time.perf_counter()
        self.space.log_density(origin)
        seconds = time.perf_counter() - began
        self.progress.announce(seconds * self.steps * CHAINS * (draws + self.tune))
        return draws, 1

    def be_more_careful(self, diverged: bool) -> None:
        self.accept = 1 - (1 - self.accept) / _CAUTION if diverged else self.accept
        self.tune = _FULL_TUNE

    def _sample(self, draws: int) -> Any:
        import nutpie
        from nutpie.compiled_pyfunc import from_pyfunc

        count, starts = self.space.count, cycle(self.starts)

        def start(seed: int) -> np.ndarray:
            generator = np.random.default_rng(seed)
            u = generator.uniform(-1, 1, count) * self.jitter
            u[: self.space.size] += next(starts)
            return u

        model = from_pyfunc(
            count,
            lambda: self.space.log_density,
            lambda *_: lambda u: {"u": np.array(u)},
            [np.dtype("float64")],
            [(count,)],
            ["u"],
            make_initial_point_fn=start,
        )
        total = CHAINS * (draws + self.tune)
        low_rank = self.tune >= _FULL_TUNE and self.is_whitened and count <= _MOST_CORRELATED
        # One core: the density is Python code, for which threads would only queue.
        run = nutpie.sample(
            model,
            draws=draws,
            tune=self.tune,
            chains=CHAINS,
            cores=1,
            seed=int(self.generator.integers(2**62)),
            target_accept=self.accept,
            adaptation="low_rank" if low_rank else "diag",
            maxdepth=self.depth,
            save_warmup=False,
            progress_bar=False,
            progress_callback=lambda chains: self.progress.update(
                "Sampling by NUTS", sum(c.finished_draws for c in chains), total
            ),
            blocking=False,
        )
        try:
            while True:
                with suppress(TimeoutError):
                    return run.wait(timeout=_POLL_SECONDS)
        except BaseException:
            with suppress(Exception):
                run.cancel()
            raise

    def run(self, draws: int, thinning: int = 1) -> Chains:
        """A fresh run: nutpie cannot continue a chain."""
        trace, kept = self._sample(draws * thinning), np.s_[:, ::thinning]
        u = np.asarray(trace["posterior"]["u"])[kept]
        stats = {new: np.asarray(trace["sample_stats"][old])[kept] for old, new in _STATS.items()}
        return self.space.chains(u, stats, self.generator)
