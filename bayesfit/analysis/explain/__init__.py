"""A model's MLE and MAP, restated as the losses and penalties of machine learning."""

from bayesfit.analysis.explain.derive import explain, explain_bound
from bayesfit.analysis.explain.explanation import Explanation

__all__ = ["Explanation", "explain", "explain_bound"]
