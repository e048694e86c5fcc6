"""A multistart search for the MLE, the MAP and the posterior, at one combination of the choices.

Each target climbs from the start, from the summits that a survey of the prior shows, and from the
other targets' peaks. Wherever there may be several peaks, all three are searched whichever is asked
for, so that no answer depends on the others.
"""

from functools import cached_property

import numpy as np

from bayesfit.attempts import Attempt, counted
from bayesfit.density.log_density import LogDensity
from bayesfit.density.marginal import make_objective
from bayesfit.density.prior import Target
from bayesfit.optimize.first_order import is_large
from bayesfit.optimize.least_squares import trimmed_squares
from bayesfit.optimize.mode import Mode
from bayesfit.optimize.peaks import ModeFinder, Start
from bayesfit.optimize.survey import Survey
from bayesfit.optimize.tolerances import FAR_LOG, NEGLIGIBLE_FALL, REAL_CHANGE

# The MAP goes first: its prior steadies the search, and its peak then starts the others.
_TARGETS: tuple[Target, ...] = ("map", "mle", "posterior")
_EFFORTS = (1, 3, 9)  # each look takes five to ten times as long as the one before
_CONFIRMING_EFFORT = 10  # of one more, if the last of those still found a higher peak
_CLIMBS = 5  # from a survey's summits, for each target and unit of effort
_SCANS = 3  # each through the best peak that the one before led to
_RUGGED = 12  # peaks along one coordinate, among which a small population easily misses the best
_LOG_MOVE = 4.0  # the most that a subset may move a scale's first guess
_CONFLICT = 4.0  # the prior's fall, beyond 1 for each parameter, at which it may hold its own peak


class Multistart:
    def __init__(self, density: LogDensity, start: Start, choice: int = 0) -> None:
        self.density, self.start, self.choice = density, start, choice
        self.finders = {t: ModeFinder(make_objective(density, t, choice), start) for t in _TARGETS}
        self.survey: Survey | None = None
        self._looks = 0
        self.unsettled: set[Target] = set()  # those whose best peak changed at the last look
        self._summits: dict[Target, np.ndarray] = {}
        self._shared: set[Mode] = set()

    def modes(self, target: Target, earlier: Mode | None = None) -> list[Mode]:
        """The target's distinct modes, the best first. `earlier` is a good place to begin."""
        if not (self.survey or is_large(self.density) or self.has_one_peak(target)):
            survey = self._take_survey(_EFFORTS[0])
            if not self._shows_one_basin():
                self._search_all(survey, earlier)
        finder = self.finders[target]
        if not finder.modes:
            others = (each.modes[0] for each in self.finders.values() if each.modes)
            finder.begin(earlier or next(others, None), self._improved_guess(target))
            finder.climb_from(self._without_effects(finder))
        return finder.modes

    def survey_attempt(self, target: Target) -> Attempt:
        used, reason = False, "a theorem allows only one peak"
        if not self.has_one_peak(target):
            reason = f"it takes too long for a network or for {self.density.size:,} parameters"
            if self.survey:
                looks, points = counted(self._looks, "look"), self.survey.count
                used, reason = True, f"no theorem applies: {looks}, with up to {points:,} points"
        return Attempt("search", "survey of the prior", used, reason)

    def has_one_peak(self, target: Target) -> bool:
        """Whether a theorem shows it: that in `concavity.py`, or the following.

        In a Normal linear model, the log-likelihood is concave in the coefficients and log(sigma)
        wherever the residuals' sum of squares is at most twice its least value. Anywhere else it is
        below its peak by log(2) / 2 for each row; or, with the coefficients integrated out, for
        each row beyond their number. So the likelihood has one peak, and so has the posterior
        unless the prior rises by enough to make up that fall.
        """
        density, concave = self.density, self.density.traits.concave
        spreads = int((~density.prior.mask(concave or ())).sum())
        if spreads == 0:
            return True
        if spreads > 1 or concave is None or density.traits.normal_mean != concave:
            return False
        freedom = sum(each.count for each in density.likelihoods) - density.size
        return target == "mle" or freedom * np.log(2) / 2 > self._conflict + NEGLIGIBLE_FALL

    @property
    def _guess(self) -> np.ndarray:
        guess = self.finders["map"].first_guess
        return self.start.x if guess is None else guess

    def _improved_guess(self, target: Target) -> np.ndarray | None:
        """The survey's best point, kept off the edges, where an ascent has no slope to follow."""
        if not len(self._summits.get(target, ())):
            return None
        best = self._summits[target][0]
        near = np.clip(best, self._guess - _LOG_MOVE, self._guess + _LOG_MOVE)
        return np.where(self.density.prior.bounded, near, best)

    @cached_property
    def _conflict(self) -> float:
        """How far the log prior falls from its centre to where the data points."""
        prior = self.density.prior
        points = prior.centre(self.choice), self._guess
        centre, guess = (prior.forward(x, self.choice, "map")[0] for x in points)
        return float(centre - guess)

    @property
    def _has_prior_conflict(self) -> bool:
        return self._conflict > _CONFLICT + self.density.size

    def _take_survey(self, effort: int) -> Survey:
        self.survey = Survey(self.density, self.choice, self._guess, effort)
        self._looks += 1
        self._summits = {t: self.survey.summits(t)[: _CLIMBS * effort] for t in _TARGETS}
        return self.survey

    def _shows_one_basin(self) -> bool:
        """Whether only spreads and shapes could make a second peak, and the survey found none."""
        if not self.density.traits.concave or self._has_prior_conflict or self.start.given:
            return False
        return all(len(summits) == 1 for summits in self._summits.values())

    def _search_all(self, survey: Survey, earlier: Mode | None) -> None:
        centre = self.density.prior.centre(self.choice)
        trimmed = trimmed_squares(self.finders["mle"].subsampled, self._guess)
        for target, finder in self.finders.items():
            finder.begin(earlier or next(iter(self.finders["map"].modes), None))
            starts: list[np.ndarray | None] = [self.start.x] if self.start.given else []
            if target == "mle" and not self.density.traits.regression:
                starts.append(finder.first_guess)
            if target != "mle" and self._has_prior_conflict:
                starts.append(finder.prepared(centre, fit_locations=False))
            if trimmed:
                starts.append(survey.completed(*trimmed, target))
            finder.climb_from([*starts, *self._without_effects(finder)])
        self._share()
        for effort in _EFFORTS[1:]:
            if not self._learn_from(survey):
                return
            survey = self._take_survey(effort)
        if self._learn_from(survey) and self.unsettled:
            self._learn_from(self._take_survey(_CONFIRMING_EFFORT))

    def _without_effects(self, finder: ModeFinder) -> list[np.ndarray]:
        """The fit without effects, if it comes close. A few precise groups can make it a peak, and
        a subset may not have them.
        """
        prior = self.density.prior
        scales = prior.mask(self.density.effect_scales) & prior.bounded
        if not scales.any() or finder.objective.target == "posterior" or not self.survey:
            return []
        x = self._guess - FAR_LOG * scales
        return [x] if finder.objective.value(x) > finder.modes[0].value - NEGLIGIBLE_FALL else []

    def _share(self) -> None:
        """Each target climbs from the others' peaks, and from those that this turns up."""
        for owner in _TARGETS * 2:
            modes = self.finders[owner].modes
            new = [mode for mode in modes if mode.status == "found" and mode not in self._shared]
            self._shared.update(new)
            for target in _TARGETS:
                self.finders[target].climb_from([m.inside for m in new] if target != owner else [])

    def _learn_from(self, survey: Survey) -> bool:
        """Climbs from what the survey shows, and says whether that calls for a closer look."""
        before = {target: finder.modes for target, finder in self.finders.items()}
        for target, finder in self.finders.items():
            finder.climb_from(self._summits[target])
        most = max(self._scan(survey, "map"), self._scan(survey, "mle"))
        self._share()
        self.unsettled = {
            target
            for target, finder in self.finders.items()
            if finder.modes[0].status == "found"
            and finder.modes[0].value > before[target][0].value + REAL_CHANGE
        }
        posterior = self.finders["posterior"].modes
        least = posterior[0].value - NEGLIGIBLE_FALL / 2
        is_new = any(mode.value > least and mode not in before["posterior"] for mode in posterior)
        return bool(self.unsettled) or is_new or (most >= _RUGGED and survey.effort == _EFFORTS[0])

    def _scan(self, survey: Survey, target: Target) -> int:
        """Climbs from the peaks along each axis, and gives the most that one axis had."""
        finder, most = self.finders[target], 0
        for _ in range(_SCANS):
            best = finder.modes[0]
            tops, count = survey.scan(best.inside, target)
            finder.climb_from(tops[: _CLIMBS * survey.effort // 2])
            most = max(most, count)
            if finder.modes[0] is best:
                break
        return most
