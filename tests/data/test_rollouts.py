import shutil
from dataclasses import replace

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from plants import linear_rollouts, rollouts_of
from rollcast import RollcastError, open_rollouts
from rollcast.data.buffer import RolloutBuffer
from rollcast.data.splits import Split, holdout_split
from rollcast.data.timeline import Timeline

FINITE = st.floats(width=32, allow_nan=False, allow_infinity=False)


def counting(episode, step, **arrays):
    """Observation 10 e + t, and its negative as the action."""
    value = (10.0 * np.array(episode) + step)[:, None]
    return rollouts_of(value, -value, value + 1, episode=episode, step=step, **arrays)


@settings(max_examples=15)
@given(
    arrays(np.float32, st.tuples(st.integers(1, 9), st.integers(1, 3)), elements=FINITE),
    st.booleans(),
)
def test_a_store_gives_back_what_went_in(tmp_path_factory, values, has_actions):
    folder = tmp_path_factory.mktemp("store")
    saved = rollouts_of(values, values[:, : int(has_actions)], values[::-1], reward=values[:, 0])
    saved.save(folder)
    opened, plain = open_rollouts(folder), zarr.open_group(folder / "rollouts.zarr", mode="r")
    assert opened.spec == saved.spec
    for name, array in saved.arrays.items():
        np.testing.assert_array_equal(opened.arrays[name], array, strict=True)
        np.testing.assert_array_equal(plain[name][...], array)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda store: (store / "reward/c/0").unlink(), "array 'reward' has a lost"),
        (lambda store: (store / "reward/c/0").write_bytes(b"junk"), "array 'reward' cannot"),
        (lambda store: shutil.rmtree(store / "action"), "array 'action' cannot"),
        (lambda store: (store / "zarr.json").write_text("{"), "its description"),
        (lambda store: (store / "zarr.json").unlink(), "its description"),
    ],
)
def test_a_damaged_store_is_named(tmp_path, damage, message):
    linear_rollouts().save(tmp_path)
    damage(tmp_path / "rollouts.zarr")
    with pytest.raises(RollcastError, match=rf"rollouts\.zarr is damaged.*{message}"):
        open_rollouts(tmp_path)


def test_a_nan_in_a_store_is_named(tmp_path):
    rollouts = linear_rollouts()
    rollouts.observation[7, 1] = np.nan
    rollouts.save(tmp_path)
    with pytest.raises(RollcastError, match="'observation', row 7, column 1"):
        open_rollouts(tmp_path)


def test_a_frame_keeps_the_datas_names():
    rollouts = counting([0, 0], [0, 1], split=[0, 2])
    frame = replace(rollouts, spec=replace(rollouts.spec, states=("step",))).to_polars()
    assert frame.select("next_step", "step_", "split").rows() == [(1, 0, "train"), (2, 1, "test")]


def test_unfinished_episodes_close_as_truncated():
    closed = counting([0, 1, 0, 1], [0, 0, 1, 1], terminated=[0, 0, 1, 0]).closed()
    assert closed.truncated.tolist() == [False, False, False, True]


@given(st.floats(0.05, 0.5), st.integers(1, 50))
def test_the_holdout_is_whole_blocks_in_the_right_share(share, block):
    blocks = holdout_split(np.arange(200 * block), share, block).reshape(200, block)
    assert (blocks == blocks[:, :1]).all()
    assert abs((blocks == Split.HOLDOUT).mean() - share) < 0.02


def test_windows_follow_interleaved_episodes_and_stop_at_a_split():
    rollouts = counting([0, 1] * 4, [0, 0, 1, 1, 2, 2, 3, 3], split=[0, 0, 0, 1, 0, 0, 0, 0])
    timeline = Timeline(rollouts, rollouts.split == Split.TRAIN)
    windows = timeline.windows(timeline.positions(history=2), history=2)
    assert windows.tolist() == [[0, 0, 1], [1, -1, 2], [2, -2, 3], [12, -12, 13]]
    with pytest.raises(RollcastError, match="history is 5, but no episode has more than 4"):
        timeline.require_positions(5)


def test_a_buffer_drops_the_oldest_finished_episodes_only():
    buffer = RolloutBuffer(counting([0, 0, 1, 1, 2, 2], [0, 1] * 3), limit=5)
    buffer.append(counting([3, 3], [0, 1]), unfinished=[0, 3])
    assert buffer.rollouts.episode.tolist() == [0, 0, 3, 3]
    assert buffer.rollouts.env_steps == buffer.env_steps == 8


def test_a_full_buffer_stops_growing():
    buffer, sizes = RolloutBuffer(counting([0] * 50, np.arange(50)), limit=1000), []
    for episode in range(1, 200):
        buffer.append(counting([episode] * 50, np.arange(50)), unfinished=[])
        sizes.append(sum(array.nbytes for array in buffer.arrays.values()))
    assert len(set(sizes[25:])) == 1
    assert set(buffer.rollouts.episode) == set(range(180, 200))
