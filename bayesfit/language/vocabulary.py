"""Which calls the language allows. Anything else is refused here, before any data is read."""

from math import inf, pi

from bayesfit.errors import listing, suggest
from bayesfit.language.distributions import DISTRIBUTIONS, NESTING_ARGUMENTS, REFUSED, Distribution
from bayesfit.language.syntax import Call, Name, Node, Operation

CONSTANTS = {"pi": pi, "inf": inf, "TRUE": 1.0, "FALSE": 0.0}
_OF_ONE = (
    *("exp", "log", "log2", "log10", "log1p", "expm1", "sqrt", "abs", "sin", "cos", "arctan"),
    *("tanh", "relu", "logit", "invlogit", "probit", "invprobit", "invcloglog", "softmax"),
    *("mean", "sum"),
)
# The number of arguments; None for one or more.
FUNCTIONS: dict[str, int | None] = dict.fromkeys(_OF_ONE, 1) | {
    "where": 3,
    "minimum": 2,
    "maximum": 2,
    "columns": None,
    "ordered": 2,
}
_OTHER_SPELLINGS = {"sigmoid": "invlogit", "expit": "invlogit", "plogis": "invlogit", "ln": "log"}
_OTHER_SPELLINGS |= {"pmin": "minimum", "pmax": "maximum", "ifelse": "where", "Gaussian": "Normal"}


def distribution_of(call: Node | None) -> Distribution:
    assert isinstance(call, Call)
    return DISTRIBUTIONS[call.function]


def _argument_hint(function: str, word: str, names: tuple[str, ...]) -> str:
    law = DISTRIBUTIONS.get(function)
    spellings = dict(pair.split(":") for pair in law.aliases.split()) if law else {}
    if law and law.scale and not law.logarithmic:
        spellings |= {"loc": law.location, "scale": law.scale}
    return suggest(spellings.get(word, word), names, f"it is {function}({', '.join(names)})")


def _name_hint(word: str, known: tuple[str, ...], otherwise: str) -> str:
    """`sinh` is no misspelling of `sin`, but a function that the language lacks."""
    import numpy as np
    from scipy import special

    if word not in _OTHER_SPELLINGS and (len(word) < 3 or word in dir(np) or word in dir(special)):
        return otherwise
    return suggest(_OTHER_SPELLINGS.get(word, word), known, otherwise)


def named_arguments(call: Call, names: tuple[str, ...]) -> dict[str, Node]:
    """The call's arguments by name, in the signature's order. `None` leaves one out."""
    signature = f"{call.function}({', '.join(names)})"
    if len(call.arguments) > len(names):
        extra = call.arguments[len(names)]
        raise extra.span.error(f"`{call.function}` has too many arguments", f"it is {signature}")
    found = dict(zip(names, call.arguments, strict=False))
    for keyword, node in call.keywords:
        if keyword not in names:
            hint = _argument_hint(call.function, keyword, names)
            raise node.span.error(f"`{call.function}` has no argument `{keyword}`", hint)
        if keyword in found:
            raise node.span.error(f"`{keyword}` is given twice", f"it is {signature}")
        found[keyword] = node
    nothing = Name(call.span, "None")
    return {name: found[name] for name in names if found.get(name, nothing) != nothing}


def written_arguments(call: Node) -> dict[str, Node]:
    """A distribution's, by name."""
    assert isinstance(call, Call)
    return named_arguments(call, distribution_of(call).arguments)


def inner_law(call: Node) -> Call:
    """The distribution inside a wrapper such as `Censored`."""
    inner = written_arguments(call)["dist"]
    assert isinstance(inner, Call)
    return inner


def components(node: Node) -> tuple[Node, ...]:
    """The distributions in an argument that takes one, or a list of them."""
    return node.operands if isinstance(node, Operation) and node.symbol == "list" else (node,)


def check_distribution(node: Node) -> None:
    if not isinstance(node, Call) or node.function in FUNCTIONS or node.function == "linear":
        raise node.span.error(
            "expected a distribution", "such as Normal(mu, sigma); name a quantity with `=`"
        )
    if node.function in REFUSED:
        raise node.name_span.error(f"the language has no `{node.function}`", REFUSED[node.function])
    if node.function not in DISTRIBUTIONS:
        hint = _name_hint(node.function, tuple(DISTRIBUTIONS), "docs/language.md lists them")
        raise node.name_span.error(f"`{node.function}` is not a distribution", hint)
    names = DISTRIBUTIONS[node.function].arguments
    arguments = named_arguments(node, names)
    for name in names:
        if name in (*NESTING_ARGUMENTS, "candidates") and name not in arguments:
            raise node.span.error(f"`{node.function}` needs `{name}`", f"it takes {listing(names)}")
    for name, argument in arguments.items():
        if name in NESTING_ARGUMENTS:
            parts = components(argument) if name == "comp_dists" else (argument,)
            for part in parts or (argument,):
                check_distribution(part)
        elif name == "candidates":
            if not isinstance(argument, Operation) or argument.symbol not in ("dict", "list"):
                raise argument.span.error(
                    "`Choice` takes candidates with their probabilities", "{0.5: 0.8, 0.6: 0.2}"
                )
            for part in argument.operands:
                check_expression(part)
        else:
            check_expression(argument)


def check_expression(expression: Node) -> None:
    for node in expression.walk():
        if isinstance(node, Operation) and node.symbol == "dict":
            raise node.span.error("braces belong in Choice({...})", "write a list as [1, 2]")
        if isinstance(node, Call):
            _check_call(node)


def _check_call(call: Call) -> None:
    function = call.function
    if function in DISTRIBUTIONS:
        raise call.name_span.error(
            f"`{function}` is a distribution, not a function", f"write `name ~ {function}(...)`"
        )
    if function == "linear":
        raise call.span.error("linear() needs a line of its own", 'write mu = linear("...")')
    if function not in FUNCTIONS:
        listed = f"compute it as a column, or use {listing(FUNCTIONS, len(FUNCTIONS))}"
        hint = _name_hint(function, (*FUNCTIONS, *DISTRIBUTIONS), listed)
        raise call.name_span.error(f"`{function}` is not a function of the model language", hint)
    count = FUNCTIONS[function]
    if call.keywords or not call.arguments or count not in (None, len(call.arguments)):
        raise call.span.error(f"`{function}` takes {count or 'one or more'} unnamed argument(s)")
