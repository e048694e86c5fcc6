"""The table of distributions: what the rest of bayesfit needs to know about each of PyMC's."""

from dataclasses import dataclass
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


# Past this value, differences of log-gamma functions are mostly rounding error.
PRACTICALLY_INFINITE = 1e6
_TO_NORMAL = (("nu", PRACTICALLY_INFINITE),)
_TO_POISSON = (("alpha", 1e11), ("n", 1e11))  # PyMC takes the Poisson density from 1e10 on

_IN_MEAN = "mu:identity"
_IN_ODDS = "logit_p:identity p:invlogit p:invprobit p:invcloglog"
_IN_CUTPOINTS = "eta:identity cutpoints:identity"

_D = Distribution
_ROWS = (
    _D(
        "AsymmetricLaplace",
        "kappa+ mu b+ q%",
        location="mu",
        kinked=True,
        log_concave=True,
        concave=_IN_MEAN,
    ),
    _D("Beta", "alpha+ beta+ mu% sigma+ nu+", FRACTION, regular=True),
    _D("Cauchy", "alpha beta+", location="alpha", scale="beta"),
    _D("ChiSquared", "nu+", POSITIVE, regular=True),
    _D("ExGaussian", "mu sigma+ nu+", location="mu"),
    _D(
        "Exponential",
        "lam+ scale+",
        NONNEGATIVE,
        regular=True,
        log_concave=True,
        concave="lam:exp scale:exp",
    ),
    _D("Flat", "", uniform=True, improper=True, regular=True, log_concave=True),
    _D("Gamma", "alpha+ beta+ mu+ sigma+", POSITIVE, regular=True, concave="beta:exp"),
    _D(
        "Gumbel",
        "mu beta+",
        location="mu",
        scale="beta",
        regular=True,
        log_concave=True,
        concave=_IN_MEAN,
    ),
    _D("HalfCauchy", "beta+", NONNEGATIVE, regular=True),
    _D("HalfFlat", "", NONNEGATIVE, uniform=True, improper=True, regular=True, log_concave=True),
    _D("HalfNormal", "sigma+ tau+", NONNEGATIVE, regular=True, log_concave=True),
    _D("HalfStudentT", "nu+ sigma+ lam+", NONNEGATIVE, regular=True, limitless=_TO_NORMAL),
    _D("InverseGamma", "alpha+ beta+ mu+ sigma+", POSITIVE, regular=True),
    _D("Kumaraswamy", "a+ b+", FRACTION),
    _D(
        "Laplace",
        "mu b+",
        location="mu",
        scale="b",
        regular=True,
        kinked=True,
        log_concave=True,
        concave=_IN_MEAN,
    ),
    _D(
        "LogNormal",
        "mu sigma+ tau+",
        POSITIVE,
        0,
        "mu",
        "sigma",
        logarithmic=True,
        gaussian=True,
        regular=True,
        concave=_IN_MEAN,
    ),
    _D(
        "Logistic",
        "mu s+",
        location="mu",
        scale="s",
        regular=True,
        log_concave=True,
        concave=_IN_MEAN,
    ),
    _D("LogitNormal", "mu sigma+ tau+", FRACTION, regular=True),
    _D(
        "Moyal",
        "mu sigma+",
        location="mu",
        scale="sigma",
        regular=True,
        log_concave=True,
        concave=_IN_MEAN,
    ),
    _D(
        "Normal",
        "mu sigma+ tau+",
        gaussian=True,
        location="mu",
        scale="sigma",
        regular=True,
        log_concave=True,
        concave=_IN_MEAN,
    ),
    _D("Pareto", "alpha+ m+", Domain("at least `m`", "m")),
    _D("Rice", "nu* sigma+ b*", POSITIVE),
    _D("SkewNormal", "alpha mu sigma+ tau+", location="mu", scale="sigma"),
    _D("SkewStudentT", "a+ b+ mu sigma+ lam+", location="mu", scale="sigma"),
    _D("StudentT", "nu+ mu sigma+ lam+", location="mu", scale="sigma", limitless=_TO_NORMAL),
    _D("Triangular", "lower upper c", BETWEEN, kinked=True, log_concave=True),
    _D(
        "TruncatedNormal",
        "mu sigma+ tau+ lower| upper|",
        BETWEEN,
        location="mu",
        regular=True,
        log_concave=True,
    ),
    _D("Uniform", "lower upper", BETWEEN, uniform=True, regular=True, log_concave=True),
    _D("VonMises", "mu kappa+", Domain("an angle from -pi to pi", -pi, pi), circular=True),
    _D("Wald", "mu+ lam+ phi+", POSITIVE, regular=True),
    _D("Weibull", "alpha+ beta+", POSITIVE, regular=True, concave="beta:exp"),
    _D("Bernoulli", "p% logit_p", BINARY, regular=True, concave=_IN_ODDS),
    _D("BetaBinomial", "alpha+ beta+ n#", SUCCESSES, regular=True, concentration=("alpha", "beta")),
    _D(
        "Binomial",
        "n# p% logit_p",
        SUCCESSES,
        overdispersed='family="beta_binomial", or BetaBinomial',
        regular=True,
        concave=_IN_ODDS,
    ),
    _D(
        "Categorical",
        "p%[] logit_p[]",
        CATEGORY,
        regular=True,
        concave="logit_p:identity p:softmax",
    ),
    _D(
        "DiscreteUniform",
        "lower! upper!",
        Domain("a whole number from `lower` to `upper`", "lower", "upper", whole=True),
    ),
    _D("DiscreteWeibull", "q% beta+", COUNT),
    _D("Geometric", "p%", Domain("a whole number, 1 or more", 1, whole=True), regular=True),
    _D("HyperGeometric", "N# k# n#", SUCCESSES),
    _D(
        "NegativeBinomial",
        "mu+ alpha+ p% n+",
        COUNT,
        regular=True,
        limitless=_TO_POISSON,
        concave="mu:exp",
    ),
    _D("OrderedLogistic", "eta cutpoints[]", CATEGORY, regular=True, concave=_IN_CUTPOINTS),
    _D("OrderedProbit", "eta cutpoints[] sigma+", CATEGORY, regular=True, concave=_IN_CUTPOINTS),
    _D(
        "Poisson",
        "mu*",
        COUNT,
        overdispersed='family="negative_binomial", or NegativeBinomial',
        regular=True,
        concave="mu:exp",
    ),
    _D("HurdleGamma", "psi% alpha+ beta+ mu+ sigma+", NONNEGATIVE, regular=True, as_prior=False),
    _D("HurdleLogNormal", "psi% mu sigma+ tau+", NONNEGATIVE, regular=True, as_prior=False),
    _D("HurdleNegativeBinomial", "psi% mu+ alpha+ p% n+", COUNT, regular=True),
    _D("HurdlePoisson", "psi% mu+", COUNT, overdispersed="HurdleNegativeBinomial", regular=True),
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
    _D("Dirichlet", "a+[]", FRACTION, event_axes=1, regular=True),
    _D(
        "Multinomial",
        "n# p%[]",
        SUCCESSES,
        event_axes=1,
        regular=True,
        as_prior=False,
        concave="p:softmax",
    ),
    _D(
        "MvNormal",
        "mu[] cov[][] tau[][] chol[][]",
        event_axes=1,
        regular=True,
        log_concave=True,
        concave=_IN_MEAN,
    ),
    # These are built from others. `dist`, `comp_dists` and `sd` take distributions.
    _D("Truncated", "dist lower| upper|", BETWEEN, regular=True, log_concave=True),
    _D("Censored", "dist lower| upper| event", BETWEEN, censors=True, regular=True, as_prior=False),
    _D("Mixture", "w%[] comp_dists", mixture=True),
    _D("Ordered", "dist", regular=True, log_concave=True),
    _D("Orthogonal", "dist"),
    _D("Covariance", "sd eta+"),
    _D("LKJ", "eta+"),
    _D("Choice", "candidates"),
)
DISTRIBUTIONS = {row.name: row for row in _ROWS}
NESTING_ARGUMENTS = ("dist", "comp_dists", "sd")
# These describe a whole declaration, and are no part of another distribution.
DECLARATIONS = ("Ordered", "Orthogonal", "Covariance", "LKJ", "Choice")

_USE_COVARIANCE = "declare the matrix with Covariance(sd=..., eta=...)"
_USE_LAGS = "write the lagged values as columns, and regress on them"
REFUSED = {
    "PolyaGamma": "its density has no gradient",
    "Interpolated": "its density has no curvature; use a Mixture",
    "DiracDelta": "write a constant as `name = value`",
    "CustomDist": "it needs Python code; build on model.to_pymc(data)",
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
    "the multivariate distributions are Dirichlet, Multinomial, Categorical and MvNormal",
)
