"""Chooses a sampler, and runs it until the draws can be trusted or the budget is spent."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from bayesfit.compiler.rows import Rows
from bayesfit.errors import listing
from bayesfit.inference.findings import Finding
from bayesfit.inference.mode import Mode
from bayesfit.inference.search import Search
from bayesfit.sampling.chains import MOST_R_HAT, Chains, Sampler, diagnose
from bayesfit.sampling.charts import full_basis
from bayesfit.sampling.gibbs import Gibbs
from bayesfit.sampling.metropolis import Metropolis, log_mass
from bayesfit.sampling.nuts import Nuts
from bayesfit.sampling.progress import Progress
from bayesfit.sampling.propriety import heaviest_slice, improper_parameters
from bayesfit.sampling.target import Exact, Target
from bayesfit.sampling.walk import MOST_PARAMETERS, Walk

_ROUNDS = 4
_NUTS_ROUNDS = 3
_MOST_GRADIENTS = 400_000  # a NUTS run that took more is not repeated
_MOST_STORED = 10  # draws in a chain, as a multiple of the wanted ESS
_MOST_JUDGED = 400


@dataclass(frozen=True)
class Settings:
    sampler: str = "auto"
    ess: int = 1000
    draws: int | None = None
    seed: int = 0
    progress: bool | None = None


@dataclass(frozen=True, eq=False)
class Sample:
    """`chains` is None if there is no posterior. `ess` and `r_hat` are NaN where not judged."""

    chains: Chains | None
    sampler: str
    findings: tuple[Finding, ...]
    ess: np.ndarray | None = None
    r_hat: np.ndarray | None = None


def row_draws(rows: Rows, chains: Chains) -> np.ndarray:
    """With the axes row, chain and draw."""
    return np.ascontiguousarray(rows(*chains.flat()).T).reshape(-1, *chains.choice.shape)


class _Judged:
    """Chains with their diagnostics. Of very many rows, those that look worst are judged."""

    def __init__(self, rows: Rows, chains: Chains, wanted: int) -> None:
        self.chains = chains
        draws = row_draws(rows, chains)
        judged = np.isfinite(draws).all(axis=(1, 2))
        if len(draws) > _MOST_JUDGED:
            offsets = draws - draws.mean(axis=(1, 2), keepdims=True)
            lagged = np.einsum("rcd,rcd->r", offsets[..., 1:], offsets[..., :-1])
            stickiness = np.nan_to_num(lagged / np.einsum("rcd,rcd->r", offsets, offsets))
            stickiness += (rows.kinds != "effect") * 0.2
            judged &= stickiness >= np.sort(stickiness)[-_MOST_JUDGED]
        self.ess, self.r_hat = np.full((2, len(draws)), np.nan)
        self.ess[judged], self.r_hat[judged] = diagnose(draws[judged])
        # Rows that were not judged need a margin.
        self.wanted = wanted * (1.2 if len(draws) > _MOST_JUDGED else 1)
        self.failing = (self.ess < self.wanted) | (self.r_hat > MOST_R_HAT)
        self.divergences = int(chains.stats.get("diverging", np.zeros(1)).sum())

    @property
    def growth(self) -> float:
        """How many times as long the chains should be."""
        by_r_hat = (np.nanmax(self.r_hat) - 1) / (MOST_R_HAT - 1)
        return float(np.clip(1.25 * max(self.wanted / np.nanmin(self.ess), by_r_hat), 1.3, 4))


def sample(rows: Rows, found: Search, settings: Settings) -> Sample:
    density, best = rows.density, found.best
    generator = np.random.default_rng(settings.seed)
    with np.errstate(all="ignore"), Progress(settings.progress) as progress:
        modes = _massive(found.modes)
        if best.status == "unbounded":
            best = heaviest_slice(density, best)
            modes = modes or _massive([best])
        if improper := improper_parameters(density, best):
            return Sample(None, "none", (_improper(rows, improper),))
        target = Target(density, modes[0] if modes else best)
        for sampler in _samplers(target, modes, settings, generator, progress):
            if isinstance(sampler, Nuts):
                result = _repeat(rows, sampler, settings)
            else:
                result = _extend(rows, sampler, settings)
            if not result.failing.any():
                break
        findings = (*_doubts(rows, result, settings), *_several_modes(rows, modes, result, sampler))
    return Sample(result.chains, sampler.name, findings, result.ess, result.r_hat)


def _massive(modes: Sequence[Mode]) -> list[Mode]:
    """The modes that hold some of the posterior's mass, the heaviest first."""
    usable = [
        mode
        for mode in modes
        if mode.basis is not None and mode.status != "unbounded" and np.isfinite(mode.value)
        if full_basis(mode).shape[1] == len(mode.x) and np.isfinite(log_mass(mode))
    ]
    usable.sort(key=lambda mode: -round(log_mass(mode), 3))
    return [mode for mode in usable if log_mass(mode) > log_mass(usable[0]) - 12]


def _samplers(
    target: Target,
    modes: list[Mode],
    settings: Settings,
    generator: np.random.Generator,
    progress: Progress,
) -> Iterator[Sampler]:
    """The samplers to try, the fastest first."""
    density = target.density
    if not density.size and target.is_exact:
        yield Exact(target, generator)
        return
    can_propose = modes and density.size and (target.is_exact or len(target.choices) == 1)
    if settings.sampler == "auto" and can_propose:
        progress.announce(target.cost * 4000 / 1e6)
        metropolis = Metropolis(target, modes, generator, progress)
        if metropolis.is_safe and target.is_exact:
            yield metropolis
        elif metropolis.is_safe and (gibbs := Gibbs(metropolis)).is_safe:
            yield gibbs
        few = density.size <= MOST_PARAMETERS
        if few and target.is_exact and density.traits.cornered:
            yield Walk(metropolis)
            return
        # With effects integrated out, a gradient costs as much as a hundred batched values.
        if few and target.is_exact and density.effects and density.size <= 6 and target.cost < 30:
            yield Walk(metropolis)
    yield Nuts(target, modes or [target.mode], generator, progress)


def _extend(rows: Rows, sampler: Sampler, settings: Settings) -> _Judged:
    draws, thinning = sampler.draws_needed(settings.ess)
    result = _Judged(rows, sampler.run(max(settings.draws or draws, 20), thinning), settings.ess)
    for _ in range(_ROUNDS):
        length = result.chains.length
        more = min(
            int(length * (result.growth - 1)) if result.failing.any() else 0,
            _MOST_STORED * settings.ess - length,
        )
        if more <= 0:
            break
        result = _Judged(rows, result.chains.followed_by(sampler.run(more, thinning)), settings.ess)
    return result


def _repeat(rows: Rows, nuts: Nuts, settings: Settings) -> _Judged:
    draws = max(nuts.draws_needed(settings.ess)[0], settings.draws or 0, 50)
    result = _Judged(rows, nuts.run(draws), settings.ess)
    for _ in range(_NUTS_ROUNDS - 1):
        # Chains this far apart are in different places, and more of the same would not join them.
        if not (result.failing.any() or result.divergences) or np.nanmax(result.r_hat) > 1.5:
            break
        if result.chains.stats["n_steps"].sum() > _MOST_GRADIENTS:
            break
        if result.divergences:
            nuts.be_more_careful()
        if result.failing.any():
            nuts.tune = max(nuts.tune, 500)
            # Chains shorter than this often miss the R-hat bar by chance.
            longer = max(int(draws * max(result.growth, 1.5)), 700)
            draws = min(longer, _MOST_STORED * settings.ess)
        result = _Judged(rows, nuts.run(draws), settings.ess)
    return result


def _improper(rows: Rows, parameters: list[str]) -> Finding:
    names = tuple(
        row
        for q in rows.quantities
        if q.kind != "named" and q.value.unknowns & set(parameters)
        for row in q.rows
    )
    return Finding(
        "not_converged",
        "posterior",
        names,
        f"There is no posterior: it is improper, with infinite mass in {listing(names)}. Either a "
        "flat prior leaves unbounded what the data does not bound, or the model fits its data "
        "exactly. Give a proper prior, such as a wide Normal, or a LogNormal for a spread.",
    )


def _doubts(rows: Rows, result: _Judged, settings: Settings) -> Iterator[Finding]:
    failing = (result.ess < settings.ess) | (result.r_hat > MOST_R_HAT)
    if names := rows.named(failing):
        apart = np.nanmax(result.r_hat) > 1.2
        yield Finding(
            "not_converged",
            "posterior",
            names,
            f"The chains did not reach the stated accuracy for {listing(names)} (bulk ESS "
            f"{np.nanmin(result.ess):,.0f}, R-hat {np.nanmax(result.r_hat):.3f}), even after "
            "longer runs, so do not trust the posterior. "
            + (
                "They are stuck in different modes: tell those apart with priors, or with Ordered."
                if apart
                else "Tighten the priors, or simplify the model."
            ),
        )
    elif result.divergences > result.chains.choice.size / 500:
        yield Finding(
            "not_converged",
            "posterior",
            rows.named(rows.kinds == "parameter"),
            f"NUTS diverged in {result.divergences:,} draws even with small steps, so the "
            "posterior may miss a narrow region. Tighten the priors; the pairs plot shows where.",
        )


def _several_modes(
    rows: Rows, modes: list[Mode], result: _Judged, sampler: Sampler
) -> Iterator[Finding]:
    """Peaks of one combination of choices, each with a real share of the mass, and far apart."""
    shares = special.softmax([log_mass(mode) for mode in modes]) if modes else []
    peaks = [
        m
        for m, share in zip(modes, shares, strict=True)
        if share > 0.02 and m.choice == modes[0].choice
    ]
    if len(peaks) < 2:
        return
    values = np.array([rows(mode.inside, mode.choice) for mode in peaks])
    errors = np.array(
        [np.linalg.norm(rows.slopes(m.inside, full_basis(m), m.choice), axis=1) for m in peaks]
    )
    apart = (np.abs(values[1:] - values[0]) > 1.5 * (errors[1:] + errors[0])).any(axis=0)
    if not (names := rows.named(apart & (rows.kinds == "parameter"))):
        return
    remedy = (
        "Look at fit.plot(), and tell the peaks apart with priors; in a mixture, declare the "
        "means as Ordered."
    )
    if not isinstance(sampler, Nuts):
        message = (
            f"The posterior of {listing(names)} has {len(peaks)} separate peaks. The draws cover "
            f"them, but a mean between peaks describes none. {remedy}"
        )
        yield Finding("several_modes", "posterior", names, message)
    elif not result.failing.any():
        message = (
            f"The posterior of {listing(names)} has {len(peaks)} separate peaks, which NUTS cannot "
            f"weigh against each other. {remedy}"
        )
        yield Finding("not_converged", "posterior", names, message)
