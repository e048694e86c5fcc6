"""The netCDF file of a saved fit: ArviZ's groups, and one with a JSON record and its arrays."""

import json
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from bayesfit.errors import DataError
from bayesfit.output import replacing

if TYPE_CHECKING:
    from xarray import Dataset, DataTree

FORMAT = 3
_GROUP, _VERSION = "bayesfit", "bayesfit_format"
_ARVIZ = ("posterior", "sample_stats", "observed_data")
_LONGEST_NAME = 200  # bytes; netCDF allows 256


class Contents(NamedTuple):
    """Each of the `groups` has its variables in the order written."""

    record: dict[str, Any]
    version: int
    groups: dict[str, dict[str, np.ndarray]]


def write(path: str | PathLike[str], record: dict[str, Any], idata: "DataTree | None") -> None:
    """`record` holds what JSON can, and arrays of numbers."""
    from xarray import Dataset, DataTree

    arrays: dict[str, np.ndarray] = {}

    def stored(array: np.ndarray | np.generic) -> Any:
        if isinstance(array, np.generic):
            return array.item()
        name = f"array_{len(arrays)}" if array.size else None
        if name:
            arrays[name] = array.ravel()
        return {"$array": name, "shape": array.shape}

    text = json.dumps(record, default=stored)
    arrays["record"] = np.frombuffer(text.encode("ascii"), dtype=np.uint8)
    children = {} if idata is None else idata.children
    groups = {key: _portable(child.to_dataset()) for key, child in children.items()}
    groups["/"] = Dataset(attrs={_VERSION: FORMAT})
    groups[_GROUP] = Dataset({name: (f"{name}_cell", array) for name, array in arrays.items()})
    encoding: Any = {
        f"/{key}": {
            name: {"fletcher32": True} for name, array in group.items() if array.ndim and array.size
        }
        for key, group in groups.items()
        if key != "/"
    }
    # HDF5 does not recover from a full disk, so it writes to memory. The view that this gives is
    # copied, since Python 3.12 crashes when it collects one from a traceback.
    content = bytes(DataTree.from_dict(groups).to_netcdf(engine="h5netcdf", encoding=encoding))
    with replacing(path) as draft:
        draft.write_bytes(content)


def _printable(text: object) -> str:
    return "".join(c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in str(text))


def _portable(group: "Dataset") -> "Dataset":
    """With names and labels that netCDF can hold. The record keeps the originals."""
    renamed = {}
    for position, name in enumerate(dict.fromkeys([*group.variables, *group.dims])):
        short = _printable(name).encode()[:_LONGEST_NAME].decode(errors="ignore").strip(". ")
        if short != name:
            renamed[name] = f"{short}_{position}"
    labels = {
        k: [_printable(x) for x in v.values]
        for k, v in group.coords.items()
        if v.dtype.kind in "UO"
    }
    return group.assign_coords(labels).rename(renamed)


def read(path: str | PathLike[str]) -> Contents:
    """The record, with its arrays in place; its format; and ArviZ's groups."""
    import h5py

    try:
        with Path(path).expanduser().open("rb") as stream:
            if stream.read(4) != b"\x89HDF":
                raise _foreign(path)
        with h5py.File(stream.name, "r") as file:
            return _record(path, file)
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        if isinstance(error, OSError) and error.filename:
            raise DataError(f"cannot read {path}: {error.strerror}; check the path") from None
        raise damaged(path) from None


def _record(path: object, file: Any) -> Contents:
    if _VERSION not in file.attrs:
        raise _foreign(path)
    if (version := int(np.ravel(file.attrs[_VERSION])[0])) > FORMAT:
        raise DataError(
            f"{path} has format version {version}, from a newer bayesfit; this one reads up to "
            f"version {FORMAT}, so upgrade it"
        )
    group = file[_GROUP]

    def restored(entry: dict[str, Any]) -> Any:
        if "$array" not in entry:
            return entry
        cells = np.zeros(0) if entry["$array"] is None else group[entry["$array"]][()]
        return cells.reshape(entry["shape"])

    groups = {
        key: {name: _array(each) for name, each in file[key].items() if not each.is_scale}
        for key in _ARVIZ
        if key in file
    }
    record = json.loads(group["record"][()].tobytes(), object_hook=restored)
    return Contents(record, version, groups)


def _array(variable: Any) -> np.ndarray:
    return variable[()].astype(bool) if variable.attrs.get("dtype") == "bool" else variable[()]


def _foreign(path: object) -> DataError:
    return DataError(f"{path} is not a saved bayesfit fit; give a file that fit.save() wrote")


def damaged(path: object) -> DataError:
    return DataError(f"{path} is truncated or damaged; copy it again, or fit and save again")
