"""A random part of a model's data, on which exploring is cheap."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from bayesfit.density.structured.likelihood import Block
from bayesfit.density.structured.predictor import EffectColumns, LinearPredictor

# Groups are kept whole as far as this allows, since a spread between them shows only against the
# spread within.
_ROWS_IN_A_GROUP = 8
_LEAST_EFFECTS_CUT = 8  # times the groups that would be kept; fewer effects are quick to factor


def some_rows(line: Block, count: int, effect_count: int) -> Block:
    """About `count` rows, or the line itself if that would not save half of the work."""
    length = len(line) - line.summaries
    groupings = [effect.index[:length] for effect in _effect_columns([line]) if not effect.dense]
    most_groups = count // _ROWS_IN_A_GROUP
    if length <= 2 * count and effect_count <= _LEAST_EFFECTS_CUT * most_groups:
        return line
    generator, kept = np.random.default_rng(0), np.arange(length)
    ranks = generator.permutation(effect_count)  # the same in every line
    for index in groupings:
        groups = np.flatnonzero(np.bincount(index[kept]))
        if len(groups) > most_groups:
            kept = kept[ranks[index[kept]] <= np.sort(ranks[groups])[most_groups - 1]]
    if len(kept) > count:
        kept = np.sort(generator.choice(kept, count, replace=False))
    if len(kept) == length:
        return line
    shares = np.append(np.ones(len(kept)), np.full(line.summaries, len(kept) / length))
    return line.rows(np.append(kept, np.arange(length, len(line))), shares)


def _effect_columns(lines: Sequence[Block]) -> list[EffectColumns]:
    return [effect for line in lines for p in line.predictors for effect in p.effect_columns]


def without_idle_effects(
    lines: Sequence[Block], slices: Mapping[str, slice]
) -> tuple[list[Block], dict[str, slice]]:
    """The lines and each effect's slice, renumbered to leave out the effects that no row has."""
    used = np.unique(np.concatenate([effect.index for effect in _effect_columns(lines)]))

    def renumbered(predictor: LinearPredictor) -> LinearPredictor:
        each = (replace(e, index=np.searchsorted(used, e.index)) for e in predictor.effect_columns)
        return replace(predictor, effect_columns=tuple(each))

    lines = [replace(line, predictors=tuple(map(renumbered, line.predictors))) for line in lines]
    ends = {name: np.searchsorted(used, [s.start, s.stop]).tolist() for name, s in slices.items()}
    return lines, {name: slice(*pair) for name, pair in ends.items()}
