"""What the user must know about a fit."""

from dataclasses import dataclass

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
