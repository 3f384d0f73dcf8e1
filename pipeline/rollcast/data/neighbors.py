"""The exact nearest neighbours of training rows."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rollcast.data.rollouts import Rollouts
from rollcast.data.splits import Split
from rollcast.data.timeline import Timeline
from rollcast.maths.moments import mean_and_deviation
from rollcast.settings.neighbors import NeighborsSettings
from rollcast.storage.arrays import read_arrays, write_arrays

Found = Iterator[tuple[np.ndarray, np.ndarray]]  # some rows, and the rows nearest to each
MIN_DIRECTIONS = 8
MAX_TREE_COLUMNS = 100  # beyond them a tree is slower however few directions the rows fill
ROWS_AT_ONCE = 16_384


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
    rows, points = _pool(rollouts, history, settings)
    mean, deviation = mean_and_deviation(points)
    points = points - mean
    points /= deviation
    nearest = nearest_others(points, settings.k)
    for some in np.array_split(nearest, 1 + len(nearest) // ROWS_AT_ONCE):
        some[:] = rows[some]
    return Neighbors(rows, nearest)


def nearest_others(points: np.ndarray, k: int) -> np.ndarray:
    """[N, D] -> [N, k] row numbers, never a row's own."""
    nearest = np.empty((len(points), k), dtype=np.int64)
    for rows, found in (search_blocks if is_wide(points) else search_tree)(points, k + 1):
        # Among duplicates a row may come anywhere, or not at all, so it is dropped by number.
        is_own = found == rows[:, None]
        is_own[~is_own.any(axis=1), -1] = True
        nearest[rows] = found[~is_own].reshape(-1, k)
    return nearest


def is_wide(points: np.ndarray) -> bool:
    """Whether they spread in more directions than a tree has levels, so that it prunes little."""
    if not MIN_DIRECTIONS < points.shape[1] <= MAX_TREE_COLUMNS:
        return points.shape[1] > MAX_TREE_COLUMNS
    spreads = np.linalg.eigvalsh(np.cov(points[:: 1 + len(points) // 2000].T))[::-1]
    directions = np.searchsorted(spreads.cumsum(), 0.95 * spreads.sum()) + 1
    return bool(directions > max(np.log2(len(points)) - 2, MIN_DIRECTIONS))


def search_tree(points: np.ndarray, count: int) -> Found:
    from scipy.spatial import cKDTree

    order = np.arange(len(points), dtype=np.int32)
    if points.shape[1] > MIN_DIRECTIONS:
        # A query then reads many leaves, so each leaf's rows should lie side by side.
        order = cKDTree(points, leafsize=32, balanced_tree=False).indices
        points = points[order]
    tree = cKDTree(points, leafsize=32, balanced_tree=False)
    # In the tree's own order, one query finds the leaves of the last still in the cache.
    for rows in np.array_split(tree.indices, 1 + len(points) // ROWS_AT_ONCE):
        yield order[rows], order[tree.query(points[rows], count)[1]]


def search_blocks(points: np.ndarray, count: int) -> Found:
    """Every distance, by blocked matrix products."""
    from sklearn.neighbors import NearestNeighbors
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):  # ties would fall differently with other threads
        index = NearestNeighbors(n_neighbors=count, algorithm="brute").fit(points)
        yield np.arange(len(points)), index.kneighbors(points, return_distance=False)


def _pool(
    rollouts: Rollouts, history: int, settings: NeighborsSettings
) -> tuple[np.ndarray, np.ndarray]:
    """The newest training rows that have a window, and their inputs."""
    timeline = Timeline(rollouts, rollouts.split == Split.TRAIN)
    positions = timeline.require_positions(history, minimum=settings.k + 1)
    pool = positions[np.argsort(timeline.rows[positions])[-settings.pool :]]
    inputs = np.concatenate([timeline.windows(pool, history), timeline.actions(pool)], axis=1)
    return timeline.rows[pool].astype(np.int64), inputs
