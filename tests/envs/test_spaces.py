"""Every Gymnasium space, on its way to columns and back."""

import h5py
import numpy as np
import pytest

import rollcast
from rollcast.envs.copies import LocalCopy
from support import PPO, learn, tiny
from toy_envs import Console


def console(space):
    return {"env.id": "toy_envs:Console", "env.kwargs.space": space}


@pytest.mark.parametrize(
    ("space", "columns"),
    [
        ("levels", {"action_0": (5, 6), "action_1": (0, 1, 2)}),
        ("switches", dict.fromkeys(("action_0", "action_1", "action_2"), (0, 1))),
        ("counts", dict.fromkeys(("action_0", "action_1"), (-2, -1, 0, 1, 2))),
        (
            "mixed",
            {"action_pumps_0": (0, 1), "action_pumps_1": (0, 1)}
            | {"action_valves_0": (-1, 0, 1), "action_valves_1": ()},
        ),
    ],
)
def test_a_saved_policy_acts_in_the_environments_own_space(space, columns, tmp_path):
    learn(tiny(PPO | console(space)), tmp_path).save(tmp_path)
    policy = rollcast.load_policy(tmp_path)
    assert {action.name: action.levels for action in policy.spec.actions} == columns
    actions = [policy.act(np.zeros(1))[0], *policy.act(np.zeros((2, 1)))[0]]
    assert all(map(Console(space).action_space.contains, actions))


def test_columns_reach_their_own_leaves_and_stay_within_float64_limits():
    copy = LocalCopy(tiny(console("mixed")).env)
    row = np.float32([1, 0, -1, 0.7])
    action = copy.spec.native_action(row)
    assert action["pumps"].tolist() == [1, 0] and action["valves"] == (-1, row[3])
    copy.env.reset()
    copy.send(np.float32([1, 0, -1, 0.70000005]))
    assert copy.receive().reward == 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (console("endless"), "action_0 is a whole number from 0 to .* at most 100,000 values"),
        (console("text"), "action_note is a Text space"),
        (console("levels") | {"model.kind": "rssm", "policy.kind": "dreamer"}, "single discrete"),
    ],
)
def test_an_impossible_action_space_is_refused(changes, message):
    with pytest.raises(rollcast.RollcastError, match=message):
        rollcast.collect(tiny(changes))


def test_a_boolean_grid_is_the_same_image_from_an_environment_and_from_a_file(tmp_path):
    kwargs = {"env.id": "toy_envs:Grid", "collect.steps": 20, "data.test_share": 0}
    seen = rollcast.collect(tiny(PPO | kwargs))
    assert seen.image.shape == (20, 8, 10, 3) and set(seen.image.flat) == {0, 255}
    with h5py.File(path := tmp_path / "grids.h5", "w") as file:
        file.update(observations=seen.image > 0, next_observations=seen.next_image > 0)
        file.update(actions=seen.action.astype(int), rewards=seen.reward, terminals=seen.truncated)
    read = rollcast.collect(tiny(PPO | kwargs | {"data.files": [str(path)]}))
    assert np.array_equal(np.sort(read.image[:], axis=0), np.sort(seen.image, axis=0))
