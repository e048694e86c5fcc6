"""Declare a model once; get the MLE, the MAP and the posterior side by side."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bayesfit.errors import BayesfitError, DataError, NotComputedError, SpecError
from bayesfit.version import __version__ as __version__

if TYPE_CHECKING:
    from bayesfit.analysis.comparison import compare
    from bayesfit.api import Model, fit, load
    from bayesfit.fitted import Fit
    from bayesfit.many import fit_many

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
    "Fit": "bayesfit.fitted",
    "Model": "bayesfit.api",
    "compare": "bayesfit.analysis.comparison",
    "fit": "bayesfit.api",
    "fit_many": "bayesfit.many",
    "load": "bayesfit.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bayesfit' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
