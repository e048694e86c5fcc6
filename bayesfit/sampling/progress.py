"""A progress bar on standard error, which appears only once a run has proved to be long."""

import sys
import time
from typing import Any

_QUIET_SECONDS = 3.0  # a bar for a shorter run would only flicker
_ANNOUNCED_SECONDS = 600.0  # long enough that a user may rather do without the posterior


def is_watched() -> bool:
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


class Progress:
    """`shown` is True, False, or None for wherever a person is watching."""

    def __init__(self, shown: bool | None) -> None:
        self.shown = shown
        self._began = time.monotonic()
        self._bar: Any = None
        self._task: Any = None

    def update(self, stage: str, done: float, total: float) -> None:
        if self._bar is None:
            if time.monotonic() - self._began < _QUIET_SECONDS:
                return
            if not (is_watched() if self.shown is None else self.shown):
                return
            from rich.console import Console
            from rich.progress import Progress as Bar

            self._bar = Bar(console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._task = self._bar.add_task(stage)
            self._bar.start()
        self._bar.update(self._task, description=stage, completed=done, total=total)

    def announce(self, seconds: float) -> None:
        """Warns of a run that will be very long, before it starts."""
        if seconds > _ANNOUNCED_SECONDS and self.shown is not False:
            minutes = seconds / 60
            span = f"{minutes / 60:.1f} hours" if minutes > 90 else f"{minutes:.0f} minutes"
            print(
                f"bayesfit: the posterior may take about {span}. To skip it, press Ctrl-C and pass "
                'methods=("mle", "map"), or --methods mle,map.',
                file=sys.stderr,
                flush=True,
            )

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()
