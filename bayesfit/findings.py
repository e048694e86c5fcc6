"""What the user must know about a fit."""

from collections.abc import Iterable
from dataclasses import dataclass

from bayesfit.errors import NotComputedError

# With these, an answer is missing or cannot be trusted.
ALARMS = ("infinite", "unbounded", "not_identified", "not_converged", "no_marginal")
METHOD_NAMES = {"mle": "MLE", "map": "MAP", "posterior": "posterior"}


@dataclass(frozen=True)
class Finding:
    """`parameters` are row names; `message` gives the cause and the remedy."""

    code: str
    method: str | None
    parameters: tuple[str, ...]
    message: str

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


def no_answer(what: str, findings: Iterable[Finding]) -> NotComputedError:
    reasons = " ".join(finding.message for finding in findings)
    return NotComputedError(f"this fit has no {what}. {reasons}")
