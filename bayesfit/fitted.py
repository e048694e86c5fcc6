"""What a user can ask of a fit."""

from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

import pandas as pd

from bayesfit.model.pymc_model import build_model
from bayesfit.results.result import Result
from bayesfit.wrapping.wrapped import Wrapped

if TYPE_CHECKING:
    import pymc as pm
    from matplotlib.figure import Figure
    from xarray import DataTree

    from bayesfit.views.history import History
    from bayesfit.views.prior_path import PriorPath


class Fit(Result):
    """The views and the analyses load on first use, so that a plain fit does not wait for them."""

    def __repr__(self) -> str:
        from bayesfit.views.text import fit_text

        return fit_text(self)

    def _repr_html_(self) -> str:
        from bayesfit.views.notebook import fit_html

        return fit_html(self)

    @property
    def history(self) -> "History":
        """Which methods were tried for each answer, and why each was used or passed over."""
        from bayesfit.views.history import History

        return History(self.attempts)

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
        from bayesfit.analysis.prior_path import prior_path
        from bayesfit.views.prior_path import PriorPath

        return PriorPath(name, *prior_path(self, name, scales))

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
        from bayesfit.analysis.predict import predict

        new = None if new is None else self.declaration.table(new, encoding, sheet)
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
        from bayesfit.analysis.classify import classify

        new = None if new is None else self.declaration.table(new, encoding, sheet)
        return classify(self, new, column, method, shares)

    def to_pymc(self) -> "pm.Model":
        """The model that was fitted, for PyMC's own functions and `fit.posterior.idata`."""
        if isinstance(model := self.problem.model, Wrapped):
            return model.source
        return build_model(self.problem.as_declared)

    def to_arviz(self, draws: int | None = None) -> "DataTree":
        """`fit.posterior.idata` with all the other groups that ArviZ reads. `draws` keeps that
        many of each chain.
        """
        from bayesfit.analysis.arviz_groups import with_all_groups

        return with_all_groups(self.posterior, draws, self.seed)

    def sensitivity(self) -> pd.DataFrame:
        """How much the prior mattered to each parameter, with a verdict."""
        from bayesfit.analysis.sensitivity import sensitivity

        return sensitivity(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes one netCDF file for `bayesfit.load`. It holds the data that the model uses."""
        from bayesfit.storage.saving import save

        save(self, path)
