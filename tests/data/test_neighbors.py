import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import cdist

from plants import rollouts_of
from rollcast import RollcastError, open_neighbors
from rollcast.data.neighbors import index_rollouts, is_wide, nearest_others
from rollcast.settings.neighbors import NeighborsSettings


@given(arrays(float, st.tuples(st.integers(4, 40), st.just(2)), elements=st.integers(0, 3)))
def test_neighbours_match_brute_force_among_duplicates(points):
    found = nearest_others(points, 3)
    distances = cdist(points, points)
    np.fill_diagonal(distances, np.inf)
    np.testing.assert_allclose(np.take_along_axis(distances, found, 1), np.sort(distances)[:, :3])
    assert all(len(set(row)) == 3 for row in found)


def test_the_index_scales_columns_and_keeps_to_the_newest_training_rows(tmp_path):
    rng = np.random.default_rng(0)
    inputs, split = rng.normal(size=(300, 3)) * [1e4, 1, 1e-3], rng.integers(0, 3, 300)
    rollouts = rollouts_of(inputs[:, :2], inputs[:, 2:], inputs[:, :2], split=split)
    index_rollouts(rollouts, 1, NeighborsSettings(k=2, pool=60)).save(tmp_path)
    pool = np.flatnonzero(split == 0)[-60:]
    distances = cdist(inputs[pool], inputs[pool], "seuclidean")
    index = open_neighbors(tmp_path)
    np.testing.assert_array_equal(index.rows, pool)
    np.testing.assert_array_equal(index.nearest, pool[distances.argsort()[:, 1:3]])


def test_too_few_rows_state_the_minimum():
    with pytest.raises(RollcastError, match=r"at least 4 rows.*has 3"):
        index_rollouts(rollouts_of(*np.zeros((3, 3, 1))), 1, NeighborsSettings(k=3))


@pytest.mark.parametrize(("free", "by_blocks"), [(3, False), (50, True)])
def test_wide_rows_are_searched_by_blocks_and_both_ways_are_exact(free, by_blocks):
    rng = np.random.default_rng(0)
    points = (rng.normal(size=(300, free)) @ rng.normal(size=(free, 50))).repeat(2, axis=0)
    distances = cdist(points, points) + np.diag(np.full(600, np.inf))
    found = np.take_along_axis(distances, nearest_others(points, 3), axis=1)
    assert is_wide(points) == by_blocks
    np.testing.assert_allclose(found, np.sort(distances)[:, :3], atol=1e-9)
