"""Take the named, unconverted columns out of each thing that can be passed as data."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bayesfit.data.column import FileOptions, Origin, RawColumns
from bayesfit.errors import DataError


def unpack(source: Any, options: FileOptions) -> tuple[RawColumns, Origin]:
    if source is None:
        return [], Origin()
    if isinstance(source, str | os.PathLike):
        from bayesfit.data.files import read_file

        return read_file(os.fspath(source), options)
    if isinstance(source, pd.Series):
        if source.name is None:
            raise DataError('the Series has no name. Pass it as `{"y": series}`')
        source = source.to_frame()
    if isinstance(source, pd.DataFrame):
        return list(source.items()), Origin(index=source.index)
    if isinstance(source, Mapping):
        return list(source.items()), Origin()
    if isinstance(source, np.ndarray) and source.dtype.names:
        return [(name, source[name]) for name in source.dtype.names], Origin()
    if isinstance(source, pa.Table):
        return list(zip(source.column_names, source.columns, strict=True)), Origin()
    if type(source).__module__.startswith("polars"):
        frame = source.to_frame() if hasattr(source, "to_frame") else source.lazy().collect()
        return [(series.name, series) for series in frame.get_columns()], Origin()
    raise DataError(
        f"the data is a {type(source).__name__}, which has no named columns. Pass a data frame, "
        'the path of a file, or a dict such as `{"y": values}`'
    )
