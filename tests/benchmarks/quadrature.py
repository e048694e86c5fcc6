"""The three answers of a small model by brute force, in NumPy and SciPy alone.

The posterior is found by adaptive cubature over a few parameters; those that enter a Normal mean
linearly are integrated exactly. The MLE and the MAP are the best of many local searches.
"""

import re
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

import numpy as np
from scipy import optimize, special, stats

LAWS = {
    "Normal": stats.norm,
    "Cauchy": stats.cauchy,
    "HalfNormal": lambda s: stats.halfnorm(0, s),
    "HalfCauchy": lambda s: stats.halfcauchy(0, s),
    "LogNormal": lambda m, s: stats.lognorm(s, 0, np.exp(m)),
    "Exponential": lambda rate: stats.expon(0, 1 / rate),
    "Gamma": lambda shape, rate: stats.gamma(shape, 0, 1 / rate),
    "Beta": stats.beta,
    "Uniform": lambda low, high: stats.uniform(low, high - low),
}
REACH = 6.5  # the grid spans this many Normal scores of each prior
FIRST_CELLS = {1: 50_000, 2: 90_000, 3: 125_000}
SPLIT_CELLS = 45_000  # new cells in each round of refinement, in three dimensions
ROUNDS = 10
DRAWS = 40_000
STARTS = 12  # for each spacing of the cells


def law(text):
    name, *numbers = re.split(r"[(,)]", text.replace("pi", repr(np.pi)))[:-1]
    return LAWS[name](*map(float, numbers))


def normal(y, mean, sd):
    return -0.5 * ((y - mean) / sd) ** 2 - np.log(sd) - 0.5 * np.log(2 * np.pi)


def student(y, nu, mean, sd):
    constant = -special.betaln(nu / 2, 0.5) - 0.5 * np.log(nu) - np.log(sd)
    return constant - (nu + 1) / 2 * np.log1p(((y - mean) / sd) ** 2 / nu)


@dataclass
class Case:
    """`model` is the observed lines of a spec, or a formula that takes `options`.

    `rows` takes the parameters in `priors`, each as a column, and gives the rows' log densities.
    With `linear` parameters, which have Normal priors, it gives their columns of the design and
    then the rows' standard deviations. `laplace` stands in for `rows` in the MLE and the MAP.
    A point with a parameter under its entry in `spikes` is on a spike, and is no maximum.
    """

    model: str
    data: dict
    priors: dict
    rows: object
    linear: dict = field(default_factory=dict)
    options: dict | None = None
    laplace: object = None
    spikes: dict = field(default_factory=dict)

    @property
    def spec(self):
        if self.options is not None:
            return self.model
        lines = [f"{name} ~ {prior}" for name, prior in (self.priors | self.linear).items()]
        return "\n".join([*lines, self.model])

    @property
    def names(self):
        return [*self.priors, *self.linear]

    @cached_property
    def laws(self):
        return [law(text) for text in self.priors.values()]

    @cached_property
    def linear_prior(self):
        laws = [law(text) for text in self.linear.values()]
        return np.array([each.mean() for each in laws]), np.array([each.std() for each in laws])

    def from_scores(self, scores):
        """The parameters whose prior probabilities are those of these Normal scores."""
        tails = special.ndtr(-np.abs(scores))
        values = np.empty_like(scores)
        for j, each in enumerate(self.laws):
            low = scores[:, j] < 0
            values[low, j], values[~low, j] = each.ppf(tails[low, j]), each.isf(tails[~low, j])
        return values

    def regression(self, values, ridge):
        """The linear parameters' best values and precision, and the objective there."""
        *columns, sd = np.broadcast_arrays(*self.rows(*values.T[..., None]))
        design = np.nan_to_num(np.stack(columns, axis=-1) / sd[..., None], posinf=0, neginf=0)
        centre, scale = self.linear_prior
        precision = design.mT @ design
        lengths = precision.diagonal(0, 1, 2)[..., None]
        precision = precision + np.eye(len(scale)) * (1e-13 * lengths + 1e-300 + ridge / scale**2)
        right = np.matvec(design.mT, self.data["y"] / sd) + ridge * centre / scale**2
        best = np.linalg.solve(precision, right[..., None])[..., 0]
        height = normal(self.data["y"], np.matvec(design, best) * sd, sd).sum(axis=1)
        return best, precision, height + ridge * normal(best, centre, scale).sum(axis=1)

    def height(self, values, method):
        """The MLE's or the MAP's objective, or for the posterior the marginal likelihood."""
        if len(values) > 4000:
            parts = np.array_split(values, len(values) // 2000)
            return np.concatenate([self.height(part, method) for part in parts])
        if self.linear:
            _, precision, total = self.regression(values, method != "mle")
            if method == "posterior":
                total = total - np.linalg.slogdet(precision)[1] / 2
        else:
            rows = self.rows if method == "posterior" else self.laplace or self.rows
            total = rows(*values.T[..., None]).sum(axis=1)
        for each, column in zip(self.laws, values.T, strict=True):
            low, high = each.support()
            total = np.where((column < low) | (column > high), -np.inf, total)
            total = total + (each.logpdf(column) if method == "map" else 0)
        return np.where(total < np.inf, total, -np.inf)


def grid_edges(size, earlier):
    """Along each axis, half of the edges follow the prior, and half an earlier posterior."""
    side = round(FIRST_CELLS[size] ** (1 / size))
    count = side if earlier is None else side // 2
    edges = 2.2 * special.ndtri(np.linspace(*special.ndtr([-REACH / 2.2, REACH / 2.2]), count + 1))
    edges = np.tile(edges[:, None], size)
    if earlier is None:
        return edges
    shares = special.ndtr(np.linspace(-3, 3, count))
    return np.sort(np.vstack([edges, np.quantile(scores_in(earlier), shares, axis=0)]), axis=0)


def cubature(case, earlier=None):
    """Cells in the priors' Normal scores: their centres, widths and log masses. Each round
    splits the heaviest cells; every other round flattens the density, to reach faint peaks.
    """
    size = len(case.priors)
    edges, axes = grid_edges(size, earlier), np.arange(size)
    index = np.indices([len(edges) - 1] * size).reshape(size, -1).T
    low, high = edges[index, axes], edges[index + 1, axes]
    centres, widths = (low + high) / 2, high - low

    def heights_at(scores):
        return case.height(case.from_scores(scores), "posterior") - (scores**2).sum(axis=1) / 2

    heights = heights_at(centres)
    corners = np.array(list(product([-0.25, 0.25], repeat=size)))
    for turn in range(ROUNDS):
        priority = heights * (1.0 if turn % 2 else 0.3) + np.log(widths).sum(axis=1)
        split = np.zeros(len(heights), dtype=bool)
        count = SPLIT_CELLS * size // 3 // len(corners)
        split[np.argpartition(-priority, count)[:count]] = True
        new = (centres[split, None] + corners * widths[split, None]).reshape(-1, size)
        centres = np.vstack([centres[~split], new])
        widths = np.vstack([widths[~split], np.repeat(widths[split] / 2, len(corners), axis=0)])
        heights = np.append(heights[~split], heights_at(new))
    return centres, widths, heights + np.log(widths).sum(axis=1)


def scores_in(cells):
    centres, widths, masses = cells
    rng = np.random.default_rng(0)
    picks = rng.choice(len(masses), DRAWS, p=special.softmax(masses))
    return centres[picks] + widths[picks] * rng.uniform(-0.5, 0.5, (DRAWS, 1))


def draws(case, cells):
    values = case.from_scores(scores_in(cells))
    if not case.linear:
        return values
    best, precision, _ = case.regression(values, True)
    noise = np.random.default_rng(1).standard_normal((*best.shape, 1))
    return np.hstack(
        [values, best + np.linalg.solve(np.linalg.cholesky(precision).mT, noise)[..., 0]]
    )


def highest(case, method, cells):
    """The objective's greatest value. A random search climbs from the best of many separate
    cells at once, and Nelder-Mead finishes the leaders.
    """
    floors = np.array([case.spikes.get(name, -np.inf) for name in case.priors])

    def heights_at(scores):
        values = case.from_scores(scores)
        return np.where((values > floors / 2).all(axis=1), case.height(values, method), -np.inf)

    def is_clear(scores):
        return (case.from_scores(scores) > floors).all(axis=1)

    rng = np.random.default_rng(0)
    scores = cells[0][rng.permutation(len(cells[0]))[:100_000]]
    scores = scores[np.argsort(-heights_at(scores))]
    firsts = [
        np.sort(np.unique(np.round(scores / spacing), axis=0, return_index=True)[1])[:STARTS]
        for spacing in (0.02, 0.1, 0.5, 1.5)
    ]
    points = scores[np.concatenate(firsts)]
    for length in np.geomspace(0.3, 1e-3, 25):
        tried = points + length * rng.standard_normal((12, *points.shape))
        tried[0] = points
        heights = heights_at(tried.reshape(-1, points.shape[1])).reshape(12, -1)
        points = tried[heights.argmax(axis=0), np.arange(len(points))]
    points = points[np.argsort(-heights.max(axis=0))]
    best = -np.inf
    for start in points[is_clear(points)][:3]:
        simplex = start + np.vstack([np.zeros(len(start)), 0.002 * np.eye(len(start))])
        found = optimize.minimize(
            lambda point: -heights_at(point[None])[0],
            start,
            method="Nelder-Mead",
            options={"initial_simplex": simplex, "xatol": 1e-4, "fatol": 1e-4, "maxfev": 300},
        )
        best = max(best, -found.fun) if is_clear(found.x[None])[0] else best
    return best


def answers(case, shares):
    """The MLE's and the MAP's heights, and each parameter's posterior quantiles at `shares`.

    `error` is the most that a probability differs on the grid before the last.
    """
    with np.errstate(all="ignore"):
        before = cubature(case, cubature(case))
        cells = cubature(case, before)
        quantiles = np.quantile(draws(case, cells), shares, axis=0)
        again = (draws(case, before) < quantiles[:, None]).mean(axis=1)
        return {
            "mle": highest(case, "mle", cells),
            "map": highest(case, "map", cells),
            "quantiles": dict(zip(case.names, quantiles.T.tolist(), strict=True)),
            "error": float(np.abs(again.T - shares).max()),
        }
