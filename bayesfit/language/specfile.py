"""Spec files: TOML that holds a model, its options and where its data is."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bayesfit.errors import SpecError, listing, suggest

_KEYS: dict[str, tuple[type, ...]] = {
    "model": (str,),
    "data": (str, dict),
    "encoding": (str,),
    "sheet": (str,),
    "title": (str,),
    "family": (str,),
    "link": (str,),
    "weights": (str,),
    "precision": (str,),
    "latent": (list,),
    "priors": (dict,),
    "start": (dict,),
}
_KINDS: dict[type, str] = {str: "text", dict: "a table", list: "a list"}


@dataclass(frozen=True)
class SpecFile:
    model: str
    data: Path | dict[str, Any] | None = None
    title: str | None = None
    family: str | None = None
    link: str | None = None
    weights: str | None = None
    priors: dict[str, str] = field(default_factory=dict)
    start: dict[str, Any] = field(default_factory=dict)
    encoding: str | None = None
    sheet: str | int | None = None
    precision: str | None = None
    latent: Sequence[str] | None = None


def read_spec_file(path: Path) -> SpecFile:
    try:
        entries = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SpecError(f"cannot read the spec file {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SpecError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise SpecError(
            f'{path} is not valid TOML: {error}. A spec file holds model = """..."""'
        ) from None
    for key, entry in entries.items():
        if key not in _KEYS:
            hint = suggest(key, _KEYS, f"the keys are {listing(_KEYS, len(_KEYS))}")
            raise SpecError(f"{path}: `{key}` is not a key of a spec file; {hint}")
        if not isinstance(entry, _KEYS[key]):
            wanted = " or ".join(_KINDS[kind] for kind in _KEYS[key])
            raise SpecError(f"{path}: `{key}` must be {wanted}")
    if "model" not in entries:
        raise SpecError(f'{path} has no model; add model = """...""" above any [table]')
    if isinstance(entries.get("data"), str):
        entries["data"] = path.parent / entries["data"]
    return SpecFile(**entries)
