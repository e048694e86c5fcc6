"""Each distribution's negative log density, by its name in machine learning."""

from dataclasses import dataclass, field, replace

from bayesfit.analysis.explain import notation as m
from bayesfit.analysis.explain.notation import Math, Strength
from bayesfit.analysis.explain.roles import Roles
from bayesfit.binding.default_priors import unmarked
from bayesfit.language.syntax import Call, Node, Statement
from bayesfit.language.vocabulary import distribution_of, written_arguments

SQUARED_ERROR, ABSOLUTE_ERROR = "squared error", "absolute error"
CROSS_ENTROPY, SOFTMAX = "binary cross-entropy (log loss)", "softmax cross-entropy (log loss)"
POISSON_LOSS, NO_PENALTY = "Poisson loss (half the deviance)", "no penalty"
L2, L1 = "L2 penalty (ridge, weight decay)", "L1 penalty (lasso)"
_GENERAL = "negative log density"
# The power of the distance, the scale's argument, and the argument that is the scale's inverse.
_DISTANCES = {
    "Normal": (2, "sigma", "tau"),
    "HalfNormal": (2, "sigma", "tau"),
    "Laplace": (1, "b", ""),
    "Exponential": (1, "scale", "lam"),
}
_ERRORS = {"Normal": SQUARED_ERROR, "Laplace": ABSOLUTE_ERROR}


@dataclass(frozen=True)
class Term:
    """`strength * shape + extra`, up to a constant; `line` is the statement that it comes from.

    `extra` is the part of the normalizing constant that depends on parameters. `predictor` is what
    a loss compares with the data, before any inverse link. A `centred` distance is from 0, and a
    `uniform` one has the same strength for every element.
    """

    name: str
    line: Statement = field(repr=False)
    shape: Math
    strength: Strength = field(default_factory=Strength)
    extra: Math | None = None
    predictor: Node | None = field(default=None, repr=False)
    centred: bool = False
    uniform: bool = True

    @property
    def is_flat(self) -> bool:
        return self.name.startswith(NO_PENALTY)

    @property
    def math(self) -> Math:
        scaled = self.strength.of(self.shape)
        return scaled if self.extra is None else m.plus(scaled, self.extra)

    @property
    def source(self) -> str:
        return m.printable(" ".join(self.line.span.text.split()))

    def __str__(self) -> str:
        return self.math.text


def spread_of(law: Call) -> Node | None:
    """The argument that sets the width of a Normal, Laplace or Exponential distribution."""
    arguments = written_arguments(law)
    names = _DISTANCES.get(law.function, (0,))[1:]
    return next((arguments[name] for name in names if name in arguments), None)


def _distance(roles: Roles, line: Statement, law: Call, subject: Math, count: Math | None) -> Term:
    """`count` is the number of values that are summed over, or None for a single one."""
    exponent, _, inverse = _DISTANCES[law.function]
    arguments, spread = written_arguments(law), spread_of(law)
    centre = arguments.get("mu")
    centred = centre is None or roles.constant(centre) == 0
    gap = subject if centre is None or centred else m.minus(subject, m.written(centre))
    shape = m.square(gap) if exponent == 2 else m.absolute(gap)
    strength, extra = Strength(1 / exponent), None
    uniform = spread is None or roles.is_single(spread)
    if spread is not None:
        is_inverse = inverse in arguments
        strength *= roles.scale(spread) ** (1 if is_inverse else -exponent)
        if roles.unknowns(spread):
            log = m.call("log", m.written(spread))
            extra = m.over(m.negative(log), m.number(exponent)) if is_inverse else log
        if count is not None and not uniform:
            shape = strength.of(shape) if extra is None else m.plus(strength.of(shape), extra)
            strength, extra = Strength(), None
    if count is not None:
        shape = m.total(shape)
        if extra is not None:
            extra = m.times(count, extra) if count.text else m.total(extra)
    name = L2 if exponent == 2 else L1
    return Term(name, line, shape, strength, extra, centre, centred, uniform)


def _log_density(law: Call, subject: Math) -> Math:
    given = m.arguments_of(law)
    inside = m.row(subject, " | ", m.listed(given)) if given else subject
    return m.row(m.symbol("log"), m.SPACE, m.call(law.function, inside), level=m.PRODUCT)


def _inside(roles: Roles, node: Node | None, function: str) -> Node | None:
    """The argument, if `node` is a call of that function."""
    node = None if node is None else roles.inlined(node)
    return node.arguments[0] if isinstance(node, Call) and node.function == function else None


def loss(roles: Roles, line: Statement) -> Term:
    law, y = line.law, m.symbol(line.name)
    arguments = written_arguments(law)
    if law.function in _ERRORS:
        term = _distance(roles, line, law, y, roles.count(line).of())
        return replace(term, name=_ERRORS[law.function])
    if law.function == "Poisson" and "mu" in arguments:
        predictor, mean = _inside(roles, arguments["mu"], "exp"), m.written(arguments["mu"])
        log = m.call("log", mean) if predictor is None else m.written(predictor)
        shape = m.total(m.minus(mean, m.times(y, log)))
        return Term(POISSON_LOSS, line, shape, predictor=predictor)
    link = {"Bernoulli": "invlogit", "Binomial": "invlogit", "Categorical": "softmax"}
    if law.function in link and arguments.keys() & {"p", "logit_p"}:
        return _cross_entropy(roles, line, arguments, link[law.function])
    return Term(_GENERAL, line, m.negative(m.total(_log_density(law, y))))


def _cross_entropy(roles: Roles, line: Statement, arguments: dict[str, Node], link: str) -> Term:
    y, logits = m.symbol(line.name), arguments.get("logit_p")
    p = m.written(arguments["p"]) if logits is None else m.call(link, m.written(logits))
    predictor = logits or _inside(roles, arguments["p"], link)
    if link == "softmax":
        shape = m.negative(m.total(m.call("log", m.subscript(p, y))))
        return Term(SOFTMAX, line, shape, predictor=predictor)
    trials = m.written(arguments["n"]) if "n" in arguments else m.number(1)
    successes = m.times(y, m.call("log", p))
    failures = m.times(m.minus(trials, y), m.call("log", m.minus(m.number(1), p)))
    shape = m.negative(m.total(m.plus(successes, failures)))
    return Term(CROSS_ENTROPY, line, shape, predictor=predictor if trials.text == "1" else None)


def penalty(roles: Roles, line: Statement) -> Term:
    law, label, many = line.law, roles.label(line), roles.is_vector(line)
    if distribution_of(law).orthogonal:
        law, label = unmarked(law), label + "′"
    subject = m.symbol(label)
    if distribution_of(law).uniform and not roles.unknowns(law):
        name = NO_PENALTY + ("" if law.function == "Flat" else " within its range")
        return Term(name, line, m.number(0))
    if law.function in _DISTANCES:
        return _distance(roles, line, law, subject, m.row() if many else None)
    density = _log_density(law, subject)
    return Term(_GENERAL, line, m.negative(m.total(density) if many else density))
