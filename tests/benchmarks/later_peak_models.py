"""More small, hard models: those that were written once the search was finished, to judge it."""

import numpy as np
from peak_models import binomial, grouped
from quadrature import Case, normal, student
from scipy import special


def gompertz(rng):
    t = np.linspace(0, 6, 9)
    y = 20 * np.exp(-4 * np.exp(-rng.uniform(0.3, 0.8) * t)) + rng.normal(0, 1.5, 9)
    return Case(
        "y ~ Normal(top * exp(-delay * exp(-k * t)), s)",
        {"t": t, "y": y},
        {"delay": "LogNormal(1, 2)", "k": "HalfCauchy(5)", "s": "HalfNormal(10)"},
        lambda delay, k, s: (np.exp(-delay * np.exp(-k * t)), s),
        {"top": "Normal(0, 100)"},
    )


def absorption(rng):
    t = np.array([0.25, 0.5, 1, 2, 4, 6, 9, 12])
    y = 10 * (np.exp(-0.2 * t) - np.exp(-rng.uniform(0.8, 4) * t)) + rng.normal(0, 0.6, 8)
    return Case(
        "y ~ Normal(a * (exp(-ke * t) - exp(-ka * t)), s)",
        {"t": t, "y": y},
        {"ke": "LogNormal(-1, 2)", "ka": "LogNormal(0, 2)", "s": "HalfNormal(3)"},
        lambda ke, ka, s: (np.exp(-ke * t) - np.exp(-ka * t), s),
        {"a": "Normal(5, 30)"},
    )


def power_law(rng):
    x = np.array([0, 0, 0.5, 1, 2, 3, 5, 8])
    y = 2 + 1.5 * x ** rng.uniform(0.2, 0.8) + rng.normal(0, 0.8, 8)
    return Case(
        "y ~ Normal(a + b * x**p, s)",
        {"x": x, "y": y},
        {"p": "Uniform(0, 6)", "s": "HalfCauchy(2)"},
        lambda p, s: (np.ones(8), x**p, s),
        {"a": "Normal(0, 20)", "b": "Normal(0, 20)"},
    )


def sigmoid_step(rng):
    x = np.sort(rng.uniform(0, 10, 12))
    y = 3 * special.expit((x - rng.uniform(3, 7)) / 0.4) + rng.normal(0, 0.8, 12)
    return Case(
        "y ~ Normal(low + rise * invlogit((x - middle) / width), 0.8)",
        {"x": x, "y": y},
        {"middle": "Normal(5, 20)", "width": "LogNormal(0, 1.5)"},
        lambda middle, width: (np.ones(12), special.expit((x - middle) / width), 0.8),
        {"low": "Normal(0, 10)", "rise": "Normal(0, 10)"},
    )


def broken_stick(rng):
    x = np.sort(rng.uniform(0, 10, 15))
    y = 0.8 * np.maximum(x - rng.uniform(3, 8), 0) + rng.normal(0, 0.7, 15)
    return Case(
        "y ~ Normal(a + b * maximum(x - knot, 0), s)",
        {"x": x, "y": y},
        {"knot": "Uniform(0, 10)", "s": "HalfNormal(3)"},
        lambda knot, s: (np.ones(15), np.maximum(x - knot, 0), s),
        {"a": "Normal(0, 10)", "b": "Normal(0, 10)"},
    )


def resonance(rng):
    x = np.linspace(0, 50, 45)
    y = 1 + 4 / (1 + ((x - rng.uniform(5, 45)) / 1.2) ** 2) + rng.normal(0, 1, 45)
    return Case(
        "y ~ Normal(base + a / (1 + ((x - centre) / width)**2), 1)",
        {"x": x, "y": y},
        {"centre": "Uniform(0, 50)", "width": "Uniform(0.8, 20)"},
        lambda centre, width: (np.ones(45), 1 / (1 + ((x - centre) / width) ** 2), 1.0),
        {"base": "Normal(0, 10)", "a": "Normal(0, 10)"},
    )


def irregular_orbit(rng):
    t = np.sort(rng.uniform(0, 60, 14))
    y = 3 * np.sin(rng.uniform(0.5, 3) * t + rng.uniform(0, 6)) + rng.normal(0, 1, 14)
    return Case(
        "y ~ Normal(a * sin(w * t) + b * cos(w * t), s)",
        {"t": t, "y": y},
        {"w": "Uniform(0.1, 4)", "s": "HalfNormal(3)"},
        lambda w, s: (np.sin(w * t), np.cos(w * t), s),
        {"a": "Normal(0, 5)", "b": "Normal(0, 5)"},
    )


def ringing(rng):
    t = np.linspace(0, 10, 30)
    y = 3 * np.exp(-0.4 * t) * np.cos(rng.uniform(1, 7) * t) + rng.normal(0, 0.6, 30)
    return Case(
        "y ~ Normal(a * exp(-k * t) * cos(w * t), 0.6)",
        {"t": t, "y": y},
        {"w": "Uniform(0, 9)", "k": "HalfNormal(20)"},
        lambda w, k: (np.exp(-k * t) * np.cos(w * t), 0.6),
        {"a": "Normal(0, 10)"},
    )


def daily_counts(rng):
    hour = np.arange(0, 24, 2.0)
    y = rng.poisson(np.exp(1 + 0.6 * np.cos(2 * np.pi * (hour - rng.normal(0, 1)) / 24)))

    def rows(peak, a, b):
        eta = a + b * np.cos(2 * np.pi * (hour - peak) / 24)
        return y * eta - np.exp(eta) - special.gammaln(y + 1)

    return Case(
        "y ~ Poisson(exp(a + b * cos(2 * pi * (hour - peak) / 24)))",
        {"hour": hour, "y": y},
        {"peak": "Uniform(0, 24)", "a": "Normal(0, 3)", "b": "Normal(0.5, 2)"},
        rows,
    )


def two_ranges(rng):
    posts = np.array([0.0, 4, 9])
    y = np.hypot(rng.uniform(1, 8) - posts, rng.uniform(1, 4)) + rng.normal(0, 0.3, 3)
    return Case(
        "y ~ Normal(sqrt((east - post)**2 + north**2), 0.3)",
        {"post": posts, "y": y},
        {"east": "Normal(0, 30)", "north": "Normal(5, 10)"},
        lambda east, north: normal(y, np.hypot(east - posts, north), 0.3),
    )


def cubic_root(rng):
    y = rng.normal(rng.uniform(-1.5, 1.5), 0.3, 5)
    return Case(
        "y ~ Normal(a**3 - 3 * a, s)",
        {"y": y},
        {"a": "Cauchy(1, 5)", "s": "HalfNormal(2)"},
        lambda a, s: normal(y, a**3 - 3 * a, s),
    )


def quotient(rng):
    y = rng.normal(rng.uniform(1, 4), 1, 8)
    return Case(
        "y ~ Normal(a / b, 1)",
        {"y": y},
        {"a": "Normal(2, 3)", "b": "Normal(0.5, 2)"},
        lambda a, b: normal(y, a / b, 1.0),
    )


def cauchy_scale(rng):
    y = np.append(rng.normal(0, 0.1, 5), rng.normal(rng.uniform(4, 10), 0.3, 4))
    return Case(
        "y ~ Cauchy(m, s)",
        {"y": y},
        {"m": "Normal(0, 50)", "s": "LogNormal(0, 2)"},
        lambda m, s: student(y, 1.0, m, s),
    )


def student_through_origin(rng):
    x = rng.uniform(1, 5, 16)
    y = np.where(np.arange(16) < 5, -1.0, 2.0) * x + rng.normal(0, 0.3, 16)
    priors = {"x": "Normal(0, 20)", "sigma": "HalfCauchy(5)", "nu": "Gamma(2, 0.1)"}
    return Case(
        "y ~ 0 + x",
        {"x": x, "y": y},
        priors,
        lambda slope, sigma, nu: student(y, nu, slope * x, sigma),
        options={"family": "student_t", "priors": priors},
        spikes={"sigma": 0.01},
    )


def heavy_prior(rng):
    y = rng.normal(rng.uniform(5, 7), 2, 2)
    return Case("y ~ Normal(m, 2)", {"y": y}, {"m": "Cauchy(0, 0.05)"}, lambda m: normal(y, m, 2.0))


def contaminated(rng):
    y = np.append(rng.normal(0, 0.5, 7), rng.normal(rng.uniform(4, 9), 0.5, 5))
    return Case(
        "y ~ Mixture([w, 1 - w], [Normal(m, 0.5), Normal(0, 10)])",
        {"y": y},
        {"m": "Normal(0, 30)", "w": "Beta(1, 1)"},
        lambda m, w: np.logaddexp(np.log(w) + normal(y, m, 0.5), np.log1p(-w) + normal(y, 0, 10.0)),
    )


def guessing(rng):
    x = np.linspace(-2, 2, 6)
    y = rng.binomial(10, 0.5 + 0.5 * special.expit(1.5 * x))

    def rows(a, b):
        eta = a + b * x
        return binomial(y, 10, np.logaddexp(0, eta + np.log(2)))

    return Case(
        "y ~ Binomial(10, 0.5 + 0.5 * invlogit(a + b * x))",
        {"x": x, "y": y},
        {"a": "Normal(0, 10)", "b": "Normal(0, 10)"},
        rows,
    )


def nearly_poisson(rng):
    y = rng.poisson(rng.uniform(3, 8), 7)

    def rows(mean, alpha):
        ways = -special.betaln(alpha, y + 1) - np.log(alpha + y)
        return ways - alpha * np.log1p(mean / alpha) + y * np.log(mean / (mean + alpha))

    return Case(
        "y ~ NegativeBinomial(mean_count, alpha)",
        {"y": y},
        {"mean_count": "LogNormal(0, 3)", "alpha": "LogNormal(0, 3)"},
        rows,
    )


def unequal_studies(rng):
    error = np.append(rng.uniform(0.005, 0.02, 2), rng.uniform(0.1, 0.3, 7))
    x = rng.normal(size=9)
    y = 0.2 * x + rng.normal(0, np.hypot(error, np.where(error > 0.05, 0.35, 0)))
    return Case(
        "u[study] ~ Normal(0, tau)\ny ~ Normal(a + b * x + u[study], error)",
        {"study": np.arange(9), "error": error, "x": x, "y": y},
        {"tau": "HalfCauchy(1)"},
        lambda tau: (np.ones(9), x, np.hypot(error, tau)),
        {"a": "Normal(0, 10)", "b": "Normal(0, 10)"},
    )


def binomial_groups(rng):
    y = rng.binomial(12, special.expit(rng.normal(-1, 1.2, 6)))
    return Case(
        "u[g] ~ Normal(0, tau)\ny ~ Binomial(12, invlogit(a + u[g]))",
        {"g": np.arange(6), "y": y},
        {"a": "Normal(0, 10)", "tau": "HalfNormal(3)"},
        **grouped(
            lambda eta: binomial(y, 12, eta),
            lambda eta: (y - 12 * special.expit(eta), -3 / np.cosh(eta / 2) ** 2),
        ),
    )


MODELS = (
    *(gompertz, absorption, power_law, sigmoid_step, broken_stick, resonance, irregular_orbit),
    *(ringing, daily_counts, two_ranges, cubic_root, quotient, cauchy_scale),
    *(student_through_origin, heavy_prior, contaminated, guessing, nearly_poisson),
    *(unequal_studies, binomial_groups),
)
