"""Rollouts as one Parquet table, with a row per transition."""

import io
import json
from collections.abc import Mapping
from pathlib import Path

from rollcast.data.rollouts import Rollouts
from rollcast.importers.formats import SPEC_KEY
from rollcast.storage.files import publishing_file

STAMP_KEY = "rollcast_stamp"


def export_parquet(rollouts: Rollouts, path: Path, stamp: Mapping[str, object] = {}) -> None:
    metadata = {SPEC_KEY: json.dumps(rollouts.spec.to_dict()), STAMP_KEY: json.dumps(stamp)}
    content = io.BytesIO()  # polars would report a full disk as an error of its own
    rollouts.to_polars().write_parquet(content, metadata=metadata)
    with publishing_file(path) as draft:
        draft.write_bytes(content.getbuffer())
