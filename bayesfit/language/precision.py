"""`precision=`: a column of inverse variances, written into the observed line's spread."""

from bayesfit.errors import SpecError, listing
from bayesfit.language.distributions import DISTRIBUTIONS
from bayesfit.language.spec import Spec, parse
from bayesfit.language.syntax import Call, Name, Node, quote_name
from bayesfit.language.vocabulary import named_arguments


def with_precision(spec: Spec, column: str, label: str = "") -> Spec:
    """`spec`, with each row's variance divided by its value in `column`."""
    used = {node.name for s in spec.statements for node in spec.mentions(s)}
    lines = [s for s in spec.statements if s.random and not s.indices and s.name not in used]
    by_hand = f"write the spread as sigma / sqrt({quote_name(column)})"
    if len(lines) != 1:
        names = listing(line.name for line in lines) or "none"
        raise SpecError(f"precision needs one observed line, not {names}; {by_hand} in each")
    call = lines[0].right
    assert isinstance(call, Call)
    while "dist" in (arguments := _arguments(call)):
        call = arguments["dist"]
        assert isinstance(call, Call)
    scale = DISTRIBUTIONS[call.function].scale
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
    before, after = spec.text[: call.span.start], spec.text[call.span.end :]
    return parse(f"{before}{call.function}({listed}){after}", label)


def _arguments(call: Call) -> dict[str, Node]:
    return named_arguments(call, DISTRIBUTIONS[call.function].arguments)
