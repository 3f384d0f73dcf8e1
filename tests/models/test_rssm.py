from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import rollcast
from plants import linear_log, rollouts_of, spec_for
from rollcast.data.sequences import Sequences
from rollcast.data.timeline import Timeline
from rollcast.maths.symlog import symexp
from rollcast.models.rssm.recall import RIDGE, histories, recall_loss
from rollcast.models.rssm.trainer import model_loss
from support import DREAMER, tiny

CPU = torch.device("cpu")
NO_ENV = DREAMER | {"env.id": None, "data.files": ["unused"]}


def tape_of(rollouts):
    return Sequences(Timeline(rollouts, rollouts.learnable), CPU)


def test_a_row_comes_with_the_step_that_led_to_it():
    arrays = {"episode": [0, 1, 0], "step": [0, 0, 1], "terminated": [0, 0, 1], "reward": [1, 2, 3]}
    rollouts = rollouts_of([[10], [20], [11]], [[0.1], [0.2], [0.3]], [[11], [21], [12]], **arrays)
    tape = tape_of(rollouts)
    batch = tape.batch(tape.places(np.array([0]), 6))
    assert batch.row.flatten().tolist() == [10, 11, 12, 20, 21, 10]
    assert batch.is_first.flatten().tolist() == [1, 0, 0, 1, 0, 1]
    assert batch.goes_on.flatten().tolist() == [1, 1, 0, 1, 1, 1]
    assert batch.reward[~batch.is_first].tolist() == [1, 3, 2]
    assert batch.action[~batch.is_first].flatten().tolist() == pytest.approx([0.1, 0.3, 0.2])


@pytest.fixture
def untrained():
    log, settings = linear_log(count=100), tiny(NO_ENV | {"model.updates": 1})
    tape = tape_of(log)
    batch = tape.batch(tape.places(np.arange(4) * 9, 5))
    return rollcast.fit_model(settings, log).trainer.net, batch, settings.model.rssm


def test_the_loss_is_the_sum_of_its_parts_with_free_bits(untrained):
    net, batch, settings = untrained
    loss, parts = model_loss(net, batch, replace(settings, free_bits=50.0), None)
    heads = 100 / net.core.sizes.states * parts["vector_loss"] + 30 * parts["recall_loss"]
    heads = heads + parts["reward_loss"] + parts["continue_loss"]
    assert parts["kl"] < 50 and loss.item() == pytest.approx(heads + 0.5 * 50 + 0.1 * 50)
    assert not any(g.any() for g in torch.autograd.grad(loss, list(net.core.prior.parameters())))


@pytest.mark.parametrize(
    ("weight", "moved"), [("dynamics", "prior"), ("representation", "evidence")]
)
def test_each_kl_moves_its_own_side(untrained, weight, moved):
    net, batch, settings = untrained
    weights = {"dynamics_weight": 0.0, "representation_weight": 0.0, f"{weight}_weight": 1.0}
    weights["recall_weight"] = 0.0
    heads = ("observation", "reward", "continue")
    settings = replace(settings, free_bits=0.0, detached_heads=heads, **weights)
    # Every row a fresh start, so that no prior depends on an earlier posterior.
    loss, _ = model_loss(net, batch._replace(is_first=batch.is_first | True), settings, None)
    for name in ("prior", "evidence"):
        last = list(getattr(net.core, name).parameters())[-1]
        assert torch.autograd.grad(loss, last, retain_graph=True)[0].any() == (name == moved)


@pytest.mark.parametrize("reward", [1000, 0.001])
def test_large_and_small_rewards_are_both_predicted(reward):
    log = linear_log(count=200)
    log.reward[:] = reward * np.sign(log.action[:, 0])
    changes = {"model.updates": 500, "model.epoch_updates": 100, "model.rssm.length": 3}
    changes |= {"model.rssm.sequences": 32, "model.learning_rate": 0.03}
    model = rollcast.fit_model(tiny(NO_ENV | changes), log).model()
    for action in (-0.8, 0.8):
        carry, pushed = model.start(torch.tensor(log.observation[:20])), torch.full((20, 1), action)
        state = model.core.imagine(carry, pushed, pushed[:, :0], None)
        assert model.reward(state).median() == pytest.approx(np.sign(action) * reward, rel=0.3)


@pytest.mark.parametrize("latent", ["categorical", "gaussian"])
def test_it_forecasts_a_log_near_a_thousand_with_outside_inputs(latent, tmp_path):
    rng, states = np.random.default_rng(0), [0.0]
    actions, weather = rng.uniform(-1, 1, (2, 601))
    for action, given in zip(actions, weather[:-1], strict=False):
        states.append(0.5 * states[-1] + action + given)
    rows = np.stack([1000 + np.array(states), weather], axis=1)
    spec = spec_for(states=1, outside=("weather",), has_reward=False)
    split = 2 * (np.arange(600) >= 450)
    log = rollouts_of(rows[:-1], actions[:-1, None], rows[1:], spec, split=split)
    changes = {"history": 3, "model.updates": 400, "model.epoch_updates": 100}
    changes |= {"model.rssm.free_bits": 0, "model.rssm.observation_weight": 10}
    settings = tiny(NO_ENV | changes | {"model.rssm.latent": latent, "model.rssm.sequences": 16})
    rollcast.fit_model(settings, log).save(tmp_path)
    model = rollcast.load_model(tmp_path)
    errors = rollcast.evaluate(settings, log, model).metrics["forecast"]["obs_0"]
    assert errors["model"]["5"] < 0.35 * errors["persistence"]["5"]
    past = {"obs_0": [1000] * 3, "action_0": [0, 0, 1], "weather": [0, 0, 0]}
    forecast = model.forecast(past, {"action_0": [0], "weather": [0]})
    assert_close(forecast.mean, np.float32([[1001]]), atol=0.5, rtol=0)


def test_histories_hold_the_last_row_and_a_fading_sum_since_the_start():
    rows, is_first = torch.tensor([[4.0], [8.0], [9.0], [-2.0]]), torch.tensor([0, 0, 1, 0]) > 0
    last, total = histories(rows[:, None], is_first[:, None])[:, 0].T
    assert last.tolist() == [4, 8, 0, -2]
    assert_close(symexp(total), torch.tensor([4, 8 + 0.05**0.25 * 4, 0, -2]))


def test_the_recall_loss_is_the_residual_of_a_ridge_regression():
    memory, wanted = torch.randn(2, 10, 4, 3, generator=torch.Generator().manual_seed(0))
    rows, truth = (part.flatten(0, 1).numpy() for part in (memory, wanted))
    rows, truth = rows - rows.mean(axis=0), truth - truth.mean(axis=0)
    padded = np.vstack([rows, np.sqrt(RIDGE * 40) * np.eye(3)]), np.vstack([truth, 0 * np.eye(3)])
    expected = np.mean((rows @ np.linalg.lstsq(*padded)[0] - truth) ** 2)
    assert recall_loss(memory, wanted).item() == pytest.approx(expected, rel=1e-4)


def test_it_learns_that_an_action_pays_if_it_matches_a_cue_from_ten_steps_before():
    """Under random actions that is an exclusive-or, of which neither half shows by itself."""
    changes = {"env.id": "rollcast.envs.cue:Cue", "collect.steps": 1100, "model.updates": 300}
    changes |= {"model.epoch_updates": 300, "model.optimizer": "muon", "model.rssm.length": 16}
    sizes = {"model.rssm.sequences": 16, "model.rssm.memory": 32, "model.rssm.width": 32}
    settings = tiny(DREAMER | changes | sizes)
    episodes = rollcast.collect(settings)
    matches = episodes.action[10::11, 0] == (episodes.observation[::11, 0] > 0)
    assert (episodes.reward[10::11] == matches).all()
    model, tape = rollcast.fit_model(settings, episodes).model(), tape_of(episodes)
    batch = tape.batch(tape.places(12 * np.arange(100), 12))
    state = model.core.observe(batch.row, batch.action, batch.is_first, None)[0][-1]
    assert ((model.reward(state) > 0.5).numpy() == matches).all()


@pytest.mark.parametrize("is_long", [False, True])
def test_only_a_long_memory_drifts_from_the_states_that_training_saw(is_long):
    changes = {"model.updates": 100, "model.rssm.length": 16, "model.rssm.long_memory": is_long}
    changes["model.rssm.recall_weight"] = 0  # which asks for rows from before the last 16
    settings = tiny(DREAMER | changes | {"env.time_limit": 200, "collect.steps": 1000})
    episodes = rollcast.collect(settings)
    core, tape = rollcast.fit_model(settings, episodes).model().core, tape_of(episodes)
    batch = tape.batch(tape.places(201 * np.arange(5), 200))

    def last_memory(rows):
        given = (part[-rows:] for part in (batch.row, batch.action, batch.is_first))
        return core.observe(*given, None)[0][-1, :, : core.sizes.memory]

    drift = (last_memory(200) - last_memory(16)).norm() / last_memory(200).norm()
    assert (drift > 0.15) == is_long


def test_an_action_that_never_moved_keeps_its_own_units():
    log = linear_log(count=50, spec=spec_for().with_limits([5.0], [5.0]))
    core = rollcast.fit_model(tiny(NO_ENV | {"model.updates": 1}), log).model().core
    assert core.actions(torch.tensor([5.5])) == 0.5


def test_the_encoder_tells_sizes_apart(untrained):
    states = torch.tensor([[0.5, 0.5], [1.0, 1.0]])
    small, large = untrained[0].core.embed(states, states[:, :0])
    assert (small - large).norm() > 0.05 * large.norm()


def test_observing_row_by_row_gives_the_state_of_the_whole_window():
    log = linear_log(count=100)
    model = rollcast.fit_model(tiny(DREAMER | {"history": 3}), log).model()
    rows, actions = torch.tensor(log.observation[:3, None]), torch.tensor(log.action[:2, None])
    whole = model.start(torch.cat([rows[0], actions[0], rows[1], actions[1], rows[2]], dim=1))
    model.history = 1
    carry = model.start(rows[0])
    for action, row in zip(actions, rows[1:], strict=True):
        carry = model.observe(carry, action, row)
    torch.testing.assert_close(carry, whole)
