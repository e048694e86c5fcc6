"""Read a data file into named, unconverted columns."""

from typing import Any

import pandas as pd

from bayesfit.data.column import Origin


def read_file(path: str) -> tuple[list[tuple[Any, Any]], Origin]:
    with open(path, "rb") as file:
        frame = pd.read_csv(file, dtype="str", keep_default_na=False)
    return list(frame.items()), Origin(file=path)
