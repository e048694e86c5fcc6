"""Checks on the arguments that users pass."""

import inspect
from collections.abc import Iterable
from typing import Any

import numpy as np

from bayesfit.errors import SpecError, listing, suggest


def as_mapping(name: str, option: Any) -> dict[str, Any]:
    if option is not None and not hasattr(option, "items"):
        raise SpecError(f"{name} must be a dict by parameter name, not {type(option).__name__}")
    return {} if option is None else dict(option.items())


def refuse_unknown(options: Iterable[str], *functions: Any) -> None:
    known = [name for function in functions for name in inspect.signature(function).parameters]
    for name in options:
        if name not in known:
            public = [option for option in known if option not in ("self", "unknown", "options")]
            hint = suggest(name, public, f"the options are {listing(dict.fromkeys(public), 20)}")
            raise SpecError(f"`{name}` is not an option; {hint}")


def check_whole(name: str, value: Any, least: int, most: int) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, int | np.integer)
        or not least <= value <= most
    ):
        raise SpecError(f"{name} must be a whole number from {least:,} to {most:,}, not {value!r}")
    return int(value)


def check_level(level: object) -> float:
    if not isinstance(level, float | np.floating) or not 0 < level < 1:
        raise SpecError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")
    return float(level)


def as_names(latent: Any) -> tuple[str, ...] | None:
    if latent is None:
        return None
    names = tuple(latent) if isinstance(latent, list | tuple | set) else (latent,)
    if not all(isinstance(name, str) for name in names):
        raise SpecError('latent must list parameters by name, as in ["theta"]')
    return names
