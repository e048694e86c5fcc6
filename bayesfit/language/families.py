"""The table of families: how a formula's response and linear predictor become a line of a spec."""

from dataclasses import dataclass

from bayesfit.errors import SpecError, listing, suggest

# Each link's inverse, in the model language.
LINKS = {
    "identity": "{}",
    "log": "exp({})",
    "logit": "invlogit({})",
    "probit": "invprobit({})",
    "cloglog": "invcloglog({})",
}
_BINARY = ("logit", "probit", "cloglog")
_SHAPE = (("alpha", "LogNormal(0, 3)"),)
_POWER = (("alpha", "LogNormal(0.5, 1.25)"),)  # a smaller power would overflow
_CONCENTRATION = (("nu", "LogNormal(2, 3)"),)
_INFLATION = (("psi", "Beta(1, 1)"),)
_NOISE = (("sigma", "HalfNormal({noise})"),)


@dataclass(frozen=True)
class Family:
    """`likelihood` has `{mean}` for the predictor after the inverse link, and a field for each
    further parameter. Those come with their default priors, where `{noise}` follows the response's
    spread. The first of `links` is the default.
    """

    name: str
    likelihood: str
    links: tuple[str, ...]
    further: tuple[tuple[str, str], ...] = ()
    response: str = "number"  # or "binary", "trials", "labels", "ranks"
    censorable: bool = False


_ROWS = (
    Family("gaussian", "Normal({mean}, {sigma})", ("identity", "log"), _NOISE, censorable=True),
    Family(
        "student_t",
        "StudentT({nu}, {mean}, {sigma})",
        ("identity",),
        (*_NOISE, ("nu", "Gamma(2, 0.1)")),
    ),
    Family("lognormal", "LogNormal({mean}, {sigma})", ("identity",), _NOISE, censorable=True),
    Family("bernoulli", "Bernoulli({mean})", _BINARY, response="binary"),
    Family("binomial", "Binomial({trials}, {mean})", _BINARY, response="trials"),
    Family(
        "beta_binomial",
        "BetaBinomial({mean} * {nu}, (1 - {mean}) * {nu}, {trials})",
        _BINARY,
        _CONCENTRATION,
        response="trials",
    ),
    Family("poisson", "Poisson({mean})", ("log",)),
    Family("negative_binomial", "NegativeBinomial({mean}, {alpha})", ("log",), _SHAPE),
    Family("zero_inflated_poisson", "ZeroInflatedPoisson({psi}, {mean})", ("log",), _INFLATION),
    Family(
        "zero_inflated_negative_binomial",
        "ZeroInflatedNegativeBinomial({psi}, {mean}, {alpha})",
        ("log",),
        (*_SHAPE, *_INFLATION),
    ),
    Family("gamma", "Gamma({alpha}, {alpha} / {mean})", ("log",), _SHAPE, censorable=True),
    Family("exponential", "Exponential(scale={mean})", ("log",), censorable=True),
    Family("weibull", "Weibull({alpha}, {mean})", ("log",), _POWER, censorable=True),
    Family("beta", "Beta(mu={mean}, nu={nu})", _BINARY, _CONCENTRATION),
    Family("categorical", "Categorical(logit_p={eta})", ("softmax",), response="labels"),
    Family(
        "ordinal",
        "OrderedLogistic({eta}, {cutpoints})",
        ("logit",),
        (("cutpoints", "Orthogonal(Ordered(Normal(0, 5)))"),),
        response="ranks",
    ),
)
FAMILIES = {row.name: row for row in _ROWS}
# What other packages call the very same family.
_OTHER_NAMES = dict.fromkeys(("nbinom2", "negbinomial", "negbin", "nb"), "negative_binomial") | {
    "multinomial": "categorical",
    "cumulative": "ordinal",
    "student": "student_t",
    "t": "student_t",
}


def find_family(name: object, link: object) -> tuple[Family, str]:
    """The family and link that the options name, or the defaults."""
    key = "gaussian" if name is None else str(name).lower()
    key = "gaussian" if key == "normal" else key
    if key not in FAMILIES:
        meant = _OTHER_NAMES.get(key, key)
        hint = suggest(meant, FAMILIES, f"choose from {listing(FAMILIES, len(FAMILIES))}")
        raise SpecError(f"`{name}` is not a family; {hint}")
    family = FAMILIES[key]
    if link is not None and link not in family.links:
        raise SpecError(
            f"the {key} family has no `{link}` link; choose from {listing(family.links)}, "
            "or write the model as a spec with linear()"
        )
    return family, family.links[0] if link is None else str(link)
