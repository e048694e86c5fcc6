"""The worked examples: listing them, and copying one out."""

import os
import shlex
import shutil
from pathlib import Path

from bayesfit.errors import BayesfitError, listing, suggest
from bayesfit.language.specfile import read_spec_file


def _examples() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    # Inside the package in a wheel, and beside it in a checkout.
    folder = package / "models" if (package / "models").is_dir() else package.parent / "models"
    return {path.stem: path for path in sorted(folder.glob("*.toml"))}


def list_examples() -> str:
    examples = _examples()
    width = max(map(len, examples))
    lines = [f"{name:<{width}}  {read_spec_file(path).title}" for name, path in examples.items()]
    return "\n".join([*lines, "", "Copy one out with: bayesfit examples NAME [FOLDER]"])


def copy_example(name: str, folder: Path) -> str:
    """Copies the spec and its data, and says what to run next. Never overwrites."""
    examples, name = _examples(), name.removesuffix(".toml")
    if name not in examples:
        hint = suggest(name, examples, f"choose from {listing(examples, len(examples))}")
        raise BayesfitError(f"there is no example `{name}`; {hint}")
    spec = examples[name]
    data = read_spec_file(spec).data
    copies = {folder / file.name: file for file in (spec, data) if isinstance(file, Path)}
    try:
        # Examples share data files, so an identical copy is no obstacle.
        missing = [
            copy
            for copy, file in copies.items()
            if not (copy.is_file() and copy.read_bytes() == file.read_bytes())
        ]
        if taken := [copy for copy in missing if os.path.lexists(copy)]:
            raise BayesfitError(f"{taken[0]} already exists; move it, or name another folder")
        folder.mkdir(parents=True, exist_ok=True)
        for copy in missing:
            shutil.copyfile(copies[copy], copy)
    except OSError as error:
        raise BayesfitError(f"cannot write to {folder}: {error.strerror}") from None
    command = f"bayesfit fit {shlex.quote(str(folder / spec.name))}"
    return f"Copied {' and '.join(map(str, copies))}. Now run: {command}"
