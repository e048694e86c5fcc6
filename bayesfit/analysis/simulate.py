"""`model.simulate`: data drawn from the prior, or from given values, before any fit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesfit import limits
from bayesfit.analysis import lines
from bayesfit.analysis.predictive import MOST_DRAWS, MOST_SEED, repeats
from bayesfit.analysis.simulated_frame import as_columns, simulated_frame
from bayesfit.analysis.unobserved import bind_unobserved
from bayesfit.arguments import as_mapping, check_whole
from bayesfit.binding.declaration import Declaration
from bayesfit.binding.new_data import inputs
from bayesfit.density.estimands import Estimands
from bayesfit.density.structured.density import StructuredDensity
from bayesfit.errors import DataError, SpecError, listing
from bayesfit.language.distributions import PROBABILITY, Distribution
from bayesfit.model.bound import Bound, Observed
from bayesfit.model.prior_draws import prior_draws, reported
from bayesfit.optimize.locate import locate


def simulate(
    model: Declaration,
    data: Any,
    values: Mapping[str, Any] | None,
    rows: int | None,
    draws: int,
    seed: int | None,
) -> pd.DataFrame:
    count = check_whole("draws", draws, 1, MOST_DRAWS)
    rows = None if rows is None else check_whole("rows", rows, 1, limits.ARRAY_CELLS)
    generator = np.random.default_rng(
        None if seed is None else check_whole("seed", seed, 0, MOST_SEED)
    )
    with np.errstate(all="ignore"):
        bound, absent = bind_unobserved(model, model.table(data), rows)
        if count * sum(line.data.size for line in bound.observed) > limits.ARRAY_CELLS:
            raise SpecError(
                f"simulate: that is more than {limits.ARRAY_CELLS:,} numbers; draw fewer"
            )
        fixed = _fixed(bound, as_mapping("values", values))
        _check_can_draw(bound, fixed, absent)
        _check_unchained(bound)
        parameters = prior_draws(bound.parameters, count, generator, fixed)
        responses: dict[str, Any] = {}
        for line in bound.observed:
            whole = replace(line, law=lines.generating_law(bound, line))
            drawn = repeats(whole, parameters, count, generator)
            _check_finite(line, drawn)
            responses |= as_columns(model, bound, line, drawn.reshape(-1, *drawn.shape[2:]))
        frame = simulated_frame(bound, responses, count)
        used = reported(bound, parameters, count)
    frame.attrs["parameters"] = {k: (v if count > 1 else v[0]).tolist() for k, v in used.items()}
    return frame


def _fixed(bound: Bound, values: dict[str, Any]) -> dict[str, np.ndarray]:
    """The parameters that `values` settle, with NaN for the elements that it leaves open."""
    if not values:
        return {}
    density = StructuredDensity(replace(bound, observed=()))
    rows = Estimands(
        density, [quantity for quantity in bound.quantities if quantity.kind != "effect"]
    )
    point = locate(rows, values, "values", inside=False)
    declared, missing = density.prior.declared(point.x, point.choice), set(point.missing)
    direct = {row for parameter in bound.parameters for row in parameter.rows}
    given: set[str] = set()
    lacking: set[str] = set()
    for quantity in rows.quantities:
        if quantity.kind != "named" and not missing.isdisjoint(quantity.rows):
            lacking |= quantity.value.unknowns
        if quantity.kind != "named" and set(quantity.rows) - missing - direct:
            given |= quantity.value.unknowns
        if quantity.kind == "named" and not values.keys().isdisjoint(
            [quantity.name, *quantity.rows]
        ):
            given |= quantity.value.unknowns
    if given & lacking:
        tied = [q for q in rows.quantities if q.value.unknowns & given & lacking]
        wanted = [row for quantity in tied for row in quantity.rows if row in missing]
        raise SpecError(f"values: give {listing(wanted)} too; they share a prior with those given")
    fixed = {}
    for parameter in density.prior.parameters:
        names = parameter.rows or ("",) * parameter.size
        settled = [row not in missing if row else parameter.name in given for row in names]
        mask = np.reshape(settled, parameter.shape)
        fixed[parameter.name] = np.where(mask, declared[parameter.name], np.nan)
    return fixed


def _check_can_draw(bound: Bound, fixed: dict[str, np.ndarray], absent: list[str]) -> None:
    drawn = [p for p in bound.parameters if np.isnan(fixed.get(p.name, np.nan)).any()]

    def named(names: set[str]) -> str:
        fixed_rows = {
            row
            for p in bound.parameters
            for row, value in zip(p.rows, np.ravel(fixed.get(p.name, ())), strict=False)
            if not np.isnan(value)
        }
        own = [q for q in bound.quantities if q.kind == "parameter" and q.value.unknowns & names]
        return listing(row for quantity in own for row in quantity.rows if row not in fixed_rows)

    if flat := {p.name for p in drawn if any(law.distribution.improper for law in p.law.walk())}:
        raise SpecError(
            f"simulate: a flat prior cannot be drawn from; give values= for {named(flat)}, or a "
            "proper prior"
        )
    scaled = any(
        not lines.class_labels(line)
        and not _is_share(line.law.core.distribution)
        and not set(line.value.columns).isdisjoint(absent)
        for line in bound.observed
    )
    if scaled and (defaults := {p.name for p in drawn if p.default}):
        raise DataError(
            f"simulate: default priors take their scale from {listing(absent)}, which the data "
            f"lacks; add it, or give values= or priors for {named(defaults)}"
        )


def _is_share(law: Distribution) -> bool:
    """Whether its mean is a probability, for which default priors need no scale."""
    return bool(law.mean) and law.domain(law.mean) is PROBABILITY


def _check_unchained(bound: Bound) -> None:
    for line in bound.observed:
        others = {n for o in bound.observed if o is not line for n in o.value.columns}
        if chained := others.intersection(inputs(bound, [lines.statement_of(bound, line).right])):
            raise SpecError(
                f"simulate: `{line.name}` depends on the response {listing(sorted(chained))}; "
                "simulate each line as a model of its own, in turn"
            )


def _check_finite(line: Observed, drawn: np.ndarray) -> None:
    if bad := int((~np.isfinite(drawn)).reshape(len(drawn), -1).any(axis=1).sum()):
        raise line.law.span.error(
            f"in {bad:,} of {len(drawn):,} draws, this distribution's arguments overflow or leave "
            "their range",
            "give tighter priors, or values=",
        )
