"""How a fit's answers were reached, as text and as a table."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from textwrap import fill

import pandas as pd

from bayesfit.attempts import Attempt
from bayesfit.findings import METHOD_NAMES
from bayesfit.views.lettering import printable

_WIDTH = 100


@dataclass(frozen=True, eq=False, repr=False)
class History:
    attempts: Mapping[str, tuple[Attempt, ...]]

    @property
    def table(self) -> pd.DataFrame:
        rows = [{"answer": m} | asdict(each) for m, own in self.attempts.items() for each in own]
        return pd.DataFrame(rows, columns=["answer", "task", "method", "used", "reason"])

    def lines(self) -> Iterator[str]:
        for method, attempts in self.attempts.items():
            yield METHOD_NAMES[method] + ": nothing was recorded" * (not attempts)
            for each in attempts:
                start = f"  {each.task:<10} {'used' if each.used else 'not used':<9} "
                text = printable(f"{each.method}: {each.reason}")
                yield fill(text, _WIDTH, initial_indent=start, subsequent_indent=" " * len(start))

    def __repr__(self) -> str:
        return "\n".join(self.lines())
