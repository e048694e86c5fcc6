"""NUTS, by nutpie, in coordinates whitened by the curvature at the mode."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import special

from bayesfit.inference.marginal import make_objective
from bayesfit.inference.mode import Mode
from bayesfit.sampling.chains import CHAINS, Chains
from bayesfit.sampling.charts import full_basis
from bayesfit.sampling.progress import Progress
from bayesfit.sampling.target import Target, draw_choices

_STATS = {
    "diverging": "diverging",
    "energy": "energy",
    "logp": "lp",
    "depth": "tree_depth",
    "n_steps": "n_steps",
    "step_size": "step_size",
}


class Nuts:
    """A position holds the parameters and then, unless they integrate out exactly, the effects."""

    name = "NUTS"

    def __init__(
        self,
        target: Target,
        modes: Sequence[Mode],
        generator: np.random.Generator,
        progress: Progress,
    ) -> None:
        self.target, self.generator, self.progress = target, generator, progress
        density, mode = target.density, modes[0]
        self.size, self.centre = density.size, mode.inside
        self.basis = None if mode.basis is None else full_basis(mode)
        if self.basis is not None and self.basis.shape[1] != self.size:
            self.basis = None
        self.accept, self.tune = (
            0.8,
            200 if self.basis is not None and mode.is_regular and not density.tangled else 500,
        )
        self.objectives = [make_objective(density, "posterior", k) for k in target.choices]
        self.effect_count = 0 if target.is_exact else density.effect_count
        self.starts = [np.zeros(self.size)]
        if self.basis is not None:
            self.starts = [
                np.linalg.solve(self.basis, other.inside - self.centre) for other in modes
            ]
        if self.effect_count:
            self.normal = target.conditionals.given(
                target.coefficients(self.centre, mode.choice)[1]
            )
            # The effects follow the other parameters, to first order.
            steps = 0.01 * (np.eye(self.size) if self.basis is None else self.basis).T
            means = [
                target.conditionals.given(
                    target.coefficients(self.centre + step, mode.choice)[1]
                ).mean
                for step in steps
            ]
            self.drift = (
                np.reshape(means, (self.size, self.effect_count)) - self.normal.mean
            ).T / 0.01

    def _x(self, u: np.ndarray) -> np.ndarray:
        u = u[..., : self.size]
        return self.centre + (u if self.basis is None else u @ self.basis.T)

    def _z(self, u: np.ndarray) -> np.ndarray:
        return (
            self.normal.mean
            + self.drift @ u[: self.size]
            + self.normal.factor.colour(u[self.size :])
        )

    def _one_choice(self, u: np.ndarray, choice: int) -> tuple[float, np.ndarray]:
        x, objective = self._x(u), self.objectives[choice]
        if not self.effect_count:
            value, gradient = objective.gradient(x)
            return value, gradient if self.basis is None else gradient @ self.basis
        z, (rest, c) = self._z(u), objective.forward(x)
        value, pull, in_effects = self.target.density.likelihood_gradient(c, z)
        value, gradient = objective.checked(float(value + rest - z @ z / 2), x, pull)
        gradient, in_effects = (
            gradient if self.basis is None else gradient @ self.basis,
            in_effects - z,
        )
        return value, np.concatenate(
            [gradient + in_effects @ self.drift, self.normal.factor.whiten(in_effects)]
        )

    def log_density(self, u: np.ndarray) -> tuple[float, np.ndarray]:
        with np.errstate(all="ignore"):
            if len(self.objectives) == 1:
                return self._one_choice(u, 0)
            values, gradients = zip(
                *(self._one_choice(u, k) for k in self.target.choices), strict=True
            )
            return float(np.logaddexp.reduce(values)), np.nan_to_num(
                special.softmax(values) @ np.nan_to_num(gradients)
            )

    def draws_needed(self, ess: float) -> tuple[int, int]:
        draws = int(ess * (0.45 if self.tune < 500 else 1))
        origin = np.zeros(self.size + self.effect_count)
        self.log_density(origin + 0.01)  # links the programs
        began = time.perf_counter()
        self.log_density(origin)
        steps = 12 if self.basis is not None else 250
        self.progress.announce((time.perf_counter() - began) * steps * CHAINS * (draws + self.tune))
        return draws, 1

    def be_more_careful(self) -> None:
        self.accept, self.tune = 1 - (1 - self.accept) / 5, max(self.tune, 500)

    def _sample(self, draws: int) -> Any:
        import nutpie
        from nutpie.compiled_pyfunc import from_pyfunc

        count = self.size + self.effect_count

        def start(seed: int) -> np.ndarray:
            generator = np.random.default_rng(seed)
            u = generator.uniform(-1, 1, count) * (1.0 if self.basis is not None else 0.05)
            u[: self.size] += self.starts[generator.integers(len(self.starts))]
            return u

        model = from_pyfunc(
            count,
            lambda: self.log_density,
            lambda *_: lambda u: {"u": np.array(u)},
            [np.dtype("float64")],
            [(count,)],
            ["u"],
            make_initial_point_fn=start,
        )
        total = CHAINS * (draws + self.tune)
        # With more dimensions than a window has draws, the learnt correlations are noise.
        learns_correlations = self.tune >= 500 and self.basis is not None and count <= 100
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
            maxdepth=10 if self.basis is None else 8,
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
        if not self.effect_count:
            return self.target.completed(self._x(u), stats, self.generator)
        points = u.reshape(-1, u.shape[2])
        choice = np.zeros(len(points), dtype=int)
        if len(self.objectives) > 1:
            logs = np.array(
                [[self._one_choice(p, k)[0] for k in self.target.choices] for p in points]
            )
            choice, stats["choice_shares"] = draw_choices(logs, len(points), self.generator)
        z = np.array([self._z(point) for point in points]).reshape(*u.shape[:2], -1)
        return Chains(self._x(u), z, choice.reshape(u.shape[:2]), stats)
