"""A MATLAB file, whose vectors are the columns."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from rollcast.errors import RollcastError
from rollcast.importers.formats import reading
from rollcast.importers.tables.modelica import open_modelica
from rollcast.importers.tables.parquet import open_frame
from rollcast.importers.tables.table import Table, require_width
from rollcast.settings.data import DataSettings


def open_matlab(path: Path, data: DataSettings) -> Table:
    from scipy.io import matlab

    with reading(path, "a MATLAB file saved with -v7", matlab.MatReadError):
        if "Aclass" in (name for name, *_ in matlab.whosmat(path)):
            return open_modelica(path, matlab.loadmat(path, chars_as_strings=False), data)
        found = dict(_vectors(path, "", matlab.loadmat(path, simplify_cells=True)))
    columns = [pl.DataFrame({name: values}) for name, values in found.items() if len(values) > 1]
    if not columns:
        raise RollcastError(f"{path} holds no vectors. Save tables and objects as plain arrays.")
    frame = pl.concat(columns, how="horizontal_extend")
    scalars = {n.split(".")[-1].lower(): v[0] for n, v in found.items() if len(v) == 1 and v[0] > 0}
    period = scalars.get("ts") or scalars.get("dt") or 1 / scalars.get("fs", np.inf)
    if period and "time" not in frame and not data.period_s:
        frame = frame.with_columns(time=np.arange(len(frame)) * period)
    return open_frame(path, frame.lazy(), data, {})


def _vectors(path: Path, name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """A struct's fields are `name.field`, and a matrix's columns `name[0]` and so on."""
    if isinstance(value, dict):
        for field in (field for field in value if not field.startswith("__")):
            yield from _vectors(path, f"{name}.{field}".lstrip("."), value[field])
    elif isinstance(value, list):  # an array of structs, such as Simulink's signals
        yield from _vectors(path, name, {str(index): each for index, each in enumerate(value)})
    elif isinstance(value, np.ndarray | float | int) and np.asarray(value).dtype.kind in "biuf":
        if (values := np.asarray(value, np.float64)).ndim < 2:
            yield name, values.reshape(-1)
        elif values.ndim == 2:
            require_width(path, min(values.shape))
            columns = values if values.shape[0] < values.shape[1] else values.T
            yield from ((f"{name}[{index}]", column) for index, column in enumerate(columns))
