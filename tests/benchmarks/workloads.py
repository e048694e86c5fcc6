"""Each workload, described once. Its simulated data and every tool's model derive from that."""

import json
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

LINE_SPEC = Path(__file__).parents[2] / "models" / "linear_regression.toml"
CLASSES = 5
_MOST_SPELLED_OUT = 20  # with more predictors, a spec uses a matrix


@dataclass(frozen=True)
class Family:
    """`priors` are for all but the linear predictor. `bambi` and `r` name the family there."""

    likelihood: str
    priors: dict = field(default_factory=dict)
    bambi: str | None = None
    r: str | None = None
    has_formula: bool = True


_SIGMA = {"sigma": ("HalfNormal", 2.5)}
_ALPHA = {"alpha": ("Gamma", 2, 1)}
FAMILIES = {
    "gaussian": Family("Normal(eta, sigma)", _SIGMA, "gaussian", "gaussian"),
    "bernoulli": Family("Bernoulli(logit_p=eta)", {}, "bernoulli", "binomial"),
    "negative_binomial": Family(
        "NegativeBinomial(exp(eta), alpha)", _ALPHA, "negativebinomial", "neg_binomial_2"
    ),
    "weibull": Family("Censored(Weibull(alpha, exp(eta)), event=event)", _ALPHA, "weibull"),
    "ordinal": Family("OrderedLogistic(eta, cutpoints)", {}, "cumulative", "polr"),
    "line": Family(
        "Normal(a*x + b, sigma)",
        {"a": ("Normal", 0, 0.1), "b": ("Normal", 1, 0.5), "sigma": ("HalfNormal", 2)},
        "gaussian",
        has_formula=False,
    ),
    "curve": Family(
        "Normal(top * invlogit((x - middle) / width), sigma)",
        {"top": ("Normal", 10, 5), "middle": ("Normal", 0, 2), "width": ("LogNormal", 0, 1)}
        | _SIGMA,
        has_formula=False,
    ),
    "mixture": Family(
        "Mixture([w, 1 - w], [Normal(mu1, sigma1), Normal(mu2, sigma2)])",
        {"w": ("Beta", 2, 2), "mu1": ("Normal", -2, 1), "mu2": ("Normal", 3, 1)}
        | dict.fromkeys(("sigma1", "sigma2"), ("LogNormal", 0, 0.5)),
        has_formula=False,
    ),
}


@dataclass(frozen=True)
class Workload:
    """`target` is the wanted ratio to the fastest peer. `groups` gives each grouping column's
    number of levels; with `slopes`, the effect of x1 varies by `g` too. `levels` adds a factor.
    """

    family: str
    rows: int
    predictors: int = 0
    target: float = 2
    correlation: float = 0
    groups: dict = field(default_factory=dict)
    slopes: bool = False
    levels: int = 0

    def scaled(self, scale):
        if self.family == "line":
            return self
        return replace(
            self,
            rows=max(round(self.rows * scale), 3 * self.predictors, 50),
            groups={name: max(round(count * scale), 8) for name, count in self.groups.items()},
            levels=self.levels and max(round(self.levels * min(scale, 1)), 3),
        )

    @property
    def traits(self):
        return FAMILIES[self.family]

    @property
    def columns(self):
        return [f"x{j + 1}" for j in range(self.predictors)]

    @property
    def tools(self):
        if self.family == "line":
            return ["spec", "bambi"]
        optional = {"formula": self.traits.has_formula, "bambi": self.traits.bambi}
        optional["rstanarm"] = self.traits.r
        every = ("formula", "spec", "bambi", "pymc", "numpyro", "rstanarm")
        return [tool for tool in every if optional.get(tool, True)]

    @property
    def compared(self):
        """The parameters that mean the same in every tool, under the names used here."""
        sds = [f"sd_{name}" for name in self.groups] + ["sd_slope"] * self.slopes
        return [*self.columns, *self.traits.priors, *sds]

    def formula(self, event="event"):
        effects = [f"({'1 + x1' if self.slopes else '1'} | {name})" for name in self.groups]
        response = f"censored(y, {event})" if self.family == "weibull" else "y"
        return f"{response} ~ {' + '.join(self.columns + ['f'] * bool(self.levels) + effects)}"

    def spec(self):
        """The model in bayesfit's language, as a user would spell it out."""
        priors = self.traits.priors.items()
        lines = [f"{name} ~ {law}({', '.join(map(str, args))})" for name, (law, *args) in priors]
        terms = []

        def add(term, *declarations):
            terms.append(term)
            lines.extend(declarations)

        if self.family == "ordinal":
            lines.append(f"cutpoints[{CLASSES - 1}] ~ Ordered(Normal(0, 5))")
        elif self.predictors:
            level = "a[f]" if self.levels else "a"
            add(level, f"{level} ~ Normal(0, 5)")
        if self.predictors > _MOST_SPELLED_OUT:
            matrix = f"X = columns({', '.join(self.columns)})"
            add("X @ b", matrix, f"b[{self.predictors}] ~ Normal(0, 2.5)")
        else:
            for name in self.columns:
                add(f"b_{name} * {name}", f"b_{name} ~ Normal(0, 2.5)")
        if self.slopes:
            add(
                "u[g, 0] + u[g, 1] * x1",
                "cov[2, 2] ~ Covariance(sd=HalfNormal(2.5), eta=1)",
                "u[g, 2] ~ MvNormal([0, 0], cov)",
                "sd_g = sqrt(cov[0, 0])",
                "sd_slope = sqrt(cov[1, 1])",
            )
        else:
            for name in self.groups:
                effect, sd = f"u_{name}[{name}]", f"sd_{name}"
                add(effect, f"{sd} ~ HalfNormal(2.5)", f"{effect} ~ Normal(0, {sd})")
        predictor = [f"eta = {' + '.join(terms)}"] if terms else []
        return "\n".join([*lines, *predictor, f"y ~ {self.traits.likelihood}"])

    def common_name(self, name):
        """The name in `compared` for what some tool calls `name`."""
        names = {"reciprocal_dispersion": "alpha", "x": "a"}
        names |= {"Intercept": "b"} if self.family == "line" else {}
        names |= dict.fromkeys(("sd(x1|g)", "x1|g_sigma", "Sigma[g:x1,x1]"), "sd_slope")
        for j, column in enumerate(self.columns):
            names |= {f"b_{column}": column, f"b[{j}]": column}
        for g in self.groups:
            r_name = f"Sigma[{g}:(Intercept),(Intercept)]"
            names |= dict.fromkeys((f"sd(Intercept|{g})", f"1|{g}_sigma", r_name), f"sd_{g}")
        return names.get(name, name)

    def simulate(self, seed):
        if self.family == "line":
            return pd.read_csv(LINE_SPEC.with_suffix(".csv"))
        rng, rows = np.random.default_rng(seed), self.rows
        if self.family == "curve":
            x = rng.uniform(-5, 5, rows)
            return pd.DataFrame({"x": x, "y": rng.normal(12 / (1 + np.exp((1 - x) / 0.8)), 1)})
        if self.family == "mixture":
            low = rng.random(rows) < 0.35
            return pd.DataFrame({"y": rng.normal(np.where(low, -2, 3), np.where(low, 1, 1.3))})
        # In place, so that making the data does not set the process's peak memory.
        x = rng.normal(size=(self.predictors, rows))
        x *= np.sqrt(1 - self.correlation)
        x += np.sqrt(self.correlation) * rng.normal(size=rows)
        eta = 0.5 + rng.normal(0, 0.8 / np.sqrt(self.predictors), self.predictors) @ x
        data = pd.DataFrame(x.T, columns=self.columns, copy=False)
        for name, count in (self.groups | ({"f": self.levels} if self.levels else {})).items():
            codes = rng.permutation(rows) % count
            data[name] = np.array([f"{name}{code:05}" for code in range(count)])[codes]
            eta += rng.normal(0, 1, count)[codes]
            eta += rng.normal(0, 0.5, count)[codes] * x[0] if self.slopes else 0
        return data.assign(**_responses(self.family, eta, rng))


def _responses(family, eta, rng):
    match family:
        case "gaussian":
            return {"y": rng.normal(eta, 1)}
        case "bernoulli":
            return {"y": (rng.logistic(eta) > 0).astype(int)}
        case "negative_binomial":
            return {"y": rng.negative_binomial(2, 2 / (2 + np.exp(eta)))}
        case "ordinal":
            return {"y": np.digitize(rng.logistic(eta), np.linspace(-1, 2, CLASSES - 1))}
        case "weibull":
            time, end = np.exp(eta) * rng.weibull(1.5, len(eta)), rng.uniform(0.5, 6, len(eta))
            return {"y": np.minimum(time, end), "event": (time <= end).astype(int)}


WORKLOADS = {
    "line": Workload("line", 50, target=3),
    "linear": Workload("gaussian", 100, 1),
    "linear-large": Workload("gaussian", 100_000, 20, target=8, correlation=0.8),
    "logistic": Workload("bernoulli", 20_000, 15, target=5),
    "negative-binomial": Workload("negative_binomial", 3000, 6, target=5),
    "linear-mixed": Workload("gaussian", 2000, 2, target=3, groups={"g": 80}, slopes=True),
    "logistic-mixed": Workload("bernoulli", 5000, 3, groups={"g": 150}),
    "curve": Workload("curve", 500),
    "survival": Workload("weibull", 3000, 5),
    "ordinal": Workload("ordinal", 3000, 5),
    "mixture": Workload("mixture", 2000),
    "crossed": Workload("gaussian", 4000, 2, groups={"g": 100, "h": 40}),
    "wide": Workload("gaussian", 5000, 200),
    "factor": Workload("gaussian", 10_000, 2, levels=500),
    "logistic-wide": Workload("bernoulli", 5000, 200),
    "logistic-factor": Workload("bernoulli", 10_000, 2, levels=500),
    "logistic-slopes": Workload("bernoulli", 5000, 3, groups={"g": 150}, slopes=True),
    "counts-mixed": Workload("negative_binomial", 3000, 3, groups={"g": 100}),
}

if __name__ == "__main__":
    described, seed, path = sys.argv[1:]
    data = Workload(**json.loads(described)).simulate(int(seed))
    data.to_csv(path, index=False, float_format="%.7g")
