"""Writing a file so that a failure, or a kill, leaves any earlier one whole."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bayesfit.errors import BayesfitError


def _draft_beside(path: Path) -> Path:
    return path.with_name(f".{secrets.token_hex(6)}{path.suffix}")


def _refusal(path: object, reason: object) -> BayesfitError:
    return BayesfitError(f"cannot write {path}: {reason}; choose another path")


def check_writable(path: str | os.PathLike[str]) -> Path:
    """Refuses a bad path now, before any long work. Gives the file that the path leads to."""
    try:
        target = Path(path).expanduser().resolve()
        if target.exists() and not target.is_file():
            raise _refusal(path, "it is a folder or a device")
        probe = _draft_beside(target)
        probe.touch(exist_ok=False)
        probe.unlink()
    except (OSError, ValueError, TypeError) as error:
        raise _refusal(path, getattr(error, "strerror", None) or error) from None
    return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A draft to write to, which takes the place of `path` once it is complete."""
    target = check_writable(path)
    draft = _draft_beside(target)
    try:
        draft.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, draft)
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    except OSError as error:
        raise _refusal(path, error.strerror or error) from None
    finally:
        draft.unlink(missing_ok=True)
