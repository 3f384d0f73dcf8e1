import numpy as np
import polars as pl
import pytest
import torch

from plants import spec_for
from rollcast import RollcastError, load_policy
from rollcast.actors.gaussian import GaussianActor
from rollcast.data.spec import Action, Spec
from rollcast.nets.device import generator


def actor_for(spec, history=1):
    actor = GaussianActor(spec, history=history, hidden=[8])
    actor.mlp.init_uniform(generator(0))
    return actor


def test_a_normalised_zero_is_the_middle_of_each_range():
    spec = Spec(states=("x",), actions=(Action("a", 0, 10), Action("b", -3, -1)))
    actor = GaussianActor(spec, history=1, hidden=[4])
    assert actor.act([0.0])[0].tolist() == [5, -2]
    assert actor.squash(torch.tensor([50.0, -50.0]), None).tolist() == [10, -3]


def test_a_saved_policy_carries_its_scaler(tmp_path):
    actor, readings = actor_for(spec_for()), 1000 + np.random.default_rng(0).normal(size=(9, 2))
    actor.inputs.fit_inputs(torch.tensor(readings))
    actor.save(tmp_path)
    actions = load_policy(tmp_path).act(readings)[0]
    np.testing.assert_array_equal(actions, actor.act(readings)[0])
    assert actions.shape == (9, 1) and actions.std() > 0 and np.abs(actions).max() < 0.9


def test_rows_may_be_arrays_mappings_or_frames():
    actor, named = actor_for(spec_for()), {"obs_1": 2.0, "obs_0": 1.0}
    expected = actor.act(np.array([1.0, 2.0]))[0]
    assert expected.shape == (1,)
    for row in (named, pl.DataFrame(named), [1, 2]):
        np.testing.assert_array_equal(actor.act(row)[0], expected, strict=True)


def test_the_carry_rebuilds_the_window_and_rows_restart_alone():
    actor = actor_for(spec_for(states=1), history=3)
    taken, carry = [], None
    for reading in (1.0, 2.0, 3.0):
        action, carry = actor.act([[reading], [reading]], carry)
        taken.append(action[0, 0])
    carry[1] = 0
    action, _ = actor.act([[4.0], [4.0]], carry)
    window = torch.tensor([2.0, taken[1], 3.0, taken[2], 4.0])
    assert action[0, 0] == pytest.approx(actor.squash(actor.distribution(window)[0], window).item())
    assert action[1, 0] == pytest.approx(actor.act([4.0])[0][0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(([1.0],), "rows of 2"), (([1.0, np.nan],), "not finite"), (([1, 2], [1]), "carry has shape")],
)
def test_a_bad_observation_is_explained(arguments, message):
    with pytest.raises(RollcastError, match=message):
        actor_for(spec_for()).act(*arguments)


def test_a_folder_without_a_policy_says_what_to_do(tmp_path):
    with pytest.raises(RollcastError, match=r"holds no policy\.json.*rollcast run"):
        load_policy(tmp_path)
