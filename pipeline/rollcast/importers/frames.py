"""A frame in memory as rollouts, for formats that have no reader here."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from rollcast.data.rollouts import Rollouts
from rollcast.errors import RollcastError, describe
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


def as_polars(frame: Any) -> pl.DataFrame:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.lazy().collect()
    try:
        # pandas often keeps the times in the index, and numbers and status words in one column.
        has_labels = any(frame.index.names) or frame.index.dtype.kind != "i"
        frame = frame.reset_index(drop=not has_labels)
        mixed = [c for c in frame if frame[c].dtype == object and str in set(map(type, frame[c]))]
        return pl.DataFrame(frame.astype(dict.fromkeys(mixed, "string")))
    except (AttributeError, TypeError, ValueError) as error:
        raise RollcastError(
            f"the frame cannot be read ({describe(error)}). Give a polars or pandas DataFrame."
        ) from None
