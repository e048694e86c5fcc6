"""The table of distributions: what the rest of bayesfit needs to know about each of PyMC's."""

from dataclasses import dataclass
from functools import partial
from math import inf, pi


@dataclass(frozen=True)
class Domain:
    """A set of numbers. A bound that is a string is the argument of that name."""

    words: str
    lower: float | str = -inf
    upper: float | str = inf
    closed: bool = True
    whole: bool = False


REAL = Domain("a finite number", closed=False)
BOUND = Domain("a number")
POSITIVE = Domain("above 0", 0, closed=False)
NONNEGATIVE = Domain("0 or more", 0)
PROBABILITY = Domain("from 0 to 1", 0, 1)
FRACTION = Domain("strictly between 0 and 1", 0, 1, closed=False)
INTEGER = Domain("a whole number", whole=True)
COUNT = Domain("a whole number, 0 or more", 0, whole=True)
BINARY = Domain("0 or 1", 0, 1, whole=True)
SUCCESSES = Domain("a whole number from 0 to `n`", 0, "n", whole=True)
CATEGORY = Domain("a category's number, counting from 0", 0, "last category", whole=True)
BETWEEN = Domain("from `lower` to `upper`", "lower", "upper")
WHOLE_BETWEEN = Domain("a whole number from `lower` to `upper`", "lower", "upper", whole=True)

# An argument is written as its name, a mark for its domain, and a pair of brackets for each axis.
_MARKS = {"+": POSITIVE, "*": NONNEGATIVE, "%": PROBABILITY, "#": COUNT, "!": INTEGER, "|": BOUND}


@dataclass(frozen=True)
class Distribution:
    """One row of the table.

    `location` and `scale` name arguments for which `location + scale * standard draw` is the
    distribution (of the logarithm, if `logarithmic`). `regular` marks the usual families of
    regression. `limitless` maps an argument that tends to another distribution as it grows to the
    value that stands for infinity; those in `concentration` do so together. `kinked`
    densities have a corner at `location`. `log_concave` is about the density of the value, and
    `concave` lists `argument:inverse link` for each predictor in which the log density is concave.
    """

    name: str
    signature: str
    support: Domain = REAL
    event_axes: int = 0
    location: str = ""
    scale: str = ""
    logarithmic: bool = False
    regular: bool = False
    kinked: bool = False
    improper: bool = False
    as_prior: bool = True
    limitless: tuple[tuple[str, float], ...] = ()
    concentration: tuple[str, ...] = ()
    log_concave: bool = False
    concave: str = ""
    gaussian: bool = False  # Normal, perhaps after taking logarithms
    uniform: bool = False  # its density is the same all over its support
    circular: bool = False  # of an angle
    censors: bool = False
    mixture: bool = False
    overdispersed: str = ""  # what to use if counts vary more than it allows
    mean: str = ""  # the argument that is the mean, or the mean of each trial
    rate: str = ""  # the argument to which the mean is inversely proportional
    norm: int = 0  # the log density falls as this power of the distance from `location`
    has_mean: bool = True
    atom_at_zero: bool = False  # though it is continuous elsewhere
    simplex: bool = False  # its elements sum to 1
    unit_interval: bool = False  # `lower` and `upper` are 0 and 1 unless given
    truncates: bool = False
    truncated: str = ""  # PyMC's own distribution for a truncation of this one
    widens_to_uniform: bool = False  # between its bounds, as `sigma` grows
    declaration: bool = False  # it describes a whole parameter, and is no part of another law
    increasing: bool = False  # it puts a vector's elements in order
    orthogonal: bool = False  # it is a prior for coefficients of centred, uncorrelated columns
    aliases: str = ""  # `word:argument` for other libraries' words that mean the same

    def __reduce__(self) -> tuple[object, tuple[str]]:
        """By name, since a copy's support would not be the table's own."""
        return _named, (self.name,)

    @property
    def arguments(self) -> tuple[str, ...]:
        return tuple(word.rstrip("[]" + "".join(_MARKS)) for word in self.signature.split())

    def _word(self, argument: str) -> str:
        return self.signature.split()[self.arguments.index(argument)]

    def domain(self, argument: str) -> Domain:
        return _MARKS.get(self._word(argument).rstrip("[]")[-1], REAL)

    def axes(self, argument: str) -> int:
        return self._word(argument).count("[")

    def links(self, argument: str) -> list[str]:
        """The inverse links under which the log density is concave in that argument's predictor."""
        pairs = (word.split(":") for word in self.concave.split())
        return [link for name, link in pairs if name == argument]

    @property
    def discrete(self) -> bool:
        return self.support.whole

    @property
    def normal(self) -> bool:
        return self.gaussian and not self.logarithmic

    @property
    def ordinal(self) -> bool:
        return "cutpoints" in self.arguments

    @property
    def mean_is_location(self) -> bool:
        return self.mean == self.location != ""


def _named(name: str) -> Distribution:
    return DISTRIBUTIONS[name]


# Past this value, differences of log-gamma functions are mostly rounding error.
PRACTICALLY_INFINITE = 1e6
_TO_NORMAL = (("nu", PRACTICALLY_INFINITE),)
_TO_POISSON = (("alpha", 1e11), ("n", 1e11))  # PyMC takes the Poisson density from 1e10 on

_IN_MEAN = "mu:identity"
_IN_ODDS = "logit_p:identity p:invlogit p:invprobit p:invcloglog"
_IN_CUTPOINTS = "eta:identity cutpoints:identity"
_MOMENTS = "mean:mu sd:sigma std:sigma"

# Each of these kinds of row adds to one above it.
_D = Distribution
_regular = partial(_D, regular=True)
_log_concave = partial(_regular, log_concave=True)
_location = partial(_log_concave, location="mu", concave=_IN_MEAN)
_trials = partial(_regular, mean="p", concave=_IN_ODDS)
_hurdle = partial(_regular, atom_at_zero=True, as_prior=False)
_declaration = partial(_D, declaration=True)

_ROWS = (
    _location("AsymmetricLaplace", "kappa+ mu b+ q%", kinked=True, regular=False),
    _regular("Beta", "alpha+ beta+ mu% sigma+ nu+", FRACTION, mean="mu", aliases=_MOMENTS),
    _D("Cauchy", "alpha beta+", location="alpha", scale="beta", has_mean=False),
    _regular("ChiSquared", "nu+", POSITIVE),
    _D("ExGaussian", "mu sigma+ nu+", location="mu"),
    _log_concave(
        "Exponential",
        "lam+ scale+",
        NONNEGATIVE,
        concave="lam:exp scale:exp",
        rate="lam",
        aliases="rate:lam mean:scale",
    ),
    _log_concave("Flat", "", uniform=True, improper=True),
    _regular(
        "Gamma",
        "alpha+ beta+ mu+ sigma+",
        POSITIVE,
        concave="beta:exp",
        rate="beta",
        aliases=f"{_MOMENTS} shape:alpha rate:beta",
    ),
    _location("Gumbel", "mu beta+", scale="beta"),
    _regular("HalfCauchy", "beta+", NONNEGATIVE, has_mean=False),
    _log_concave("HalfFlat", "", NONNEGATIVE, uniform=True, improper=True),
    _log_concave("HalfNormal", "sigma+ tau+", NONNEGATIVE, aliases="scale:sigma sd:sigma"),
    _regular("HalfStudentT", "nu+ sigma+ lam+", NONNEGATIVE, limitless=_TO_NORMAL),
    _regular("InverseGamma", "alpha+ beta+ mu+ sigma+", POSITIVE),
    _D("Kumaraswamy", "a+ b+", FRACTION),
    _location("Laplace", "mu b+", scale="b", kinked=True, norm=1),
    _location(
        "LogNormal",
        "mu sigma+ tau+",
        POSITIVE,
        scale="sigma",
        logarithmic=True,
        gaussian=True,
        log_concave=False,
        aliases="meanlog:mu sdlog:sigma",
    ),
    _location("Logistic", "mu s+", scale="s"),
    _regular("LogitNormal", "mu sigma+ tau+", FRACTION),
    _location("Moyal", "mu sigma+", scale="sigma"),
    _location(
        "Normal",
        "mu sigma+ tau+",
        scale="sigma",
        gaussian=True,
        mean="mu",
        norm=2,
        truncated="TruncatedNormal",
        aliases=_MOMENTS,
    ),
    _D("Pareto", "alpha+ m+", Domain("at least `m`", "m")),
    _D("Rice", "nu* sigma+ b*", POSITIVE),
    _D("SkewNormal", "alpha mu sigma+ tau+", location="mu", scale="sigma"),
    _D("SkewStudentT", "a+ b+ mu sigma+ lam+", location="mu", scale="sigma"),
    _D(
        "StudentT",
        "nu+ mu sigma+ lam+",
        location="mu",
        scale="sigma",
        limitless=_TO_NORMAL,
        mean="mu",
        aliases="df:nu",
    ),
    _D("Triangular", "lower upper c", BETWEEN, kinked=True, log_concave=True, unit_interval=True),
    _log_concave(
        "TruncatedNormal",
        "mu sigma+ tau+ lower| upper|",
        BETWEEN,
        location="mu",
        truncates=True,
        widens_to_uniform=True,
    ),
    _log_concave("Uniform", "lower upper", BETWEEN, uniform=True, unit_interval=True),
    _D("VonMises", "mu kappa+", Domain("an angle from -pi to pi", -pi, pi), circular=True),
    _regular("Wald", "mu+ lam+ phi+", POSITIVE),
    _regular(
        "Weibull", "alpha+ beta+", POSITIVE, concave="beta:exp", aliases="shape:alpha scale:beta"
    ),
    _trials("Bernoulli", "p% logit_p", BINARY),
    _regular("BetaBinomial", "alpha+ beta+ n#", SUCCESSES, concentration=("alpha", "beta")),
    _trials(
        "Binomial",
        "n# p% logit_p",
        SUCCESSES,
        overdispersed='family="beta_binomial", or BetaBinomial',
    ),
    _regular("Categorical", "p%[] logit_p[]", CATEGORY, concave="logit_p:identity p:softmax"),
    _D("DiscreteUniform", "lower! upper!", WHOLE_BETWEEN),
    _D("DiscreteWeibull", "q% beta+", COUNT),
    _regular("Geometric", "p%", Domain("a whole number, 1 or more", 1, whole=True)),
    _D("HyperGeometric", "N# k# n#", SUCCESSES),
    _regular(
        "NegativeBinomial",
        "mu+ alpha+ p% n+",
        COUNT,
        limitless=_TO_POISSON,
        concave="mu:exp",
        mean="mu",
    ),
    _regular("OrderedLogistic", "eta cutpoints[]", CATEGORY, concave=_IN_CUTPOINTS),
    _regular("OrderedProbit", "eta cutpoints[] sigma+", CATEGORY, concave=_IN_CUTPOINTS),
    _regular(
        "Poisson",
        "mu*",
        COUNT,
        overdispersed='family="negative_binomial", or NegativeBinomial',
        concave="mu:exp",
        mean="mu",
        aliases="rate:mu lam:mu mean:mu",
    ),
    _hurdle("HurdleGamma", "psi% alpha+ beta+ mu+ sigma+", NONNEGATIVE),
    _hurdle("HurdleLogNormal", "psi% mu sigma+ tau+", NONNEGATIVE),
    _regular("HurdleNegativeBinomial", "psi% mu+ alpha+ p% n+", COUNT),
    _regular("HurdlePoisson", "psi% mu+", COUNT, overdispersed="HurdleNegativeBinomial"),
    _D(
        "ZeroInflatedBinomial",
        "psi% n# p%",
        SUCCESSES,
        overdispersed="a Mixture with a BetaBinomial",
    ),
    _D("ZeroInflatedNegativeBinomial", "psi% mu+ alpha+ p% n+", COUNT, limitless=_TO_POISSON),
    _D(
        "ZeroInflatedPoisson",
        "psi% mu*",
        COUNT,
        overdispersed='family="zero_inflated_negative_binomial", or its distribution',
    ),
    _D("NormalMixture", "w%[] mu[] sigma+[] tau+[]", mixture=True),
    _regular("Dirichlet", "a+[]", FRACTION, event_axes=1, simplex=True),
    _regular(
        "Multinomial", "n# p%[]", SUCCESSES, event_axes=1, as_prior=False, concave="p:softmax"
    ),
    _log_concave("MvNormal", "mu[] cov[][] tau[][] chol[][]", event_axes=1, concave=_IN_MEAN),
    # These are built from others. `dist`, `comp_dists` and `sd` take distributions.
    _log_concave("Truncated", "dist lower| upper|", BETWEEN, truncates=True),
    _regular("Censored", "dist lower| upper| event", BETWEEN, censors=True, as_prior=False),
    _D("Mixture", "w%[] comp_dists", mixture=True),
    _declaration("Ordered", "dist", regular=True, log_concave=True, increasing=True),
    _declaration("Orthogonal", "dist", orthogonal=True),
    _declaration("Covariance", "sd eta+"),
    _declaration("LKJ", "eta+"),
    _declaration("Choice", "candidates"),
)
DISTRIBUTIONS = {row.name: row for row in _ROWS}
NESTING_ARGUMENTS = ("dist", "comp_dists", "sd")


_USE_COVARIANCE = "declare the matrix with Covariance(sd=..., eta=...)"
_USE_PYMC = "write the model in PyMC, and give that to bayesfit.fit"
_USE_LAGS = f"write the lagged values as columns, and regress on them; or {_USE_PYMC}"
REFUSED = {
    "PolyaGamma": _USE_PYMC,
    "Interpolated": f"use a Mixture; or {_USE_PYMC}",
    "DiracDelta": "write a constant as `name = value`",
    "CustomDist": f"it needs Python code, so {_USE_PYMC}",
    "Simulator": "it has no likelihood",
    "LKJCorr": _USE_COVARIANCE,
    "LKJCholeskyCov": _USE_COVARIANCE,
    "Wishart": _USE_COVARIANCE,
    "AR": _USE_LAGS,
    "GARCH11": _USE_LAGS,
    "GaussianRandomWalk": _USE_LAGS,
} | dict.fromkeys(
    (
        *("MvStudentT", "MatrixNormal", "KroneckerNormal", "CAR", "ICAR", "ZeroSumNormal"),
        *("DirichletMultinomial", "OrderedMultinomial", "StickBreakingWeights"),
    ),
    f"its multivariate ones are Dirichlet, Multinomial and MvNormal; for others, {_USE_PYMC}",
)
