"""One pool of peaks for the MLE, the MAP and the posterior, at one combination of the choices.

Each target climbs from the start, from the summits that a survey of the prior shows, and from the
other targets' peaks. Wherever there may be several peaks, all three are searched whichever is asked
for, so that no answer depends on the others.
"""

from functools import cached_property

import numpy as np

from bayesfit.compiler.density import Density
from bayesfit.compiler.prior import Target
from bayesfit.inference.large import is_large
from bayesfit.inference.marginal import make_objective
from bayesfit.inference.mode import Mode
from bayesfit.inference.peaks import NEGLIGIBLE_FALL, Peaks, Start
from bayesfit.inference.survey import Survey

# The MAP goes first: its prior steadies the search, and its peak then starts the others.
TARGETS: tuple[Target, ...] = ("map", "mle", "posterior")
_EFFORTS = (1, 3, 9)  # each look takes about ten times as long as the one before
_CLIMBS = 5  # from a survey's summits, for each target and unit of effort
_RUGGED = 12  # peaks along one coordinate, among which a small population easily misses the best
_HIGHER = 1e-3  # in log density: the least gain that makes another peak the best
_VANISHING = 12.0  # a fall in the logarithm of the effects' scale that leaves nothing of them


class Pool:
    def __init__(self, density: Density, start: Start, choice: int = 0) -> None:
        self.density, self.start, self.choice = density, start, choice
        self.peaks = {t: Peaks(make_objective(density, t, choice), start) for t in TARGETS}
        self.survey: Survey | None = None
        self.unsettled: set[Target] = set()  # those whose best peak changed at the last look
        self._has_looked = False

    def modes(self, target: Target, earlier: Mode | None = None) -> list[Mode]:
        """The target's distinct modes, the best first. `earlier` is a good place to begin."""
        if not self._has_looked and self._needs_a_look(target):
            self._look(earlier)
        peaks = self.peaks[target]
        if not peaks.modes:
            others = [each.modes[0] for each in self.peaks.values() if each.modes]
            summits = self._summits[target] if self.survey else []
            # With the coefficients held, the survey has only improved on the first guess.
            guess = (
                summits[0] if self.survey and len(summits) and self.survey.is_slice else None
            )
            peaks.begin(earlier or next(iter(others), None), guess)
            peaks.climb_from(summits if guess is None else [])
            peaks.climb_from(self._without_effects(peaks))
        return peaks.modes

    def _needs_a_look(self, target: Target) -> bool:
        return not is_large(self.density) and not self.has_one_peak(target)

    def has_one_peak(self, target: Target) -> bool:
        """Whether a theorem shows it: that in `compiler/concavity.py`, or the following.

        In a Normal linear model with n rows, the log-likelihood is concave in the coefficients and
        log(sigma) wherever the residuals' sum of squares is at most twice its least value. Anywhere
        else it is lower than its peak by log(2) / 2 for each row; with the coefficients integrated
        out, for each row beyond their number. So the likelihood has one peak, and so has the
        posterior unless the prior can make up that fall.
        """
        density, concave = self.density, self.density.traits.concave
        if not density.size or (concave is not None and density.prior.mask(concave).all()):
            return True
        if (
            concave is None
            or density.traits.normal_mean != concave
            or density.size > 1 + density.prior.mask(concave).sum()
        ):
            return False
        if target == "mle":
            return True
        freedom = sum(line.count for line in density.bound.observed) - density.size
        return bool(freedom * np.log(2) / 2 > self._conflict + NEGLIGIBLE_FALL)

    @cached_property
    def _conflict(self) -> float:
        """How far the log prior falls from its centre to where the data points."""
        guess, prior = self.peaks["map"].first_guess, self.density.prior
        if guess is None:
            return np.inf
        points = np.array([prior.centre(self.choice), guess])
        return float(np.subtract(*np.broadcast_to(prior.forward(points, self.choice, "map")[0], 2)))

    def _take_survey(self, effort: int) -> Survey:
        guess = self.peaks["map"].first_guess
        self.survey = Survey(
            self.density, self.choice, self.start.x if guess is None else guess, effort
        )
        self._summits = {t: self.survey.summits(t)[: _CLIMBS * effort] for t in TARGETS}
        return self.survey

    def _look(self, earlier: Mode | None) -> None:
        self._has_looked = True
        survey = self._take_survey(_EFFORTS[0])
        # Where prior and data disagree, each may hold a peak of its own.
        is_torn = self._conflict > 4 + self.density.size
        is_plain = self.density.traits.concave and not (is_torn or self.start.given)
        if is_plain and all(len(summits) == 1 for summits in self._summits.values()):
            return
        for target, peaks in self.peaks.items():
            peaks.begin(earlier or next(iter(self.peaks["map"].modes), None))
            peaks.climb_from([self.start.x] if self.start.given else [])
            if target == "mle" and not self.density.traits.regression:
                peaks.climb_from([peaks.first_guess])
            elif target != "mle" and is_torn:
                peaks.climb_from([peaks.prepared(self.density.prior.centre(self.choice), False)])
            peaks.climb_from(self._without_effects(peaks))
        self._share()
        for effort in _EFFORTS:
            survey = survey if effort == survey.effort else self._take_survey(effort)
            if not self._learns_from(survey):
                break

    def _without_effects(self, peaks: Peaks) -> list[np.ndarray]:
        """The fit without effects, if it comes close. A few precise groups can make it a peak, and
        a subset may not have them.
        """
        guess, prior = self.peaks["map"].first_guess, self.density.prior
        scales = prior.mask(self.density.effect_scales) & prior.bounded
        if guess is None or not scales.any() or peaks.objective.target == "posterior":
            return []
        x = guess - _VANISHING * scales
        return [x] if peaks.objective.value(x) > peaks.modes[0].value - NEGLIGIBLE_FALL else []

    def _share(self) -> None:
        """Each target climbs from the others' peaks, and from those that this turns up."""
        for _ in range(2):
            for owner, source in self.peaks.items():
                new = [m for m in source.modes if m.status == "found" and m not in self._shared]
                self._shared.update(new)
                for target in (t for t in TARGETS if t != owner):
                    self.peaks[target].climb_from(mode.inside for mode in new)

    @cached_property
    def _shared(self) -> set[Mode]:
        return set()

    def _learns_from(self, survey: Survey) -> bool:
        """Climbs from what the survey shows, and says whether a closer look is called for."""
        before = {target: peaks.modes for target, peaks in self.peaks.items()}
        most = 0
        for target, peaks in self.peaks.items():
            peaks.climb_from(self._summits[target])
            for _ in range(3 if target != "posterior" else 0):
                best = peaks.modes[0]
                tops, count = survey.scan(best.inside, target)
                peaks.climb_from(tops[: _CLIMBS * survey.effort // 2])
                most = max(most, count)
                if peaks.modes[0] is best:
                    break
        self._share()
        self.unsettled = {
            target
            for target, peaks in self.peaks.items()
            if peaks.modes[0].status == "found"
            and peaks.modes[0].value > before[target][0].value + _HIGHER
        }
        posterior = self.peaks["posterior"].modes
        is_new = any(
            mode not in before["posterior"]
            and mode.value > posterior[0].value - NEGLIGIBLE_FALL / 2
            for mode in posterior
        )
        return bool(self.unsettled) or is_new or (most >= _RUGGED and survey.effort == 1)
