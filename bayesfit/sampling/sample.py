"""Chooses a sampler, and runs it until the draws can be trusted or the budget is spent."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from bayesfit.attempts import Attempt, counted
from bayesfit.density.estimands import Estimands
from bayesfit.errors import listing
from bayesfit.findings import Finding
from bayesfit.optimize.mode import Mode
from bayesfit.optimize.search import Search
from bayesfit.optimize.tolerances import NEGLIGIBLE_FALL
from bayesfit.sampling.chains import Chains, Sampler
from bayesfit.sampling.gibbs import Gibbs
from bayesfit.sampling.hamiltonian import Hamiltonian
from bayesfit.sampling.judging import MOST_R_HAT, Diagnostics
from bayesfit.sampling.metropolis import Metropolis, log_mass
from bayesfit.sampling.nuts import Nuts
from bayesfit.sampling.particles import Particles, gather
from bayesfit.sampling.progress import Progress
from bayesfit.sampling.propriety import heaviest_slice, improper_parameters
from bayesfit.sampling.reparameterization import full_basis
from bayesfit.sampling.tails import has_no_mean
from bayesfit.sampling.target import Exact, MarginalPosterior
from bayesfit.sampling.walk import MOST_PARAMETERS, Walk
from bayesfit.sampling.whitened import Whitened

_ROUNDS, _NUTS_ROUNDS = 5, 3  # extensions, and whole runs: by then more draws are not the cure
_SHORTEST = 700  # draws; shorter chains often miss the R-hat bar by chance
_MOST_GRADIENTS = 400_000  # a NUTS run that took more is not repeated
_SURE_LOG_SCALE = 0.1  # a scale that is known to 10% leaves no funnel
_WALKED = 10  # parameters, up to which a cheap model's walk is far quicker than NUTS
_CHEAP_TO_WALK = 30  # microseconds for a point
_MOST_UNVISITED = 0.03  # of the particles' weight, which is known only roughly
# For a Hamiltonian draw; with more, the samplers that follow it are as quick.
_MOST_GRADIENT_STEPS = {"centred": 5, "integrated": 12}
_MOST_STORED = 10  # draws in a chain, as a multiple of the wanted ESS
_FEWEST_DRAWS, _FEWEST_NUTS_DRAWS = 20, 50  # in a chain, for its diagnostics to mean anything
_MASS_DIGITS = 3  # in a log mass, so that rounding error does not reorder equal peaks
_USUAL_PROPOSALS = 4000  # for a warning of how long a run will take
_CALL_COST = 80  # microseconds that a single gradient takes beyond its arithmetic
_BREAK_EVEN = 0.7  # proposals' efficiency at which a gradient of the same cost would do as well
_FACTORING = 8  # gradients, about a Hamiltonian draw's cost, past which effects are not integrated
_LEAST_FOR_R_HAT = 300  # a lower ESS seldom brings R-hat under its bar, whatever was asked for
_TOO_SLOW = 3 * _MOST_STORED  # draws for an effective one; the budget is better spent on the next
_APART, _FAR_APART = 1.2, 1.5  # R-hats of chains in different places, which no more draws will join
# With this share of the wanted ESS, NUTS's tuning is sound. A run has a warm-up to repay, so its
# draws add at least this share, or a new one is this many times as long.
_SOUND, _LEAST_ADDED, _LEAST_GROWTH = 0.25, 0.6, 1.5
_DRAWS_FOR_A_DIVERGENCE = 500  # rarer ones leave out too little mass to move a 95% interval much
# A second peak matters with this share of the first's mass, this many summed errors away.
_REAL_SHARE, _SEPARATE = 0.02, 1.5


@dataclass(frozen=True)
class Settings:
    sampler: str = "auto"
    ess: int = 1000
    draws: int | None = None
    seed: int = 0
    progress: bool | None = None

    @property
    def most_draws(self) -> int:
        return _MOST_STORED * max(self.ess, _LEAST_FOR_R_HAT)


@dataclass(frozen=True, eq=False)
class Sample:
    """`chains` is None if there is no posterior. `ess` and `r_hat` are NaN where not judged.

    `checked` says what shows that the chains miss no region: a `theorem`, a survey of the `whole`
    prior, or a `partial` one; or it is empty.
    """

    chains: Chains | None
    sampler: str
    findings: tuple[Finding, ...]
    ess: np.ndarray | None = None
    r_hat: np.ndarray | None = None
    checked: str = ""
    attempts: tuple[Attempt, ...] = ()


def sample(rows: Estimands, found: Search, settings: Settings) -> Sample:
    density, best = rows.density, found.best
    generator = np.random.default_rng(settings.seed)
    with np.errstate(all="ignore"), Progress(settings.progress) as progress:
        modes = _massive(found.modes)
        if best.status == "unbounded":
            best = heaviest_slice(density, best)
            modes = modes or _massive([best])
        if improper := improper_parameters(density, best):
            unused = Attempt("sampling", "every sampler", False, "the posterior is improper")
            return Sample(None, "none", (_improper(rows, improper),), attempts=(unused,))
        target = MarginalPosterior(density, modes[0] if modes else best, modes[1:])
        particles = gather(found.populations, target.mode, generator)
        attempts: list[Attempt] = []

        def skip(name: str, reason: str) -> None:
            attempts.append(Attempt("sampling", name, False, reason))

        samplers = _samplers(target, modes, particles, settings, generator, progress, skip)
        for sampler, why in samplers:
            if isinstance(sampler, Nuts):
                result = _repeat(rows, sampler, settings)
            else:
                result = _extend(rows, sampler, settings)
            if not result.failing.any():
                attempts.append(Attempt("sampling", sampler.name, True, why))
                break
            ess, r_hat = np.nanmin(result.ess), np.nanmax(result.r_hat)
            skip(
                sampler.name,
                f"its chains reached a bulk ESS of {ess:,.0f} and an R-hat of {r_hat:.3f}, for "
                f"{result.wanted:,.0f} and {MOST_R_HAT} wanted",
            )
        else:  # the last sampler's draws are all that there is
            last = attempts.pop()
            attempts.append(replace(last, used=True, reason=f"{why}, though {last.reason}"))
        result.judge_the_rest()
        findings = list(_doubts(rows, result, settings))
        if not findings and not isinstance(sampler, Metropolis | Gibbs):  # which have weighed them
            findings += _unvisited(rows, result.chains, particles)
        is_weighed = not isinstance(sampler, Nuts) or target.symmetry.relates(modes)
        findings += [*_several_modes(rows, modes, result, is_weighed), *_heavy_tails(rows, result)]
    checked = "" if particles is None else "whole" if particles.is_whole else "partial"
    checked = "theorem" if found.has_one_peak else checked
    diagnostics = result.ess, result.r_hat, checked, tuple(attempts)
    return Sample(result.chains, sampler.name, tuple(findings), *diagnostics)


def _massive(modes: Sequence[Mode]) -> list[Mode]:
    """The modes that hold some of the posterior's mass, the heaviest first."""
    usable = [
        mode
        for mode in modes
        if mode.basis is not None and mode.status != "unbounded" and np.isfinite(mode.value)
        if full_basis(mode).shape[1] == len(mode.x) and np.isfinite(log_mass(mode))
    ]
    usable.sort(key=lambda mode: -round(log_mass(mode), _MASS_DIGITS))
    return [mode for mode in usable if log_mass(mode) > log_mass(usable[0]) - NEGLIGIBLE_FALL]


def _samplers(
    target: MarginalPosterior,
    modes: list[Mode],
    particles: Particles | None,
    settings: Settings,
    generator: np.random.Generator,
    progress: Progress,
    skip: Callable[[str, str], None],
) -> Iterator[tuple[Sampler, str]]:
    """The samplers to try, the fastest first, each with its reason. `skip` hears of the others."""
    density, size = target.density, counted(target.density.size, "parameter")

    def hamiltonian(
        effects: Literal["integrated", "centred"], why: str
    ) -> Iterator[tuple[Sampler, str]]:
        space = Whitened(target, modes[0], effects)
        sampler = Hamiltonian(space, _MOST_GRADIENT_STEPS[effects], generator, progress)
        if sampler.is_safe:
            yield sampler, why
        else:
            worst = sampler.chances.mean(axis=1).min()
            skip(sampler.name, f"it accepts {sampler.chances.mean():.0%}, one chain {worst:.0%}")

    if not density.size and target.is_exact:
        yield Exact(target, generator), "no continuous parameter needs a Markov chain"
        return
    skip(Exact.name, f"it cannot draw the {size}" if density.size else "the effects are not Normal")
    why = "no faster sampler is left"
    if settings.sampler != "auto":
        why = "it was asked for"
    elif not (modes and density.size):
        skip(Metropolis.name, "it needs a peak with a curvature to propose from")
    elif not target.is_exact and len(target.choices) > 1:
        skip(Gibbs.name, "it cannot sum over discrete parameters")
    else:
        progress.announce(target.cost * _USUAL_PROPOSALS / 1e6)
        has_no_funnel = _has_no_funnel(target, modes)
        if with_effects := has_no_funnel and _has_expensive_effects(target, modes[0]):
            effects = f"{density.effect_count:,} effects are too slow to integrate out at each draw"
            yield from hamiltonian("centred", effects)
        metropolis = Metropolis(target, modes, particles, generator, progress)
        trial = metropolis.trial
        # Proposals are cheaper than gradients, but not so cheap that most can be wasted.
        break_even = _BREAK_EVEN * target.cost / (_CALL_COST + 2 * target.cost)
        is_wide = has_no_funnel and target.is_exact and density.size > MOST_PARAMETERS
        if gradients_first := is_wide and trial.efficiency < break_even:
            slow = f"an efficiency of {trial.efficiency:.0%}, and gradients pay under"
            yield from hamiltonian("integrated", f"proposals have {slow} {break_even:.0%}")
        if not metropolis.is_safe:
            skip(Metropolis.name if target.is_exact else Gibbs.name, trial.verdict)
        elif target.is_exact:
            yield metropolis, trial.verdict
        else:
            skip(Metropolis.name, "the effects cannot be integrated out exactly")
            if (gibbs := Gibbs(metropolis)).is_safe:
                yield gibbs, gibbs.verdict
            else:
                skip(Gibbs.name, gibbs.verdict)
        is_quick = density.size <= _WALKED and target.cost < _CHEAP_TO_WALK
        if not target.is_exact:
            skip(Walk.name, "the effects cannot be integrated out exactly")
        elif density.size > MOST_PARAMETERS:
            skip(Walk.name, f"the model has {size}, over {MOST_PARAMETERS}")
        elif density.traits.nonsmooth:
            yield Walk(metropolis), "gradients mislead at the likelihood's kinks, steps or walls"
            return
        elif is_quick or len(modes) > 1:
            yield Walk(metropolis), f"the model has {size} and {counted(len(modes), 'peak')}"
        else:
            skip(Walk.name, f"gradients are quicker for one smooth peak in {size}")
        if is_wide and not gradients_first:
            yield from hamiltonian("integrated", f"a regression has {size} with fixed priors")
        elif not (is_wide or with_effects):
            needs = f"a regression of over {MOST_PARAMETERS} parameters, with fixed priors"
            skip(Hamiltonian.name, f"it needs {needs}, one smooth peak and no effects left to draw")
    yield Nuts(target, modes or [target.mode], particles, generator, progress), why


def _has_no_funnel(target: MarginalPosterior, modes: list[Mode]) -> bool:
    """A regression with fixed priors has no funnel, which only NUTS would notice."""
    density = target.density
    return (
        density.traits.regression
        and not (density.traits.nonsmooth or density.not_integrable)
        and not any(parameter.parents for parameter in density.prior.continuous)
        and len(target.choices) == len(modes) == 1
        and modes[0].is_regular
    )


def _has_expensive_effects(target: MarginalPosterior, mode: Mode) -> bool:
    """Whether factoring them costs many gradients, and their scales are too sure for a funnel."""
    density = target.density
    if not density.effects or density.latent.cost < _FACTORING * (density.cost + _CALL_COST):
        return False
    scales = density.prior.mask(density.effect_scales)
    spreads = np.linalg.norm(full_basis(mode), axis=1)[scales]
    return bool(density.prior.bounded[scales].all() and (spreads < _SURE_LOG_SCALE).all())


def _extend(rows: Estimands, sampler: Sampler, settings: Settings) -> Diagnostics:
    draws, thinning = sampler.draws_needed(settings.ess)
    chains = sampler.run(max(settings.draws or draws, _FEWEST_DRAWS), thinning)
    result = Diagnostics(rows, chains, settings.ess)
    for _ in range(_ROUNDS):
        if not result.failing.any() or _TOO_SLOW * np.nanmin(result.ess) < chains.length:
            break
        more = min(int(chains.length * (result.growth - 1)), settings.most_draws - chains.length)
        if more <= 0:
            break
        chains = chains.followed_by(sampler.run(more, thinning))
        result = Diagnostics(rows, chains, settings.ess)
    return result


def _repeat(rows: Estimands, nuts: Nuts, settings: Settings) -> Diagnostics:
    draws = max(nuts.draws_needed(settings.ess)[0], settings.draws or 0, _FEWEST_NUTS_DRAWS)
    result = Diagnostics(rows, nuts.run(draws), settings.ess)
    for _ in range(_NUTS_ROUNDS - 1):
        if not (result.failing.any() or result.divergences) or np.nanmax(result.r_hat) > _FAR_APART:
            break
        if result.chains.stats["n_steps"].sum() > _MOST_GRADIENTS:
            break
        if not result.divergences and np.nanmin(result.ess) > _SOUND * settings.ess:
            length = result.chains.length
            added = int(length * max(result.growth - 1, _LEAST_ADDED))
            more = nuts.run(max(added, _SHORTEST - length))
            result = Diagnostics(rows, result.chains.followed_by(more), settings.ess)
            draws = result.chains.length
            continue
        nuts.be_more_careful(diverged=result.divergences > 0)
        if result.failing.any():
            longer = max(int(draws * max(result.growth, _LEAST_GROWTH)), _SHORTEST)
            draws = min(longer, settings.most_draws)
        result = Diagnostics(rows, nuts.run(draws), settings.ess)
    return result


def _rows_of(rows: Estimands, parameters: list[str]) -> tuple[str, ...]:
    rests_on_them = [not q.value.unknowns.isdisjoint(parameters) for q in rows.owners]
    return rows.named(np.array(rests_on_them, dtype=bool) & (rows.kinds != "named"))


def _distrusted(names: tuple[str, ...], message: str) -> Finding:
    return Finding("not_converged", "posterior", names, message)


def _improper(rows: Estimands, parameters: list[str]) -> Finding:
    names = _rows_of(rows, parameters)
    return _distrusted(
        names,
        f"There is no posterior: it is improper, with infinite mass in {listing(names)}. Either a "
        "flat prior leaves unbounded what the data does not bound, or the model fits its data "
        "exactly. Give a proper prior, such as a wide Normal, or a LogNormal for a spread.",
    )


def _doubts(rows: Estimands, result: Diagnostics, settings: Settings) -> Iterator[Finding]:
    failing = (result.ess < settings.ess) | (result.r_hat > MOST_R_HAT)
    if names := rows.named(failing):
        remedy = (
            "They are stuck in different modes: tell those apart with priors, or with Ordered."
            if np.nanmax(result.r_hat) > _APART
            else "Tighten the priors, or simplify the model."
        )
        yield _distrusted(
            names,
            f"The chains did not reach the stated accuracy for {listing(names)} (bulk ESS "
            f"{np.nanmin(result.ess):,.0f}, R-hat {np.nanmax(result.r_hat):.3f}), even after "
            f"longer runs, so do not trust the posterior. {remedy}",
        )
    elif result.divergences > result.chains.choice.size / _DRAWS_FOR_A_DIVERGENCE:
        yield _distrusted(
            rows.named(rows.kinds == "parameter"),
            f"NUTS diverged in {result.divergences:,} draws even with small steps, so the "
            "posterior may miss a narrow region. Tighten the priors; the pairs plot shows where.",
        )


def _unvisited(rows: Estimands, chains: Chains, particles: Particles | None) -> Iterator[Finding]:
    if particles is None or not particles.is_whole:
        return
    far = particles.beyond(chains.flat()[0]) > _MOST_UNVISITED
    if names := _rows_of(rows, rows.density.prior.owners(far)):
        yield _distrusted(
            names,
            f"A search of the prior found values of {listing(names)} that fit the data, but the "
            "chains never went there, so do not trust the posterior. Rule those values out with "
            "narrower priors, or simplify the model.",
        )


def _heavy_tails(rows: Estimands, result: Diagnostics) -> Iterator[Finding]:
    if not rows.density.size or not rows.names:
        return
    ordered = np.sort(result.draws.reshape(len(rows.names), -1))
    if names := rows.named(has_no_mean(ordered) & (rows.kinds != "choice")):
        yield Finding(
            "heavy_tails",
            "posterior",
            names,
            f"The posterior of {listing(names)} has such heavy tails that its mean and sd do not "
            "exist, or rest on a few draws, as with a ratio whose denominator may be 0. The table "
            "gives the median instead; report that, with the interval.",
        )


def _several_modes(
    rows: Estimands, modes: list[Mode], result: Diagnostics, is_weighed: bool
) -> Iterator[Finding]:
    """Peaks of one combination of choices, each with a real share of the mass, and far apart."""
    least = log_mass(modes[0]) + np.log(_REAL_SHARE) if modes else np.inf
    peaks = [mode for mode in modes if log_mass(mode) > least and mode.choice == modes[0].choice]
    if len(peaks) < 2:
        return
    values = np.array([rows(mode.inside, mode.choice) for mode in peaks])
    slopes = [rows.slopes(mode.inside, full_basis(mode), mode.choice) for mode in peaks]
    errors = np.linalg.norm(slopes, axis=2)
    apart = (np.abs(values[1:] - values[0]) > _SEPARATE * (errors[1:] + errors[0])).any(axis=0)
    if not (names := rows.named(apart & (rows.kinds == "parameter"))):
        return
    remedy = (
        "Look at fit.plot(), and tell the peaks apart with priors; in a mixture, declare the "
        "means as Ordered."
    )
    if is_weighed:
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
        yield _distrusted(names, message)
