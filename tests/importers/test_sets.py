import json

import h5py
import numpy as np
import pytest

import rollcast
from support import settings

COUNT = np.arange(10.0)[:, None]
SIXTH = np.arange(10) == 5


def load(path, **data):
    chosen = {"env.id": None, "policy.kind": "none", "data": {"files": [str(path)], **data}}
    return rollcast.collect(settings(chosen))


def npz(folder, **arrays):
    whole = {"obs": COUNT, "next_obs": COUNT + 1, "acts": -COUNT, "rews": np.ones(10)} | arrays
    np.savez(folder / "a.npz", **{k: v for k, v in whole.items() if v is not None})
    return folder / "a.npz"


@pytest.mark.parametrize(
    ("arrays", "terminated"),
    [
        ({"terminals": SIXTH}, [5]),
        ({"truncations": SIXTH}, []),
        ({"dones": SIXTH}, [5]),
        ({"dones": SIXTH, "timeouts": SIXTH}, []),
        ({"episode_starts": np.roll(SIXTH, 1)}, []),
        ({"episode_starts": [0, 6]}, []),
        ({"indices": [6]}, []),
        ({"episode_ends": [6, 10]}, []),
        ({"episode_ends": [5, 9]}, []),
        ({"episode_lengths": [6, 4]}, []),
        ({"episode": [3] * 6 + [1] * 4}, []),
    ],
)
def test_every_layout_gives_episodes_of_six_and_four(tmp_path, arrays, terminated):
    rollouts = load(npz(tmp_path, **arrays))
    assert np.bincount(rollouts.episode).tolist() == [6, 4]
    assert np.flatnonzero(rollouts.terminated).tolist() == terminated
    assert rollouts.truncated[9]


def test_split_indices_with_final_observations_lose_no_transition(tmp_path):
    path = npz(tmp_path, obs=np.arange(12.0), next_obs=None, indices=[6], terminal=[True, False])
    rollouts = load(path)
    assert rollouts.next_observation[:, 0].tolist() == [1, 2, 3, 4, 5, 6, 8, 9, 10, 11]
    assert np.flatnonzero(rollouts.terminated).tolist() == [5]


def test_stacked_episodes_stay_apart(tmp_path):
    stacked = {"obs": COUNT.reshape(2, 5, 1), "acts": np.ones((2, 5, 1)), "rews": np.ones((2, 5))}
    rollouts = load(npz(tmp_path, next_obs=None, **stacked))
    assert rollouts.observation[:, 0].tolist() == [0, 1, 2, 3, 5, 6, 7, 8]


def test_done_at_a_fixed_length_is_a_time_limit_unless_told(tmp_path):
    path = npz(tmp_path, dones=np.arange(10) % 5 == 4)
    assert load(path).terminated.sum() == 0
    assert load(path, done_means="terminated").terminated.sum() == 2


def test_settings_override_whether_actions_are_discrete(tmp_path):
    assert load(npz(tmp_path, acts=COUNT % 2), discrete=["action_0"]).spec.is_discrete
    assert not load(npz(tmp_path, acts=np.arange(10)), actions=["action_0"]).spec.is_discrete


def test_pickles_are_never_loaded(tmp_path):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "unpickled").touch, ()

    pickled = np.array([Marker()] * 10)
    assert len(load(npz(tmp_path, infos=pickled))) == 10
    with pytest.raises(rollcast.RollcastError, match="'obs' holds pickled objects"):
        load(npz(tmp_path, obs=pickled))
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize("arrays", [{"indices": [12]}, {"episode_lengths": [6, 3]}])
def test_boundaries_that_do_not_fit_are_refused(tmp_path, arrays):
    with pytest.raises(rollcast.RollcastError, match="does not divide 10 steps"):
        load(npz(tmp_path, **arrays))


@pytest.mark.parametrize("inner", ["", "data", "data/main_data.hdf5"])
def test_minari_keeps_final_observations_nested_spaces_and_limits(tmp_path, inner):
    (tmp_path / "data").mkdir()
    with h5py.File(tmp_path / "data/main_data.hdf5", "w") as file:
        for number in range(11):
            episode = file.create_group(f"episode_{number}")
            episode["observations/tank/level"] = 10.0 * number + COUNT[:4]
            episode["observations/mode"] = [1, 2, 2, 1]
            episode["actions"], episode["rewards"] = np.zeros((3, 1)), np.ones(3)
            episode["terminations"] = [False, False, number == 0]
    tank = {"type": "Dict", "subspaces": {"level": {"type": "Box", "shape": [1]}}}
    parts = {"tank": tank, "mode": {"type": "Discrete", "start": 1, "n": 2}}
    spaces = {
        "observation_space": json.dumps({"type": "Dict", "subspaces": parts}),
        "action_space": json.dumps({"type": "Box", "shape": [1], "low": [-3], "high": [5]}),
    }
    (tmp_path / "data/metadata.json").write_text(json.dumps(spaces))
    rollouts = load(tmp_path / inner)
    assert rollouts.spec.states == ("obs_mode_is_1", "obs_mode_is_2", "obs_tank_level_0")
    assert rollouts.next_observation[:3].tolist() == [[0, 1, 1], [0, 1, 2], [1, 0, 3]]
    assert rollouts.observation[::3, 2].tolist() == list(range(0, 110, 10))
    assert (rollouts.terminated.sum(), rollouts.truncated.sum()) == (1, 10)
    assert (rollouts.spec.actions[0].low, rollouts.spec.actions[0].high) == (-3, 5)


@pytest.mark.parametrize(
    ("name", "figures"),
    [
        ("pendulum_expert/expert_pendulum.npz", [20_000, 100, 19_900, 0, 100, -149.87]),
        ("door_human/D4RL/door/human-v2", [6729, 25, 6729, 0, 25, 802.81]),
    ],
)
def test_the_public_sets_have_their_published_counts(public_data, name, figures):
    assert [round(value, 2) for value in load(public_data / name).summary().values()] == figures
