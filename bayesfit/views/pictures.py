"""Figures as files."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

from bayesfit.errors import BayesfitError
from bayesfit.output import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")


def picture_format(path: str) -> str:
    suffix = Path(path).suffix.lower().removeprefix(".")
    if suffix not in _FORMATS:
        raise BayesfitError(f"cannot draw to {path}: end its name with .png, .svg, .pdf or .jpg")
    return suffix


def save_picture(figure: "Figure", path: str) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, format=picture_format(path))


def png(figure: "Figure", dpi: int = 110) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=dpi)
    return buffer.getvalue()
