"""Offline-RL sets that hold one long array per quantity, as D4RL and d3rlpy write them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rollcast.errors import RollcastError
from rollcast.importers.episodes import Recording, as_rows, unnamed_spec

NAMES = {
    "observation": ("observations",),
    "action": ("actions",),
    "reward": ("rewards",),
    "next_observation": ("next_observations",),
    "terminated": ("terminals",),
    "ends": ("timeouts", "episode_terminals"),
}
REQUIRED = ("observation", "action", "reward")


def read_flat_arrays(arrays: Mapping[str, Any], path: Path) -> Recording:
    keys = {role: name for role, names in NAMES.items() for name in names if name in arrays}
    for role in REQUIRED:
        if role not in keys:
            raise RollcastError(
                f"{path} has no array {NAMES[role][0]!r}; it holds {', '.join(list(arrays)[:20])}. "
                "Save it as D4RL or d3rlpy do."
            )
    raw = {role: np.asarray(arrays[key]) for role, key in keys.items()}
    rows = {role: as_rows(raw[role], f"{path}, array {key!r}") for role, key in keys.items()}
    count, width = rows["observation"].shape
    for role, values in rows.items():
        columns = {"action": values.shape[1], "observation": width, "next_observation": width}
        if values.shape != (count, columns.get(role, 1)):
            raise RollcastError(
                f"{path}: array {keys[role]!r} has shape {raw[role].shape}, which does not go with "
                f"{count} observations of {width} numbers. Save one row per step in every array."
            )
    is_discrete = raw["action"].dtype.kind != "f" or bool(np.all(arrays.get("discrete_action", 0)))
    unflagged = np.zeros((count, 1))
    return Recording(
        spec=unnamed_spec(rows["observation"], rows["action"], is_discrete),
        observation=rows["observation"],
        action=rows["action"],
        reward=rows["reward"][:, 0],
        terminated=rows.get("terminated", unflagged)[:, 0] != 0,
        ends=rows.get("ends", unflagged)[:, 0] != 0,
        next_observation=rows.get("next_observation"),
    )
