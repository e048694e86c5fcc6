"""One model for each family, each kind of term and each way of holding a parameter."""

import numpy as np
import pandas as pd

from bayesfit.binding.declaration import declare
from bayesfit.language.families import FAMILIES

_random = np.random.default_rng(5)
_site = np.repeat(np.arange(30), 6)
_rows = len(_site)
DATA = pd.DataFrame(
    {
        "site": [f"s{i}" for i in _site],
        "region": [f"r{i % 5}" for i in _site],
        "u": _random.normal(size=30)[_site],
        "g": _random.choice(list("abc"), _rows),
        "x": _random.normal(2, 1, _rows),
        "w": _random.normal(size=_rows),
        "year": _random.uniform(2000, 2020, _rows),
        "y": _random.normal(size=_rows) + _random.normal(size=30)[_site],
        "share": _random.uniform(0.1, 0.9, _rows),
        "k": _random.poisson(3, _rows),
        "hit": _random.integers(0, 2, _rows),
        "angle": _random.vonmises(3, 2, _rows),
    }
)


def bound_to(text, family=None, data=DATA):
    return declare(text, family, None, None, None, None, None).bind(data)


def _response(family):
    by_kind = {"binary": "hit", "trials": "cbind(k, 2)", "labels": "g"}
    by_kind["ranks"] = 'ordered(g, ["a", "b", "c"])'
    is_count = "Poisson" in family.likelihood or "NegativeBinomial" in family.likelihood
    return by_kind.get(family.response, "k" if is_count else "share")


_PRIORS = "m ~ Normal(0, 2)\ntau ~ HalfNormal(2)\n"
_COVARIANCE = "b[3] ~ Normal(0, 2)\ncov[3, 3] ~ Covariance(sd=HalfNormal(2), eta=2)\n"
_BY_SITE = "\ny ~ Normal(a[site], 1)"
_SLOPES = "\ny ~ Normal(a[site, 0] + a[site, 1] * x, 1)"
_FORMULAS = [
    "y ~ x * g + offset(w)",
    "y ~ 0 + C(g, contr.sum) + scale(x) + I(w > 0)",
    "y ~ bs(x, df=5) + poly(w, 2)",
    "y ~ year + I(year**2)",
    "y ~ x + site",
    "y ~ x + (x | site)",
    "y ~ (x + w || site) + (1 | region:g)",
    "y ~ (0 + g | site)",
    "y ~ (x * w | site)",
]
_SPECS = [
    _PRIORS + 'mu = linear("x + w + site")\nmu["site"] ~ Normal(m, tau)\ny ~ Normal(mu, 1)',
    'mu = linear("x + w + g")\nmu["x"] ~ Laplace(0, 1)\nmu["g"] ~ Cauchy(0, 1)\ny ~ Normal(mu, 1)',
    'mu = linear("(0 + g2 | site)")\ng2 = columns(x, w)\ny ~ Normal(mu, 1)',
    'mu = linear("(x | site)")\nmu["cor(Intercept,x|site)"] ~ Uniform(-1, 1)\ny ~ Normal(mu, 1)',
    _PRIORS + "a[site] ~ Normal(m + m * u, tau)" + _BY_SITE,
    _PRIORS + "a[site] ~ Normal(m, tau=tau)\ny ~ Normal(a[site] + m * (x - mean(x)) + w[0], 1)",
    _PRIORS + "r[region] ~ Normal(m, tau)\na[site] ~ Normal(r[region], tau)" + _BY_SITE,
    _PRIORS + "a[site] ~ LogNormal(m, tau)" + _BY_SITE,
    _PRIORS + "a[site] ~ StudentT(4, m, tau)" + _BY_SITE,
    _PRIORS + "a[site] ~ Gamma(1 + exp(m), tau)" + _BY_SITE,
    _PRIORS + "z[site] ~ Normal(0, 1)\na[site] = m + m * u + tau * z[site]" + _BY_SITE,
    _PRIORS + "z[site] ~ Normal(0, 1)\na = m + tau * z" + _BY_SITE,
    _PRIORS + "z[site, 2] ~ Normal(0, 1)\na = m + tau * z" + _SLOPES,
    _PRIORS + "a[site, 2] ~ Normal([0, m], tau)" + _SLOPES,
    _PRIORS + "a[site, 2] ~ Laplace(m, [1, tau])" + _SLOPES,
    _PRIORS + "a[site, g] ~ Normal(m, tau)\ny ~ Normal(a[site, g], 1)",
    _COVARIANCE + "a[site, 3] ~ MvNormal(b, cov)" + _SLOPES,
    _COVARIANCE + "a[site, 3] ~ MvNormal(b, tau=cov)" + _SLOPES,
    _COVARIANCE + "a[3] ~ MvNormal(b, cov)\ny ~ Normal(a[hit], 1)",
    _PRIORS + "a[2] ~ MvNormal([m, tau], [[2, 1], [1, 2]])\ny ~ Normal(a[hit], 1)",
    _COVARIANCE + "v = columns(x, w, y)\nv ~ MvNormal(b, cov)",
    "v[1, 1] ~ Covariance(sd=HalfNormal(1))\ny ~ Normal(0, v[0, 0])",
    "p[2] ~ Choice({0.7: 0.5, 0.2: 0.3, 0.4: 0.2})\nhit ~ Bernoulli(p[0] * p[1])",
    "n ~ DiscreteUniform(2, 5)\nk ~ Poisson(n)",
    "c[2] ~ Ordered(Normal(0, 2))\np[2] ~ Dirichlet([2, 2])\ny ~ NormalMixture(p, c, 1)",
    _PRIORS + "a[2] ~ MvNormal(m, tau=[[2, -1], [-1, 3]] / tau**2)\nk ~ Poisson(exp(a[hit]))",
    "centre ~ VonMises(0, 1)\nangle ~ VonMises(centre, 2)",
]
MODELS = [
    *((f"{_response(family)} ~ x + (1 | region)", name) for name, family in FAMILIES.items()),
    *((text, None) for text in _FORMULAS + _SPECS),
]
