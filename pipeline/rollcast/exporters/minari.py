"""Rollouts as a Minari data set in HDF5, written without Minari."""

import io
import json
import os
import re
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from rollcast.data.rollouts import Rollouts
from rollcast.data.spec import Spec
from rollcast.errors import RollcastError
from rollcast.exporters.parquet import STAMP_KEY
from rollcast.importers.formats import MINARI_FILE, MINARI_METADATA, SPEC_KEY
from rollcast.storage.files import publishing, write_json

MINARI_VERSION = "0.5.0"
DATASET_ID = re.compile(r"([\w-][\w/-]*[\w-]/)?[\w-]+-v\d+")


def export_minari(rollouts: Rollouts, folder: Path, stamp: Mapping[str, object] = {}) -> None:
    """Write `<folder>/data`, and leave whatever else the folder holds."""
    dataset_id = _dataset_id(folder)
    spec, action_space = rollouts.spec, _action_space(rollouts.spec)
    episodes = _episodes(rollouts)
    is_whole = action_space["type"] == "Discrete"
    actions = rollouts.action[:, 0].astype(np.int64) if is_whole else rollouts.action
    content = io.BytesIO()  # HDF5 does not recover from a full disk
    with publishing(folder / "data") as draft:
        with h5py.File(content, "w", track_order=True) as file:
            for number, rows in enumerate(episodes):
                group = file.create_group(f"episode_{number}")
                group.attrs.update({"id": number, "total_steps": len(rows)})
                final = rollouts.next_observation[rows[-1:]]
                group["observations"] = np.concatenate([rollouts.observation[rows], final])
                group["actions"] = actions[rows]
                group["rewards"] = rollouts.reward[rows].astype(np.float64)
                group["terminations"] = rollouts.terminated[rows]
                group["truncations"] = (rows == rows[-1]) & ~rollouts.terminated[rows]
                group.create_group("infos")
        (draft / MINARI_FILE).write_bytes(content.getbuffer())
        unbounded = [np.inf] * len(spec.observed)
        metadata = {
            "dataset_id": dataset_id,
            "minari_version": MINARI_VERSION,
            "data_format": "hdf5",
            "total_episodes": len(episodes),
            "total_steps": len(rollouts),
            "dataset_size": round((draft / MINARI_FILE).stat().st_size / 1e6, 1),
            "observation_space": json.dumps(_box([-end for end in unbounded], unbounded)),
            "action_space": json.dumps(action_space),
            SPEC_KEY: json.dumps(spec.to_dict()),
            STAMP_KEY: json.dumps(stamp),
        }
        write_json(draft / MINARI_METADATA, metadata)


def _dataset_id(folder: Path) -> str:
    """Minari lists a set by its path in the root, and one malformed path breaks the whole list."""
    whole = folder.resolve()
    root = Path(
        os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari/datasets"
    ).resolve()
    if root not in whole.parents:
        name = re.sub(r"[^\w-]", "-", whole.name)
        return name if re.search(r"-v\d+$", name) else f"{name}-v0"
    if not DATASET_ID.fullmatch(name := whole.relative_to(root).as_posix()):
        raise RollcastError(
            f"{folder} would break Minari's list of data sets. Name it like house-v0 or "
            "plants/house-v0, with only letters, digits, - and _, and the version at its end."
        )
    return name


def _episodes(rollouts: Rollouts) -> list[np.ndarray]:
    """Minari keeps each observation once, so an episode ends wherever two rows do not meet."""
    rows = np.argsort(rollouts.episode, kind="stable")
    before, after = rows[:-1], rows[1:]
    breaks = rollouts.episode[before] != rollouts.episode[after]
    breaks |= (rollouts.next_observation[before] != rollouts.observation[after]).any(axis=1)
    edges = [0, *(np.flatnonzero(breaks) + 1), len(rows)]
    return [rows[start:end] for start, end in pairwise(edges)]


def _action_space(spec: Spec) -> dict[str, Any]:
    levels = spec.actions[0].levels if len(spec.actions) == 1 else ()
    if levels and levels == tuple(range(int(levels[0]), int(levels[0]) + len(levels))):
        return {"type": "Discrete", "dtype": "int64", "start": int(levels[0]), "n": len(levels)}
    return _box([action.low for action in spec.actions], [action.high for action in spec.actions])


def _box(low: list[float], high: list[float]) -> dict[str, Any]:
    return {"type": "Box", "dtype": "float32", "shape": [len(low)], "low": low, "high": high}
