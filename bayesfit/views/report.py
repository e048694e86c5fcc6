"""One self-contained page about a fit."""

from base64 import b64encode
from collections.abc import Iterator
from html import escape
from importlib.metadata import version
from os import PathLike
from platform import python_version

from bayesfit.analysis.explain import explain_bound
from bayesfit.analysis.slices import Slices
from bayesfit.errors import BayesfitError
from bayesfit.model.bound import Bound
from bayesfit.output import replacing
from bayesfit.results.result import Result
from bayesfit.version import __version__
from bayesfit.views import summary
from bayesfit.views.history import History
from bayesfit.views.lettering import printable, printable_lines
from bayesfit.views.notebook import (
    OPENING,
    STYLE,
    as_html,
    comparison_html,
    findings_html,
    paragraphs,
)
from bayesfit.views.pictures import png
from bayesfit.views.plots import KINDS, plot
from bayesfit.views.plots.subjects import chosen_line

_MOST_ROWS = 300
_MOST_OF_A_KIND = 4
# The forest and the profiles repeat the comparison, and convergence fits the model again.
_LEFT_OUT = ("forest", "profile", "convergence")
_LIBRARIES = ("pymc", "pytensor", "arviz", "nutpie", "numpy", "scipy", "pandas")
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_PAGE_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; background: white;
  max-width: 56rem; margin: 0 auto; padding: 1rem 1rem 3rem; }
h1 { font-size: 1.6rem; line-height: 1.25; overflow-wrap: anywhere; }
h2 { font-size: 1.25rem; margin-top: 2.2rem; border-bottom: 1px solid #ddd; }
h3 { font-size: 1.05rem; margin: 1.8rem 0 .2rem; overflow-wrap: anywhere; }
pre { background: #f5f5f5; padding: .8rem; overflow-x: auto; font-size: .85rem; }
figure { margin: 0; break-inside: avoid; }
figcaption { color: #555; margin-bottom: .5rem; }
img { max-width: 100%; height: auto; }
@media (max-width: 34rem) {
  .bayesfit .scroll table { font-size: .8rem; width: 100%; }
  .bayesfit .scroll :is(th, td) { padding: .2em .3em; }
  .wide tr { display: grid; grid-template-columns: repeat(3, 1fr); }
  .bayesfit .wide tr > :first-child { grid-column: 1 / -1; border: 0; padding-bottom: 0; }
  .bayesfit-explanation table { margin-left: 0 !important; }
  .bayesfit-explanation tr { display: block; margin-bottom: .8em; }
  .bayesfit-explanation td { display: block; padding: 0 !important; font-size: .9rem; }
}
"""


def write_report(fit: Result, path: str | PathLike[str]) -> None:
    with replacing(path) as draft:
        draft.write_text(_page(fit), encoding="utf-8")


def _page(fit: Result) -> str:
    title = fit.title or "A fitted model"
    versions = [f"bayesfit {__version__}", f"Python {python_version()}"]
    versions += [f"{name} {version(name)}" for name in _LIBRARIES]
    sections = {
        "Findings": findings_html(fit) or paragraphs(["None: no check raised a concern."]),
        "Model": f"<pre>{escape(printable_lines(fit.problem.outline.text))}</pre>",
        "Estimates": comparison_html(fit, _MOST_ROWS),
        "Plots": "\n".join(_figures(fit)),
        "What the MLE and the MAP minimize": _mathematics(fit),
        "How the answers were reached": f"<pre>{escape(repr(History(fit.attempts)))}</pre>",
        "Versions and seed": paragraphs([f"Seed {fit.seed}. {', '.join(versions)}."]),
    }
    body = "\n".join(f"<h2>{name}</h2>\n{content}" for name, content in sections.items() if content)
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(printable(title))}</title>
<style>{STYLE}{_PAGE_STYLE}</style>
</head>
<body>
{OPENING}
<h1>{as_html(title)}</h1>
{paragraphs(summary.heading(fit))}
{body}
</div>
</body>
</html>
"""


def _mathematics(fit: Result) -> str:
    if fit.problem.outline.is_pymc:
        return ""
    try:
        explanation = explain_bound(fit.problem.bound)
    except BayesfitError as error:
        return paragraphs([str(error)])
    return explanation._repr_html_()


def _subjects(fit: Result, kind: str) -> list[tuple[str, ...]]:
    if kind == "curve" and isinstance(fit.problem.source, Bound):
        slices = Slices(fit, chosen_line(fit, None))
        return [(name,) for name in slices.predictors if name not in slices.groups]
    lines = [line for line in fit.problem.outline.likelihoods if line.distribution]
    by_line = kind in ("posterior_predictive", "prior_predictive", "residuals") and len(lines) > 1
    return [(line.name,) for line in lines] if by_line else [()]


def _figures(fit: Result) -> Iterator[str]:
    for kind in [kind for kind in KINDS if kind not in _LEFT_OUT]:
        for subjects in _subjects(fit, kind)[:_MOST_OF_A_KIND]:
            try:
                figure = plot(fit, kind, *subjects)
            except BayesfitError:  # the kind does not apply to this fit
                continue
            title = ": ".join([KINDS[kind].title, *subjects])
            source = f"data:image/png;base64,{b64encode(png(figure, dpi=130)).decode()}"
            width = round(figure.get_figwidth() * 100)
            yield (
                f"<figure><h3>{as_html(title)}</h3>"
                f"<figcaption>{as_html(KINDS[kind].reading)}</figcaption>"
                f'<img alt="{escape(printable(title))}" width="{width}" '
                f'src="{source}"></figure>'
            )
