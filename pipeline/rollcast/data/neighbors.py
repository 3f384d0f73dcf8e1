"""The exact nearest neighbours of training rows."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree

from rollcast.data.rollouts import Rollouts
from rollcast.data.splits import Split
from rollcast.data.timeline import Timeline
from rollcast.maths.standardising import mean_and_deviation
from rollcast.settings.neighbors import NeighborsSettings
from rollcast.storage.arrays import read_arrays, write_arrays


@dataclass(frozen=True, eq=False)
class Neighbors:
    """Row `rows[i]` of the rollouts has the neighbours `nearest[i]` [k], nearest first."""

    rows: np.ndarray
    nearest: np.ndarray

    def save(self, folder: str | Path) -> None:
        """Write `<folder>/neighbors.zarr`."""
        write_arrays(Path(folder), "neighbors", {"rows": self.rows, "nearest": self.nearest}, {})


def open_neighbors(path: str | Path) -> Neighbors:
    """Open the index in a stage's folder."""
    return Neighbors(**read_arrays(Path(path), "neighbors")[0])


def index_rollouts(rollouts: Rollouts, history: int, settings: NeighborsSettings) -> Neighbors:
    timeline = Timeline(rollouts, rollouts.split == Split.TRAIN)
    positions = timeline.require_positions(history, least=settings.k + 1)
    pool = positions[np.argsort(timeline.rows[positions])][-settings.pool :]
    inputs = np.concatenate([timeline.windows(pool, history), timeline.actions(pool)], axis=1)
    mean, deviation = mean_and_deviation(inputs)
    rows = timeline.rows[pool]
    return Neighbors(rows, rows[nearest_others((inputs - mean) / deviation, settings.k)])


def nearest_others(points: np.ndarray, k: int) -> np.ndarray:
    """[N, D] -> [N, k] row numbers, never a row's own."""
    tree = cKDTree(points, leafsize=32, balanced_tree=False)
    # In the tree's own order, one query finds the leaves of the last still in the cache.
    found = np.empty((len(points), k + 1), dtype=np.int64)
    found[tree.indices] = tree.query(points[tree.indices], k + 1)[1]
    # Among duplicates a row may come anywhere, or not at all, so it is dropped by number.
    is_own = found == np.arange(len(points))[:, None]
    is_own[~is_own.any(axis=1), -1] = True
    return found[~is_own].reshape(-1, k)
