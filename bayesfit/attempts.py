"""How an answer was reached: each method that was tried or passed over, and why."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Attempt:
    """`task` is `search`, `intervals` or `sampling`. `reason` is a phrase with no full stop."""

    task: str
    method: str
    used: bool
    reason: str


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
