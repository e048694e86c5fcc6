"""A fitted model: up to three answers, and what the user must know about them."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesfit.compiler.model import build_model
from bayesfit.errors import NotComputedError, SpecError
from bayesfit.inference.findings import METHOD_NAMES, Finding
from bayesfit.results.point import PointEstimate
from bayesfit.results.posterior import Posterior
from bayesfit.results.problem import Problem

if TYPE_CHECKING:
    import pymc as pm
    from matplotlib.figure import Figure
    from xarray import DataTree

    from bayesfit.api import Model
    from bayesfit.results.prior_path import PriorPath

_POINT_COLUMNS = {"estimate": "", "se": "_se", "lower": "_lower", "upper": "_upper"}
_POSTERIOR_COLUMNS = ("mean", "sd", "lower", "upper", "median")


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """`model` has every default prior written out. `seed` repeats the draws."""

    model: "Model"
    problem: Problem
    answers: dict[str, PointEstimate | Posterior]
    findings: tuple[Finding, ...]
    seed: int

    @property
    def methods(self) -> tuple[str, ...]:
        return tuple(method for method in METHOD_NAMES if method in self.answers)

    @property
    def level(self) -> float:
        return self.problem.level

    def answer(self, method: str) -> PointEstimate | Posterior:
        if not isinstance(method, str) or method not in METHOD_NAMES:
            raise SpecError(f'method must be "mle", "map" or "posterior", not {method!r}')
        if method not in self.answers:
            wanted = tuple(m for m in METHOD_NAMES if m in self.answers or m == method)
            raise NotComputedError(
                f"this fit has no {METHOD_NAMES[method]}, because it was not asked for; fit again "
                f"with methods={wanted}, or --methods {','.join(wanted)}"
            )
        return self.answers[method]

    def _point(self, method: str) -> PointEstimate:
        answer = self.answer(method)
        assert isinstance(answer, PointEstimate)
        return answer

    @property
    def mle(self) -> PointEstimate:
        return self._point("mle")

    @property
    def map(self) -> PointEstimate:
        return self._point("map")

    @property
    def posterior(self) -> Posterior:
        answer = self.answer("posterior")
        assert isinstance(answer, Posterior)
        return answer

    def compare(self, effects: bool = False) -> pd.DataFrame:
        """The three answers side by side; NaN for one that was not computed."""
        rows = self.problem.all_rows if effects else self.problem.rows
        columns: dict[str, pd.Series | float] = {}
        for method in ("mle", "map"):
            table = None
            if method in self.answers:
                point = self._point(method)
                table = pd.concat([point.table, point.effects]) if effects else point.table
            for column, suffix in _POINT_COLUMNS.items():
                columns[method + suffix] = np.nan if table is None else table[column]
        table = self.posterior.centres(rows.names) if "posterior" in self.answers else None
        for column in _POSTERIOR_COLUMNS:
            columns[f"posterior_{column}"] = np.nan if table is None else table[column]
        return pd.DataFrame(columns, index=pd.Index(rows.names, dtype="str"))

    # The views and the analyses load on first use, so that a plain fit does not wait for them.

    def __repr__(self) -> str:
        from bayesfit.views.text import fit_text

        return fit_text(self)

    def _repr_html_(self) -> str:
        from bayesfit.views.notebook import fit_html

        return fit_html(self)

    def plot(self, kind: str = "compare", *subjects: Any, **options: Any) -> "Figure":
        """Draws one of the plots that docs/plots.md describes, and returns its figure."""
        from bayesfit.views.plots import plot

        return plot(self, kind, *subjects, **options)

    def report(self, path: str | PathLike[str]) -> None:
        """Writes one self-contained HTML page."""
        from bayesfit.views.report import write_report

        write_report(self, path)

    def prior_path(self, name: str, scales: Sequence[float] | None = None) -> "PriorPath":
        """The MAP of a parameter as its prior's scale runs from narrow to wide."""
        from bayesfit.results.prior_path import prior_path

        return prior_path(self, name, scales)

    def predict(
        self,
        new: Any = None,
        method: str = "mle",
        *,
        interval: str = "mean",
        level: float | None = None,
        draws: int | None = None,
        response: str | None = None,
        seed: int | None = None,
        groups: str | None = None,
        encoding: str | None = None,
        sheet: str | int | None = None,
    ) -> pd.DataFrame:
        """For each row of `new`, or each training row: the mean, and an interval for it or for a
        new `"observation"`. docs/prediction.md has the details.
        """
        from bayesfit.results.predict import predict

        new = None if new is None else self.model.table(new, encoding, sheet)
        return predict(self, new, method, interval, level, draws, response, seed, groups)

    def classify(
        self,
        new: Any,
        column: str,
        method: str = "mle",
        shares: Any = None,
        *,
        encoding: str | None = None,
        sheet: str | int | None = None,
    ) -> pd.DataFrame:
        """The probability of each class of `column`, by Bayes' rule from the fitted densities.

        `shares` are the classes' prior shares: the training data's, `"equal"`, or one for each.
        """
        from bayesfit.results.classify import classify

        new = None if new is None else self.model.table(new, encoding, sheet)
        return classify(self, new, column, method, shares)

    def to_pymc(self) -> "pm.Model":
        """The model that was fitted, for PyMC's own functions and `fit.posterior.idata`."""
        return build_model(self.problem.as_declared)

    def to_arviz(self, draws: int | None = None) -> "DataTree":
        """`fit.posterior.idata` with all the other groups that ArviZ reads. `draws` keeps that
        many of each chain.
        """
        from bayesfit.results.inference_data import with_all_groups

        return with_all_groups(self.posterior, draws, self.seed)

    def sensitivity(self) -> pd.DataFrame:
        """How much the prior mattered to each parameter, with a verdict."""
        from bayesfit.results.sensitivity import sensitivity

        return sensitivity(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes one netCDF file for `bayesfit.load`. It holds the data that the model uses."""
        from bayesfit.results.saving import save

        save(self, path)
