"""NUTS, by nutpie, in coordinates whitened by the curvature at the mode."""

import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle
from typing import Any

import numpy as np

from bayesfit.optimize.mode import Mode
from bayesfit.sampling.chains import CHAINS, Chains
from bayesfit.sampling.progress import Progress
from bayesfit.sampling.target import MarginalPosterior
from bayesfit.sampling.whitened import Whitened
from bayesfit.sampling.witnesses import Witnesses

_STATS = {
    "diverging": "diverging",
    "energy": "energy",
    "logp": "lp",
    "depth": "tree_depth",
    "n_steps": "n_steps",
    "step_size": "step_size",
}


class Nuts:
    name = "NUTS"

    def __init__(
        self,
        target: MarginalPosterior,
        modes: Sequence[Mode],
        witnesses: Witnesses | None,
        generator: np.random.Generator,
        progress: Progress,
    ) -> None:
        self.generator, self.progress = generator, progress
        self.space = space = Whitened(
            target, modes[0], "integrated" if target.is_exact else "standardized"
        )
        self.is_whitened = space.basis is not None
        is_easy = self.is_whitened and modes[0].is_regular and not target.density.not_integrable
        self.accept, self.tune = 0.8, 200 if is_easy else 500
        points = np.array([mode.inside for mode in modes[:CHAINS]])
        if witnesses is not None and witnesses.is_whole:
            points = np.vstack([points, witnesses.starts(CHAINS, generator)])
        moves = (points - space.centre).T
        self.starts = (moves if space.basis is None else np.linalg.solve(space.basis, moves)).T

    def draws_needed(self, ess: float) -> tuple[int, int]:
        draws = int(ess * (0.45 if self.tune < 500 else 1))
        origin = np.zeros(self.space.count)
        self.space.log_density(origin + 0.01)  # links the programs
        began = time.perf_counter()
        self.space.log_density(origin)
        steps = 12 if self.is_whitened else 250
        self.progress.announce((time.perf_counter() - began) * steps * CHAINS * (draws + self.tune))
        return draws, 1

    def be_more_careful(self) -> None:
        self.accept, self.tune = 1 - (1 - self.accept) / 5, max(self.tune, 500)

    def _sample(self, draws: int) -> Any:
        import nutpie
        from nutpie.compiled_pyfunc import from_pyfunc

        count, starts = self.space.count, cycle(self.starts)

        def start(seed: int) -> np.ndarray:
            generator = np.random.default_rng(seed)
            u = generator.uniform(-1, 1, count) * (1.0 if self.is_whitened else 0.05)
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
        # With more dimensions than a window has draws, the learnt correlations are noise.
        learns_correlations = self.tune >= 500 and self.is_whitened and count <= 100
        # One core: the density is Python code, for which threads would only queue.
        run = nutpie.sample(
            model,
            draws=draws,
            tune=self.tune,
            chains=CHAINS,
            cores=1,
            seed=int(self.generator.integers(2**62)),
            target_accept=self.accept,
            adaptation="low_rank" if learns_correlations else "diag",
            maxdepth=8 if self.is_whitened else 10,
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
                    return run.wait(timeout=0.2)
        except BaseException:
            with suppress(Exception):
                run.cancel()
            raise

    def run(self, draws: int, thinning: int = 1) -> Chains:
        """A fresh run: nutpie cannot continue a chain."""
        trace = self._sample(draws * thinning)
        u = np.asarray(trace["posterior"]["u"])[:, ::thinning]
        stats = {
            new: np.asarray(trace["sample_stats"][old])[:, ::thinning]
            for old, new in _STATS.items()
        }
        return self.space.chains(u, stats, self.generator)
