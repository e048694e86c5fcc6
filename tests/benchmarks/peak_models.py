"""Small models with several peaks, plateaus or long arms: those that shaped the search."""

import numpy as np
from quadrature import Case, normal, student
from scipy import special

NODES, WEIGHTS = special.roots_hermitenorm(15)


def decay(rng):
    x = np.arange(8.0)
    y = rng.uniform(2, 6) * np.exp(-rng.uniform(0.5, 1.5) * x) + rng.normal(0, 0.3, 8)
    return Case(
        "y ~ Normal(a * exp(-k * x), s)",
        {"x": x, "y": y},
        {"k": "HalfNormal(100)", "s": "HalfNormal(2)"},
        lambda k, s: (np.exp(-k * x), s),
        {"a": "Normal(0, 10)"},
    )


def saturation(rng):
    x = np.array([1.0, 2, 3, 5, 8, 12])
    y = 30 * (1 - np.exp(-rng.uniform(0.3, 0.9) * x)) + rng.normal(0, 1.5, 6)
    return Case(
        "y ~ Normal(a * (1 - exp(-k * x)), s)",
        {"x": x, "y": y},
        {"k": "Uniform(0, 200)", "s": "HalfNormal(10)"},
        lambda k, s: (-np.expm1(-k * x), s),
        {"a": "Normal(20, 30)"},
    )


def michaelis_menten(rng):
    x = np.array([0.5, 1, 2, 4, 8, 16])
    y = 10 * x / (rng.uniform(3, 30) + x) + rng.normal(0, 0.5, 6)
    return Case(
        "y ~ Normal(top * x / (k + x), s)",
        {"x": x, "y": y},
        {"k": "LogNormal(0, 4)", "s": "HalfCauchy(1)"},
        lambda k, s: (x / (k + x), s),
        {"top": "Normal(0, 200)"},
    )


def two_decays(rng):
    x = np.linspace(0, 6, 14)
    y = 4 * np.exp(-2.5 * x) + 2 * np.exp(-0.3 * x) + rng.normal(0, 0.15, 14)
    return Case(
        "y ~ Normal(a * exp(-k * x) + b * exp(-m * x), 0.15)",
        {"x": x, "y": y},
        {"k": "LogNormal(0, 2)", "m": "LogNormal(-0.5, 2)"},
        lambda k, m: (np.exp(-k * x), np.exp(-m * x), 0.15),
        {"a": "Normal(0, 10)", "b": "Normal(0, 10)"},
    )


def bump(rng):
    x = np.arange(40.0)
    y = rng.normal(0, 1, 40) + sum(
        height * np.exp(-((x - rng.uniform(2, 38)) ** 2) / 2) for height in (4, 3)
    )
    return Case(
        "y ~ Normal(a * exp(-(x - centre)**2 / (2 * width**2)), 1)",
        {"x": x, "y": y},
        {"centre": "Uniform(0, 40)", "width": "Uniform(0.7, 10)"},
        lambda centre, width: (np.exp(-((x - centre) ** 2) / (2 * width**2)), 1.0),
        {"a": "Normal(0, 10)"},
    )


def hill_with_controls(rng):
    dose = np.repeat([0, 0.1, 0.3, 1, 3, 10], 2)
    y = 100 / (1 + (dose / rng.uniform(0.3, 3)) ** 1.3) + rng.normal(0, 8, 12)
    return Case(
        "y ~ Normal(top / (1 + (dose / ec)**h), s)",
        {"dose": dose, "y": y},
        {"ec": "LogNormal(0, 3)", "h": "HalfNormal(5)", "s": "HalfNormal(20)"},
        lambda ec, h, s: (1 / (1 + (dose / ec) ** h), s),
        {"top": "Normal(100, 50)"},
    )


def product(rng):
    y = rng.normal(rng.uniform(1, 6), 1, 10)
    return Case(
        "y ~ Normal(a * b, 1)",
        {"y": y},
        {"a": "Normal(1, 2)", "b": "Normal(0.5, 3)"},
        lambda a, b: normal(y, a * b, 1.0),
    )


def log_link_plateau(rng):
    y = rng.normal(rng.uniform(0.7, 1.5), 1, 10)
    return Case(
        "y ~ Normal(exp(a), 1)",
        {"y": y},
        {"a": "Normal(0, 100)"},
        lambda a: normal(y, np.exp(a), 1.0),
    )


def faint_signal(rng):
    y = rng.poisson(5, 10)
    return Case(
        "y ~ Poisson(3 + signal)",
        {"y": y},
        {"signal": "LogNormal(-6, 5)"},
        lambda signal: y * np.log(3 + signal) - 3 - signal - special.gammaln(y + 1),
    )


def binomial(k, n, eta):
    ways = special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)
    return ways + k * special.log_expit(eta) + (n - k) * special.log_expit(-eta)


def lethal_dose(rng):
    dose = np.arange(1.0, 6)
    y = rng.binomial(8, special.expit(0.4 * (dose - 5)))
    return Case(
        "y ~ Binomial(8, invlogit(slope * (dose - ld50)))",
        {"dose": dose, "y": y},
        {"ld50": "Normal(3, 20)", "slope": "Normal(0, 5)"},
        lambda ld50, slope: binomial(y, 8, slope * (dose - ld50)),
    )


def student_formula(rng):
    far = rng.integers(4, 8)
    y = np.append(rng.normal(10, 0.25, 20 - far), rng.normal(15, 0.5, far))
    defaults = {
        "Intercept": f"Normal({y.mean()}, {5 * y.std()})",
        "sigma": f"HalfNormal({2.5 * y.std()})",
        "nu": "Gamma(2, 0.1)",
    }
    return Case(
        "y ~ 1",
        {"y": y},
        defaults,
        lambda mean, sigma, nu: student(y, nu, mean, sigma),
        options={"family": "student_t"},
        spikes={"sigma": 0.01},
    )


def student_line(rng):
    x = rng.normal(size=14)
    y = 1 + x + rng.normal(0, 0.2, 14)
    x[:4], y[:4] = rng.normal(4, 0.3, 4), rng.normal(-3, 0.3, 4)
    return Case(
        "y ~ StudentT(2, a + b * x, s)",
        {"x": x, "y": y},
        {"a": "Normal(0, 10)", "b": "Normal(0, 10)", "s": "HalfNormal(5)"},
        lambda a, b, s: student(y, 2.0, a + b * x, s),
    )


def cauchy_location(rng):
    y = rng.normal(rng.choice([-20, 0, 15, 60], 6), 1.5)
    return Case(
        "y ~ Cauchy(m, 1)", {"y": y}, {"m": "Normal(0, 100)"}, lambda m: student(y, 1.0, m, 1.0)
    )


def three_labs(rng):
    lab = np.repeat([0, 1, 2], [5, 4, 4])
    y = rng.normal(rng.normal(10, 2.5, 3)[lab], 0.25)
    return Case(
        "y ~ Normal(mu, where(lab == 0, s0, where(lab == 1, s1, s2)))",
        {"lab": lab, "y": y},
        dict.fromkeys(("s0", "s1", "s2"), "HalfNormal(5)"),
        lambda *s: (1.0, np.hstack(s)[:, lab]),
        {"mu": "Normal(10, 10)"},
    )


def prior_against_data(rng):
    y = rng.normal(rng.uniform(5, 8), 0.5, 6)
    return Case(
        "y ~ Normal(mu, s)",
        {"y": y},
        {"s": "HalfCauchy(2)"},
        lambda s: (np.ones(6), s),
        {"mu": "Normal(0, 1.2)"},
    )


def cycle(rng):
    t = np.arange(120.0)
    y = 1.2 * np.sin(2 * np.pi * t / rng.uniform(3, 15) + rng.uniform(0, 6)) + rng.normal(size=120)
    return Case(
        "y ~ Normal(a * sin(2 * pi * t / period) + b * cos(2 * pi * t / period), 1)",
        {"t": t, "y": y},
        {"period": "Uniform(2.1, 60)"},
        lambda period: (np.sin(2 * np.pi * t / period), np.cos(2 * np.pi * t / period), 1.0),
        {"a": "Normal(0, 5)", "b": "Normal(0, 5)"},
    )


def direction(rng):
    y = rng.vonmises(np.pi + rng.normal(0, 0.1), 3, 15)
    return Case(
        "y ~ VonMises(mu, kappa)",
        {"y": y},
        {"mu": "Uniform(-pi, pi)", "kappa": "HalfNormal(20)"},
        lambda mu, kappa: kappa * (np.cos(y - mu) - 1) - np.log(2 * np.pi * special.i0e(kappa)),
    )


def unlabelled_mixture(rng):
    y = rng.normal(rng.choice([-2, 1.5, 6], 20, p=[0.45, 0.4, 0.15]), 1)
    return Case(
        "y ~ Mixture([w, 1 - w], [Normal(m0, 1), Normal(m1, 1)])",
        {"y": y},
        {"m0": "Normal(0, 10)", "m1": "Normal(0, 10)", "w": "Beta(2, 2)"},
        lambda m0, m1, w: np.logaddexp(
            np.log(w) + normal(y, m0, 1.0), np.log1p(-w) + normal(y, m1, 1.0)
        ),
    )


def meta_analysis(rng):
    error = np.exp(rng.uniform(-4.5, -1, 5))
    y = rng.normal(0.3, np.hypot(error, 0.12))
    return Case(
        "theta[study] ~ Normal(mu, tau)\ny ~ Normal(theta[study], error)",
        {"study": np.arange(5), "error": error, "y": y},
        {"tau": "HalfNormal(2)"},
        lambda tau: (1.0, np.hypot(error, tau)),
        {"mu": "Normal(0, 5)"},
    )


def grouped(log_density, slopes):
    """For one Normal effect in each group: the groups' log-likelihoods by adaptive Gauss-Hermite
    quadrature, and by Laplace's method. `slopes` gives the first two derivatives in the predictor.
    """

    def at_mode(a, tau):
        z = np.zeros_like(log_density(a))
        for _ in range(15):
            first, second = slopes(a + tau * z)
            z = z + np.clip((tau * first - z) / (1 - tau**2 * second), -1 / tau, 1 / tau)
        return z, (1 - tau**2 * slopes(a + tau * z)[1]) ** -0.5

    def integral(nodes, weights):
        def rows(a, tau):
            mode, sd = at_mode(a, tau)
            points = (mode + sd * node for node in nodes)
            terms = [
                log_density(a + tau * z) - z**2 / 2 + node**2 / 2 + np.log(weight)
                for z, node, weight in zip(points, nodes, weights, strict=True)
            ]
            return special.logsumexp(terms, axis=0) + np.log(sd)

        return rows

    return {"rows": integral(NODES, WEIGHTS / WEIGHTS.sum()), "laplace": integral([0.0], [1.0])}


def poisson_groups(rng):
    y = rng.poisson(np.exp(rng.normal(1.5, 0.8, 5)))
    return Case(
        "u[g] ~ Normal(0, tau)\ny ~ Poisson(exp(a + u[g]))",
        {"g": np.arange(5), "y": y},
        {"a": "Normal(0, 10)", "tau": "HalfNormal(3)"},
        **grouped(
            lambda eta: y * eta - np.exp(eta) - special.gammaln(y + 1),
            lambda eta: (y - np.exp(eta), -np.exp(eta)),
        ),
    )


MODELS = (
    *(decay, saturation, michaelis_menten, two_decays, bump, hill_with_controls, product),
    *(log_link_plateau, faint_signal, lethal_dose, student_formula, student_line),
    *(cauchy_location, three_labs, prior_against_data, cycle, direction, unlabelled_mixture),
    *(meta_analysis, poisson_groups),
)
