"""Declare a model once; get the MLE, the MAP and the posterior side by side."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bayesfit.errors import BayesfitError, DataError, NotComputedError, SpecError

if TYPE_CHECKING:
    from bayesfit.api import Model, fit
    from bayesfit.many import fit_many
    from bayesfit.results.comparison import compare
    from bayesfit.results.fit import Fit
    from bayesfit.results.loading import load

__version__ = "0.3.0"
__all__ = [
    "BayesfitError",
    "DataError",
    "Fit",
    "Model",
    "NotComputedError",
    "SpecError",
    "compare",
    "fit",
    "fit_many",
    "load",
]

# Loaded on first use, so that `bayesfit --help` does not wait for PyMC.
_HOMES = {
    "Fit": "bayesfit.results.fit",
    "Model": "bayesfit.api",
    "compare": "bayesfit.results.comparison",
    "fit": "bayesfit.api",
    "fit_many": "bayesfit.many",
    "load": "bayesfit.results.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bayesfit' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
