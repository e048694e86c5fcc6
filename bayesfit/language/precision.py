"""`precision=`: a column of inverse variances, written into the observed line's spread."""

from bayesfit.errors import SpecError, listing
from bayesfit.language.spec import Spec, parse
from bayesfit.language.syntax import Call, Name, quote_name, rewritten
from bayesfit.language.vocabulary import distribution_of, inner_law, written_arguments


def with_precision(spec: Spec, column: str, label: str = "") -> Spec:
    """`spec`, with each row's variance divided by its value in `column`."""
    used = {node.name for s in spec.statements for node in spec.mentions(s)}
    lines = [s for s in spec.statements if s.random and not s.indices and s.name not in used]
    by_hand = f"write the spread as sigma / sqrt({quote_name(column)})"
    if len(lines) != 1:
        names = listing(line.name for line in lines) or "none"
        raise SpecError(f"precision needs one observed line, not {names}; {by_hand} in each")
    call = lines[0].law
    while "dist" in (arguments := written_arguments(call)):
        call = inner_law(call)
    scale = distribution_of(call).scale
    if not scale or not arguments.keys().isdisjoint(("tau", "lam")):
        raise SpecError(
            f"precision divides a variance such as a Normal's sigma**2, which `{call.span.text}` "
            "lacks; use weights= for repeated rows, an offset for exposures, or cbind() for trials"
        )
    factor = f"sqrt(1 / {quote_name(column)})"
    texts = {name: node.span.text for name, node in arguments.items()}
    if spread := arguments.get(scale):
        written = texts[scale] if isinstance(spread, Name | Call) else f"({texts[scale]})"
        factor = f"{written} * {factor}"
    listed = ", ".join(f"{name}={text}" for name, text in (texts | {scale: factor}).items())
    return parse(rewritten(spec.text, {call.span: f"{call.function}({listed})"}), label)
