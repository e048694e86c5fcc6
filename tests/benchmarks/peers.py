"""One Python peer's whole run: `peers.py PEER WORKLOAD CSV DRAWS SEED` prints its summary as JSON.

The hand-written models work on a QR factor of the centred predictors. Every group has enough
rows that centred effects mix best.
"""

import json
import sys

import numpy as np
import pandas as pd
from workloads import CLASSES, WORKLOADS

CHAINS = 4


def write_model(work, data, tool):
    """The same model for PyMC and NumPyro, through the few words in which they differ."""
    p = {name: tool.draw(name, *prior) for name, prior in work.traits.priors.items()}
    y = data.y.to_numpy()
    if work.family == "curve":
        mean = p["top"] * tool.sigmoid((data.x.to_numpy() - p["middle"]) / p["width"])
        return tool.observe("gaussian", y, mean, p)
    if work.family == "mixture":
        return tool.observe("mixture", y, None, p)
    x = data[work.columns].to_numpy()
    q, r = np.linalg.qr((x - x.mean(axis=0)) / np.sqrt(len(x)))
    theta = tool.draw("_theta", "Normal", 0, 2.5, size=work.predictors)
    b = tool.keep("b", tool.dot(np.linalg.inv(r), theta))
    eta = tool.dot(q * np.sqrt(len(x)), theta)
    if work.levels:
        codes, levels = pd.factorize(data.f)
        eta += tool.draw("a", "Normal", 0, 5, size=len(levels))[codes]
    elif work.groups:
        eta += _group_effects(work, data, tool, b[0])
    elif work.family != "ordinal":
        eta += tool.draw("a", "Normal", 0, 5)
    if work.family == "weibull":
        shape, event = p["alpha"], data.event.to_numpy()
        log_hazard = shape * (np.log(y) - eta)
        return tool.add(event * (tool.log(shape) + log_hazard) - tool.exp(log_hazard))
    return tool.observe(work.family, y, eta, p)


def _group_effects(work, data, tool, mean_slope):
    total, centre = 0, tool.draw("a", "Normal", 0, 5)
    for name in work.groups:
        codes, levels = pd.factorize(data[name])
        sd = tool.draw(f"sd_{name}", "HalfNormal", 2.5)
        effects = tool.draw(f"_{name}", "Normal", centre, sd, size=len(levels))
        total += effects[codes]
        if work.slopes:
            spread, cor = (
                tool.draw("sd_slope", "HalfNormal", 2.5),
                tool.draw("cor", "Uniform", -1, 1),
            )
            given = mean_slope + cor * spread / sd * (effects - centre)
            rest = spread * (1 - cor**2) ** 0.5
            slopes = tool.draw("_slopes", "Normal", given, rest, size=len(levels))
            total += (slopes[codes] - mean_slope) * data.x1.to_numpy()
        centre = 0
    return total


def pymc_model(work, data):
    import pymc as pm

    class Tool:
        exp, log, dot, sigmoid = pm.math.exp, pm.math.log, pm.math.dot, pm.math.sigmoid
        keep = pm.Deterministic

        def draw(name, law, *arguments, size=None):
            return getattr(pm, law)(name, *arguments, shape=size)

        def add(terms):
            pm.Potential("y", terms.sum())

        def observe(family, y, eta, p):
            match family:
                case "gaussian":
                    pm.Normal("y", eta, p["sigma"], observed=y)
                case "bernoulli":
                    pm.Bernoulli("y", logit_p=eta, observed=y)
                case "negative_binomial":
                    pm.NegativeBinomial("y", mu=pm.math.exp(eta), alpha=p["alpha"], observed=y)
                case "ordinal":
                    ordered, start = pm.distributions.transforms.ordered, np.arange(CLASSES - 1.0)
                    cuts = pm.Normal("cutpoints", start - start.mean(), 5, transform=ordered)
                    pm.OrderedLogistic("y", eta, cuts, compute_p=False, observed=y)
                case "mixture":
                    parts = [pm.Normal.dist(p[f"mu{i}"], p[f"sigma{i}"]) for i in (1, 2)]
                    pm.Mixture("y", [p["w"], 1 - p["w"]], parts, observed=y)

    with pm.Model() as model:
        write_model(work, data, Tool)
    return model


def run_pymc(work, data, draws, seed):
    import pymc as pm

    with pymc_model(work, data):
        found = pm.sample(nuts_sampler="nutpie", **_pymc_settings(draws, seed))
    return {name: values.to_numpy() for name, values in found.posterior.data_vars.items()}


def _pymc_settings(draws, seed):
    quiet = {"progressbar": False, "compute_convergence_checks": False}
    return {
        "draws": draws,
        "tune": draws,
        "chains": CHAINS,
        "cores": CHAINS,
        "random_seed": seed,
    } | quiet


def run_numpyro(work, data, draws, seed):
    import numpyro

    numpyro.set_host_device_count(CHAINS)
    numpyro.enable_x64()
    import jax
    import jax.numpy as jnp
    import numpyro.distributions as dist

    class Tool:
        exp, log, dot, sigmoid = jnp.exp, jnp.log, jnp.dot, jax.nn.sigmoid
        keep = numpyro.deterministic

        def draw(name, law, *arguments, size=None):
            law = getattr(dist, law)(*arguments)
            return numpyro.sample(name, law.expand([size]) if size else law)

        def add(terms):
            numpyro.factor("y", terms.sum())

        def observe(family, y, eta, p):
            match family:
                case "gaussian":
                    law = dist.Normal(eta, p["sigma"])
                case "bernoulli":
                    law = dist.Bernoulli(logits=eta)
                case "negative_binomial":
                    law = dist.NegativeBinomial2(jnp.exp(eta), p["alpha"])
                case "ordinal":
                    gaps = dist.Normal(0, 2).expand([CLASSES - 1])
                    cuts = dist.TransformedDistribution(gaps, dist.transforms.OrderedTransform())
                    law = dist.OrderedLogistic(eta, numpyro.sample("cutpoints", cuts))
                case "mixture":
                    shares = dist.Categorical(jnp.array([p["w"], 1 - p["w"]]))
                    parts = [dist.Normal(p[f"mu{i}"], p[f"sigma{i}"]) for i in (1, 2)]
                    law = dist.MixtureGeneral(shares, parts)
            numpyro.sample("y", law, obs=y)

    start = numpyro.infer.init_to_median
    kernel = numpyro.infer.NUTS(lambda: write_model(work, data, Tool), init_strategy=start)
    mcmc = numpyro.infer.MCMC(
        kernel, num_warmup=draws, num_samples=draws, num_chains=CHAINS, progress_bar=False
    )
    mcmc.run(jax.random.key(seed))
    return {name: np.asarray(v) for name, v in mcmc.get_samples(group_by_chain=True).items()}


def run_bambi(work, data, draws, seed):
    import bambi

    formula, options = work.formula(event="status"), {"noncentered": False}
    if work.family == "line":
        (_, *a), (_, *b), (_, sigma) = work.traits.priors.values()
        priors = {
            name: bambi.Prior("Normal", mu=mu, sigma=sd)
            for name, (mu, sd) in {"x": a, "Intercept": b}.items()
        }
        priors["sigma"] = bambi.Prior("HalfNormal", sigma=sigma)
        formula, options = "y ~ x", {"priors": priors, "center_predictors": False}
    elif work.family == "weibull":
        data["status"] = np.where(data.event, "none", "right")
    elif work.family == "ordinal":
        data["y"] = pd.Categorical(data.y, ordered=True)
    elif work.levels:  # a mean for each level mixes far better than contrasts with one level
        formula = formula.replace("~", "~ 0 +")
    model = bambi.Model(formula, data, family=work.traits.bambi, **options)
    found = model.fit(inference_method="nutpie", **_pymc_settings(draws, seed))
    kept = [name for name in found.posterior.data_vars if "|" not in name or "_sigma" in name]
    return {name: found.posterior[name].to_numpy() for name in kept}


def summarize(samples):
    """Every parameter but the group effects and working variables, which start with `_`."""
    from arviz_stats.base import array_stats

    table = {}
    for name, values in samples.items():
        for index in () if name.startswith("_") else np.ndindex(values.shape[2:]):
            own = values[(..., *index)]
            table[name + (str(list(index)) if index else "")] = {
                "mean": float(own.mean()),
                "sd": float(own.std()),
                "ess_bulk": float(array_stats.ess(own)),
                "r_hat": float(array_stats.rhat(own)),
            }
    return table


if __name__ == "__main__":
    peer, name, path, draws, seed = sys.argv[1:]
    run = {"bambi": run_bambi, "pymc": run_pymc, "numpyro": run_numpyro}[peer]
    samples = run(WORKLOADS[name], pd.read_csv(path), int(draws), int(seed))
    print(json.dumps({"posterior": {"table": summarize(samples)}}))
