"""An explanation, as text for a terminal and as mathematics for a page."""

from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from textwrap import fill

from bayesfit.analysis.explain.estimators import Estimator
from bayesfit.analysis.explain.notation import Math, printable, row
from bayesfit.analysis.explain.terms import Term

_WIDTH = 96  # characters, to fit a terminal
_LONGEST_SOURCE = 70  # characters, so that a quoted line leaves room for its label
_CELL = 'style="text-align:left;padding:0.2em 1.5em 0.2em 0;border:0"'


@dataclass(frozen=True, repr=False)
class Explanation:
    """The MLE minimizes the sum of `losses`; the MAP adds the `penalties`. Both integrate over
    the parameters of `effects`.

    Where a noise parameter was multiplied out of those terms, `noise` is the whole objective,
    which that parameter minimizes too. `sklearn` gives the MAP's coefficients and `sklearn_mle`
    the MLE's; each is None where no estimator does.
    """

    losses: tuple[Term, ...]
    penalties: tuple[Term, ...]
    effects: tuple[Term, ...]
    noise: tuple[tuple[str, Math], ...]
    where: tuple[tuple[Math, Math], ...]
    sklearn: Estimator | None
    sklearn_mle: Estimator | None
    notes: tuple[str, ...]

    def _sections(self) -> Iterator[tuple[str, list[tuple[Math | str, str, str]]]]:
        """Each heading with its entries: a formula or code, what it is, and its source."""
        headed = (
            ("The MLE minimizes the loss:", self.losses),
            ("Group effects add these terms, and are integrated out:", self.effects),
            ("The MAP minimizes the loss plus the penalties:", self.penalties),
        )
        for heading, terms in headed:
            yield heading, [(term.math, term.name, _short(term.source)) for term in terms]
        yield "where", [(row(name, " = ", meaning), "", "") for name, meaning in self.where]
        yield (
            "That holds at any level of noise. The noise itself minimizes:",
            [(objective, method, "") for method, objective in self.noise],
        )
        yield (
            "scikit-learn minimizes the same with:",
            [
                (str(estimator), f"{method}, on {_short(', '.join(estimator.columns))}", "")
                for method, estimator in (("MLE", self.sklearn_mle), ("MAP", self.sklearn))
                if estimator is not None
            ],
        )

    def __str__(self) -> str:
        paragraphs = []
        for heading, entries in self._sections():
            lines = [heading]
            for formula, name, source in entries:
                lines.append(f"    {formula}")
                lines += [f"        {name}{', from ' * bool(source)}{source}"] * bool(name)
            paragraphs += ["\n".join(lines)] * bool(entries)
        notes = "\n".join(fill(printable(note), _WIDTH) for note in self.notes)
        return "\n\n".join([*paragraphs, notes]).rstrip()

    __repr__ = __str__

    def _repr_html_(self) -> str:
        parts = []
        for heading, entries in self._sections():
            rows = "".join(
                f"<tr><td {_CELL}>{_shown(formula)}</td><td {_CELL}>{escape(name)}</td>"
                f"<td {_CELL}>{_shown(source) if source else ''}</td></tr>"
                for formula, name, source in entries
            )
            if rows:
                parts.append(f'<p>{heading}</p><table style="margin-left:1.5em">{rows}</table>')
        parts += [f"<p>{escape(note)}</p>" for note in self.notes]
        # The classes keep a notebook from reading dollar signs in users' names as TeX.
        classes = "bayesfit-explanation tex2jax_ignore mathjax_ignore"
        return f'<div class="{classes}" style="overflow-x:auto">{"".join(parts)}</div>'


def _shown(formula: Math | str) -> str:
    if isinstance(formula, str):
        return f"<code>{escape(formula)}</code>"
    return f'<math displaystyle="true">{formula.markup}</math>'


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_SOURCE else text[: _LONGEST_SOURCE - 1] + "…"
