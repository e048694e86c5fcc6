"""Each spec in models/, against algebra."""

from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from pytest import approx
from scipy import stats

import bayesfit as bf

MODELS = Path(__file__).parents[1] / "models"
GALTON = pd.read_csv(MODELS / "galton.csv")


def fit(name, *data, **options):
    return bf.fit(MODELS / f"{name}.toml", *data, seed=1, **options)


def test_coin():
    coin, exact = fit("coin"), stats.beta(32, 72)
    assert coin.mle.table.estimate.to_dict() == approx({"p": 0.3, "profit": 1})
    assert coin.mle.table.se.to_dict() == approx({"p": 0.0021**0.5, "profit": 70 * 0.0021**0.5})
    assert coin.map.table.estimate["p"] == approx(31 / 102)  # 32 / 104 would mean a Jacobian
    profit = coin.posterior.table.loc["profit"]
    assert profit["mean"] == approx(70 * exact.mean() - 20, abs=0.25)
    assert [profit.lower, profit.upper] == approx(70 * np.array(exact.interval(0.95)) - 20, abs=0.6)
    curve = coin.mle.profile_curve("p")
    assert curve.to_numpy() == approx(stats.binom.logpmf(30, 100, curve.index))
    assert (coin.mle.aic, coin.mle.bic) == approx((2 - 2 * curve.max(), -2 * curve.max()))


def test_four_flips():
    flips = fit("four_flips")
    assert flips.mle.table.estimate.iloc[0] == approx(0.75)
    assert flips.map.table.estimate.iloc[0] == approx(7 / 12)


def test_bag_of_coins():
    bag = fit("bag_of_coins")
    assert (bag.mle.table.estimate.iloc[0], bag.map.table.estimate.iloc[0]) == (0.6, 0.5)
    (probabilities,) = bag.posterior.probabilities.values()
    assert probabilities.to_dict() == approx({0.5: 0.05 / 0.06728, 0.6: 0.01728 / 0.06728})
    assert all(number in str(bag) for number in ("0.05", "0.01728", "0.743", "0.257"))


def test_dice():
    dice = fit("dice")
    assert dice.mle.table.estimate["faces"] == dice.map.table.estimate["faces"] == 4
    assert dice.posterior.probabilities["faces"][6] == approx((4 / 6) ** 400, rel=1e-6, abs=0)


def test_rain():
    assert fit("rain").posterior.probabilities["rain"][1] == approx(0.08 / (0.08 + 0.18))


def test_height():
    height = fit("height")
    expected = {"mu[F]": 64.1102, "mu[M]": 69.2288, "sigma[F]": 2.3676, "sigma[M]": 2.6288}
    assert height.mle.table.estimate.to_dict() == approx(expected, abs=5e-5)
    sexes = GALTON.groupby("sex").height
    weights = sexes.size() * stats.norm.pdf(66, sexes.mean(), sexes.std(ddof=0))
    classes = height.classify({"height": [66]}, "sex")
    assert classes.iloc[0].to_dict() == approx((weights / weights.sum()).to_dict())


def test_family_heights():
    heights = GALTON[["father", "mother", "height"]]
    covariance = heights.cov(ddof=0).to_numpy()[np.triu_indices(3)]
    estimates = fit("family_heights", methods="mle").mle.table.estimate
    assert estimates.to_numpy() == approx([*heights.mean(), *covariance])


def test_linear_regression():
    data = pd.read_csv(MODELS / "linear_regression.csv")
    table, ols = fit("linear_regression").mle.table, smf.ols("y ~ x", data).fit()
    assert table.estimate[["b", "a"]].to_numpy() == approx(ols.params.to_numpy())
    assert table.loc[["b", "a"], ["lower", "upper"]].to_numpy() == approx(ols.conf_int().to_numpy())
    limits = np.sqrt(ols.ssr / stats.chi2(ols.df_resid).ppf([0.975, 0.025]))
    assert table.loc["sigma", ["lower", "upper"]].to_numpy() == approx(limits)


def test_with_known_noise_the_map_is_ridge_and_noise_gives_the_prior_weight():
    data = pd.read_csv(MODELS / "linear_regression.csv")
    design, slopes = np.column_stack([data.x, np.ones(len(data))]), []
    for sigma in (0.5, 3):
        spec = f"a ~ Normal(0, 0.1)\nb ~ Normal(1, 0.5)\ny ~ Normal(a*x + b, {sigma})"
        penalty = np.diag([100, 4]) * sigma**2
        ridge = np.linalg.solve(design.T @ design + penalty, design.T @ data.y + penalty @ [0, 1])
        assert bf.fit(spec, data, methods="map").map.table.estimate.to_numpy() == approx(ridge)
        slopes.append(abs(ridge[0]))
    assert slopes[1] < slopes[0]


def test_galton_families():
    formula = "height ~ father + mother + sex"
    expected = smf.mixedlm(formula, GALTON, groups="family").fit(reml=False)
    mle = fit("galton_families", methods="mle").mle
    assert mle.loglik == approx(expected.llf, abs=1e-4)
    assert mle.table.estimate[expected.fe_params.index].to_numpy() == approx(
        expected.fe_params, rel=1e-4
    )


def test_pump_failures():
    data = pd.read_csv(MODELS / "pump_failures.csv")
    expected = smf.poisson("failures ~ age + site", data, exposure=data.hours).fit(disp=0)
    assert fit("pump_failures").mle.table.estimate.to_dict() == approx(expected.params.to_dict())


def test_eight_schools():
    schools = fit("eight_schools")
    line = schools.problem.bound.observed[0]
    y, error = line.data, line.law.arguments["sigma"].array
    assert schools.mle.table.estimate.to_dict() == approx(
        {"mu": np.average(y, weights=error**-2), "tau": 0}
    )
    mu, tau = np.meshgrid(np.linspace(-15, 25, 200), np.linspace(0.025, 60, 1200))
    marginal = stats.norm.logpdf(y, mu[..., None], np.hypot(tau[..., None], error)).sum(axis=-1)
    weights = np.exp(marginal) * stats.norm.pdf(mu, 0, 5) * stats.cauchy.pdf(tau, 0, 5)
    for name, grid in {"mu": mu, "tau": tau}.items():
        assert schools.posterior.table["mean"][name] == approx(
            np.average(grid, weights=weights), abs=0.3
        )
    assert schools.posterior.divergences == 0
