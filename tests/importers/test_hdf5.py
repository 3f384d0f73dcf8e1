import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rollcast
from rollcast.data.splits import Split
from support import tiny

COUNT = np.arange(10.0)[:, None]
SIXTH = np.arange(10) == 5


def write(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            if array is not None:
                file[name] = array
    return path


def counting(path, **arrays):
    return write(
        path, **{"observations": COUNT, "actions": -COUNT, "rewards": np.ones(10)} | arrays
    )


def load(*paths, **changes):
    files = [str(path) for path in paths]
    return rollcast.collect(tiny({"env.id": None, "data.files": files} | changes))


@pytest.mark.parametrize("flag", ["terminals", "timeouts", "episode_terminals"])
def test_one_flag_on_the_sixth_row_gives_episodes_of_six_and_four(tmp_path, flag):
    rollouts = load(counting(tmp_path / "a.h5", next_observations=COUNT + 1, **{flag: SIXTH}))
    assert np.bincount(rollouts.episode).tolist() == [6, 4]
    assert np.flatnonzero(rollouts.terminated).tolist() == ([5] if flag == "terminals" else [])
    assert np.flatnonzero(rollouts.truncated).tolist() == ([9] if flag == "terminals" else [5, 9])


@settings(max_examples=30)
@given(st.lists(st.booleans(), min_size=8, max_size=8))
def test_no_transition_crosses_an_episodes_end(tmp_path_factory, flags):
    ends = np.array([False, *flags, True])
    rollouts = load(counting(tmp_path_factory.mktemp("ends") / "a.h5", timeouts=ends))
    assert rollouts.observation[:, 0].tolist() == np.flatnonzero(~ends).tolist()
    assert (rollouts.next_observation == rollouts.observation + 1).all()
    assert rollouts.summary()["mean_return"] == pytest.approx(10 / ends.sum())


def test_a_termination_without_its_next_observation_moves_a_row_and_says_so(tmp_path, caplog):
    rollouts = load(counting(tmp_path / "a.h5", terminals=SIXTH))
    assert rollouts.observation[rollouts.terminated].tolist() == [[4]]
    assert "1 terminations now stand one row earlier" in caplog.text


def test_d3rlpy_2_numbers_its_episodes(tmp_path):
    arrays = {"num_episodes": 2, "terminated_0": True, "terminated_1": False}
    for number, rows in enumerate((COUNT[:6], COUNT[6:])):
        arrays |= {f"{name}_{number}": rows for name in ("observations", "actions", "rewards")}
    summary = load(write(tmp_path / "a.h5", **arrays)).summary()
    assert summary == {"rows": 10, "episodes": 2, "transitions": 8} | {
        "terminated": 1,
        "truncated": 1,
        "mean_return": 22.5,
    }


def test_a_valve_with_three_values_stays_continuous(tmp_path):
    valve = np.resize([15.0, 35.0, 60.0], 10)
    (action,) = load(counting(tmp_path / "a.h5", actions=valve)).spec.actions
    assert (action.low, action.high, action.levels) == (15, 60, ())


def test_whole_number_actions_are_discrete_and_refused_by_svg(tmp_path):
    path = counting(tmp_path / "a.h5", actions=np.arange(10) % 2)
    assert load(path, **{"policy.kind": "none"}).spec.actions[0].levels == (0, 1)
    with pytest.raises(rollcast.RollcastError, match="needs continuous actions"):
        load(path)


def test_files_join_with_their_episodes_apart(tmp_path):
    counting(tmp_path / "a.h5", timeouts=SIXTH)
    counting(tmp_path / "b.h5", actions=COUNT)
    rollouts = load(tmp_path / "*.h5")
    assert np.bincount(rollouts.episode).tolist() == [5, 3, 9]
    assert (rollouts.spec.actions[0].low, rollouts.spec.actions[0].high) == (-9, 9)


def test_the_last_three_of_ten_rows_are_the_test_part(tmp_path):
    split = load(counting(tmp_path / "a.h5")).split
    assert split.tolist() == [Split.TRAIN] * 6 + [Split.SEAM] + [Split.TEST] * 2


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"actions": None}, "no array 'actions'"),
        ({"rewards": np.ones(9)}, "'rewards' has shape"),
        ({"rewards": np.where(SIXTH, np.nan, 0)}, "'rewards', row 5.*nan"),
        ({"observations": COUNT * 1e300}, "'observations', row 1.*inf"),
        ({"actions": np.array([b"up"] * 10)}, "needs a row of numbers"),
        ({"timeouts": np.ones(10)}, "holds no transition"),
    ],
)
def test_a_bad_array_is_named(tmp_path, arrays, message):
    with pytest.raises(rollcast.RollcastError, match=rf"a\.h5.*{message}"):
        load(counting(tmp_path / "a.h5", **arrays))


def test_a_cut_or_missing_file_or_another_task_is_refused(tmp_path):
    path = counting(tmp_path / "a.h5")
    with pytest.raises(rollcast.RollcastError, match=r"1 observation columns.*Pendulum-v1' has 3"):
        load(path, **{"env.id": "Pendulum-v1"})
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(rollcast.RollcastError, match="cannot be read as HDF5"):
        load(path)
    with pytest.raises(rollcast.RollcastError, match="there is no"):
        load(tmp_path / "b.h5")


def test_the_public_pendulum_file_has_its_published_counts(public_data):
    path = public_data / "pendulum_random/pendulum_random_v1.1.0.h5"
    rollouts = load(path, **{"env.id": "Pendulum-v1"})
    counts = {"rows": 99_500, "episodes": 500, "transitions": 99_000, "terminated": 0}
    mean_return = pytest.approx(-1223.62, abs=0.005)
    assert rollouts.summary() == counts | {"truncated": 500, "mean_return": mean_return}
    assert np.unique(rollouts.episode[rollouts.split == Split.TEST]).size == pytest.approx(
        150, abs=2
    )
    assert rollouts.spec == load(path).spec and rollouts.simulator.actions[0].high == 2
