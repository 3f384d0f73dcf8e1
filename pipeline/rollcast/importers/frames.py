"""A frame in memory as rollouts, for formats that have no reader here."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from polars.exceptions import PolarsError

from rollcast.data.rollouts import Rollouts
from rollcast.errors import RollcastError, describe
from rollcast.importers.datasets.flat_arrays import NAMES
from rollcast.importers.files import require_states
from rollcast.importers.logs.reader import import_logs
from rollcast.importers.notes import taking_notes
from rollcast.importers.splitting import split_parts
from rollcast.importers.tables.parquet import open_frame
from rollcast.settings.reader import check_settings
from rollcast.settings.trees import nest


def import_frame(frame: Any, settings: Mapping[str, Any]) -> Rollouts:
    """Read a polars or pandas frame like a file, with settings such as `{"data.states": ["x"]}`."""
    chosen = check_settings(nest(settings))
    with taking_notes():
        tables = [open_frame(Path("frame"), as_polars(frame).lazy(), chosen.data, {})]
        require_states(tables, chosen.data)
        return split_parts(import_logs(tables, (), chosen.data), chosen.data, chosen.collect)


def write_draft(data: Any, stem: Path) -> Path:
    """A frame, a mapping of columns, or a mapping of a data set's arrays, as a file."""
    if isinstance(data, Mapping) and _is_set(data):
        np.savez(path := stem.with_suffix(".npz"), **_as_arrays(data))
    else:
        as_polars(data).write_parquet(path := stem.with_suffix(".parquet"))
    return path


def _is_set(arrays: Mapping[str, Any]) -> bool:
    """A log may have columns called state and action too, but none of them is a matrix."""
    has_roles = all(arrays.keys() & NAMES[role] for role in ("observation", "action"))
    matrices = (array.ndim > 1 for array in _as_arrays(arrays).values()) if has_roles else ()
    return "observations" in arrays or any(matrices)


def _as_arrays(arrays: Mapping[str, Any]) -> dict[str, Any]:
    found = {}
    for name, values in arrays.items():
        with suppress(ValueError):  # it is ragged
            found[name] = np.asarray(values)
        if name not in found or found[name].dtype == object:
            raise RollcastError(f"{name!r} is no array of numbers. Give it one row for each step.")
    return found


def as_polars(frame: Any) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect()
    try:
        if isinstance(frame, Mapping):
            return pl.DataFrame(dict(frame))
        # pandas often keeps the times in the index, and numbers and status words in one column.
        has_labels = any(frame.index.names) or frame.index.dtype.kind != "i"
        frame = frame.reset_index(drop=not has_labels)
        mixed = [c for c in frame if frame[c].dtype == object and str in set(map(type, frame[c]))]
        return pl.DataFrame(frame.astype(dict.fromkeys(mixed, "string")))
    except (AttributeError, TypeError, ValueError, PolarsError) as error:
        raise RollcastError(
            f"the frame cannot be read ({describe(error)}). Give a polars or pandas DataFrame, "
            "or a mapping of names to equally long arrays."
        ) from None
