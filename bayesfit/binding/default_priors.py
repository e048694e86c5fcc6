"""Weakly informative priors for a linear predictor, in the units of its columns.

docs/priors.md gives the rules and the reasons.
"""

from collections.abc import Sequence
from dataclasses import replace
from math import isclose

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from bayesfit.binding.design import Design
from bayesfit.binding.units import Units
from bayesfit.language.syntax import Call, Node
from bayesfit.language.vocabulary import distribution_of, inner_law

# Prior standard deviations, in units of the predictor's spread.
_SLOPE = {"identity": 5.0, "logit": 2.5, "log": 2.5}
_INTERCEPT = {"identity": 5.0, "logit": 5.0, "log": 3.5}
_GROUP = {"identity": 2.5, "logit": 2.5, "log": 1.5}
_LARGEST_LOG_SD = 6.0  # of any row's log mean, so that prior draws do not overflow
_INFLATED_VARIANCE = 5.0  # the usual variance inflation factor at which columns count as collinear
_SDS_IN_A_RANGE = 6.0  # as in a Normal sample of some hundreds
_NOTHING_LEFT = 1e-13  # of a column's variance: the rest is rounding error
_CONSTANT = 1e-12  # a standard deviation below this share of the mean is rounding error too
_RIDGE = 1e-9  # which lets exactly collinear columns' correlations be inverted
_DIGITS, _ALL_DIGITS = 6, 17  # of a printed prior, and of a float
_ROWS_AT_A_TIME = 20_000  # so that no copy of a long design is made
_MOST_ORTHOGONAL = 1_000  # columns, since their matrix is dense
ONE_LINE_FROM = 13  # a term with this many columns shares one prior


def short(number: float, scale: float = 0.0) -> str:
    """Six digits of `number`, or more if it is large beside `scale`."""
    if scale and abs(number) < 10.0**-_DIGITS * scale:
        return "0"
    extra = int(np.log10(abs(number) / scale)) if scale and abs(number) > scale else 0
    return f"{number:.{min(_DIGITS + extra, _ALL_DIGITS)}g}"


def _ends(design: Design) -> tuple[np.ndarray, np.ndarray]:
    ends = design.matrix.min(0), design.matrix.max(0)
    return (ends[0].toarray(), ends[1].toarray()) if sparse.issparse(design.matrix) else ends


def _spreads(design: Design, link: str) -> np.ndarray:
    """How much each column varies. Under a link, rare and extreme values count for more."""
    (lowest, highest), spreads = _ends(design), np.sqrt(design.variances)
    if link != "identity":
        spreads = np.maximum(spreads, (highest - lowest) / _SDS_IN_A_RANGE)
        spreads = np.where(_has_two_values(design), (highest - lowest) / 2, spreads)
    constant = highest == lowest
    return np.where(constant, np.where(highest == 0, 1.0, np.abs(highest)), spreads)


def _has_two_values(design: Design) -> np.ndarray:
    """Only then is a variance as great as the range allows. With no level, one must be 0."""
    (lowest, highest), means = _ends(design), design.means
    variances = design.variances - means**2 * (not design.centred)
    greatest = (means - lowest) * (highest - means)
    return np.isclose(variances, greatest, atol=0) & (design.centred | (lowest == 0))


def _orthogonal_spreads(design: Design, marked: list[int], link: str) -> np.ndarray:
    """`_spreads` of what is left of those columns once they are uncorrelated."""
    covariance = design.covariance(marked)
    transform, shares = _sweep(covariance)
    spreads, sds = _spreads(design, link)[marked] * shares, np.sqrt(np.diag(covariance)) * shares
    if link == "identity":
        return spreads
    left = np.maximum(sds, design.ranges(marked, transform) / _SDS_IN_A_RANGE)
    return np.where(_has_two_values(design)[marked] | (left == 0), spreads, left)


def _sweep(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The unit triangular T that makes the columns of X @ T uncorrelated, and the share of each
    column's standard deviation that it leaves. A column with nothing left keeps a share of 1.
    """
    count = len(covariance)
    rows, shares, left = np.eye(count), np.ones(count), np.zeros(count)
    for j in range(count):  # covariance = rows.T @ diag(left) @ rows
        rest = covariance[j, j:] - (rows[:j, j] * left[:j]) @ rows[:j, j:]
        if rest[0] > _NOTHING_LEFT * covariance[j, j] > 0:
            left[j], rows[j, j:] = rest[0], rest / rest[0]
            shares[j] = np.sqrt(rest[0] / covariance[j, j])
    return solve_triangular(rows, np.eye(count)), shares


def marked_columns(priors: Sequence[Node | None]) -> list[int]:
    return [j for j, p in enumerate(priors) if p and distribution_of(p).orthogonal]


def unmarked(prior: Node | None) -> Call:
    assert isinstance(prior, Call)
    return inner_law(prior) if distribution_of(prior).orthogonal else prior


def orthogonalizer(design: Design, marked: list[int]) -> sparse.csr_array:
    """The matrix that turns the coefficients with `Orthogonal` priors into the reported ones."""
    transform = sparse.eye_array(len(design.names), format="lil")
    slopes = [j for j in marked if design.terms[j] != "Intercept"]
    if slopes:
        transform[np.ix_(slopes, slopes)] = _sweep(design.covariance(slopes))[0]
    for j in set(marked) - set(slopes):
        centring = -(transform.T @ design.means)
        centring[j] = 1.0
        transform[[j], :] = centring
    return sparse.csr_array(transform)


def _collinear(design: Design, narrow: list[int], linked: list[int]) -> list[int]:
    """The `linked` columns, and the `narrow` ones that the others nearly determine."""
    count = len(design.shares) if design.weights is None else design.weights.sum()
    most = min(_MOST_ORTHOGONAL, count - 2)
    linked = linked if len(linked) <= most else []
    candidates = sorted({*narrow, *linked})
    if not 1 < len(candidates) <= most:
        return linked if len(linked) > 1 else []
    covariance = design.covariance(candidates)
    sds = np.sqrt(np.diag(covariance))
    sds = np.where(sds > _CONSTANT * np.abs(design.means[candidates]), sds, np.inf)
    ridged = covariance / np.outer(sds, sds) + np.diag(_RIDGE + np.isinf(sds))
    chosen = np.flatnonzero(np.diag(np.linalg.inv(ridged)) > _INFLATED_VARIANCE)
    return sorted({*linked, *(candidates[i] for i in chosen)})


def _intercept_columns(design: Design) -> list[int]:
    """The intercept or, without one, the indicators that stand in for it."""
    for term in dict.fromkeys(design.terms):
        positions = [j for j, owner in enumerate(design.terms) if owner == term]
        if term == "Intercept":
            return positions
        plausible = not design.centred and isclose(design.means[positions].sum(), 1)
        if plausible and np.allclose(design.matrix[:, positions].sum(axis=1), 1):
            return positions
    return []


def coefficient_priors(design: Design, units: Units, wanted: list[int]) -> dict[int, str]:
    """Priors for the columns at `wanted`."""
    intercepts = _intercept_columns(design)
    design = replace(design, centred=True) if intercepts and not design.centred else design
    spread = units.spread
    if not design.centred and units.link == "identity":
        spread = float(np.hypot(units.spread, units.centre))
    slopes = [j for j in wanted if j not in intercepts]
    scales = np.zeros(len(design.names))
    if slopes:
        scales[slopes] = (_SLOPE[units.link] * spread / _spreads(design, units.link))[slopes]
    terms = np.array(design.terms)
    wide = {term for term in set(design.terms) if (terms == term).sum() >= ONE_LINE_FROM}
    # `Orthogonal` centres only where the formula itself does, which indicators do not.
    by_indicators = bool(intercepts) and design.terms[intercepts[0]] != "Intercept"
    basis = replace(design, centred=False) if by_indicators else design
    narrow = [j for j in slopes if design.terms[j] not in wide]
    linked = [j for j in slopes if design.terms[j] in design.linked]
    if by_indicators:  # which then lead the marked columns, and so stand for the groups' means
        can_lead = linked and set(intercepts) <= set(wanted) and max(intercepts) < min(slopes)
        linked = intercepts + linked if can_lead else []
    if marked := _collinear(basis, narrow, linked):
        scales[marked] = (
            _SLOPE[units.link] * spread / _orthogonal_spreads(basis, marked, units.link)
        )
        scales[intercepts] = 0.0
    for term in wide - {design.terms[j] for j in intercepts}:
        scales[(terms == term) & (scales > 0)] = scales[terms == term].max()
    roots = orthogonalizer(basis, marked) @ sparse.diags_array(scales)
    if units.link == "log" and slopes:
        shrink = min(1.0, _LARGEST_LOG_SD / _largest_sd(design, roots))
        scales, roots = scales * shrink, roots * shrink
    sd_at_means = float(np.linalg.norm(roots.T @ design.means))
    priors = {}
    for j in slopes:
        prior = f"Normal(0, {short(scales[j])})"
        priors[j] = f"Orthogonal({prior})" if j in marked else prior
    level = _INTERCEPT[units.link] * units.spread
    for j in set(intercepts) & set(wanted):
        scale = np.hypot(level, sd_at_means) if by_indicators else level
        prior = f"Normal({short(units.centre, scale)}, {short(scale)})"
        is_plain = j not in marked if by_indicators else len(design.names) == 1
        priors[j] = prior if is_plain else f"Orthogonal({prior})"
    return priors


def _largest_sd(design: Design, roots: sparse.csr_array) -> float:
    """The greatest prior standard deviation that the slopes give to any row's predictor."""
    centre = (roots.T @ design.means) * design.centred
    largest = np.finfo(float).tiny
    for start in range(0, design.matrix.shape[0], _ROWS_AT_A_TIME):
        block = design.matrix[start : start + _ROWS_AT_A_TIME] @ roots
        squares = (block * block).sum(axis=1) - 2 * (block @ centre) + centre @ centre
        largest = max(largest, squares.max())
    return float(np.sqrt(largest))


def group_priors(design: Design, units: Units) -> list[str]:
    """A prior for the standard deviation of each column's group effect."""
    spreads = _spreads(design, units.link)
    scales = _GROUP[units.link] * units.spread / spreads
    if "Intercept" in design.terms:
        # An intercept is the effect at zero, which may lie far from the data.
        scales[design.terms.index("Intercept")] *= np.linalg.norm(design.means / spreads)
    return [f"HalfNormal({short(scale)})" for scale in scales]
