"""The delta, history and latent models, on plants whose truth is known."""

import numpy as np
import pytest
import torch

import rollcast
from plants import linear_log, linear_rollouts, rollouts_of
from rollcast.data.spec import Action, Spec
from rollcast.data.splits import holdout_split
from rollcast.models.base import Draw
from rollcast.nets.device import generator
from support import settings


def fitted(kind, rollouts, **changes):
    dotted = {key.replace("__", "."): value for key, value in changes.items()}
    chosen = {"model.kind": kind, "policy.kind": "none", "collect.holdout_block": 40}
    return rollcast.fit_model(settings(chosen | {"model.patience": 30} | dotted), rollouts).model()


def step(model, window, action, sample=False):
    window, action = torch.as_tensor(window).float(), torch.as_tensor(action).float()
    return model.step(model.start(window), action, action[:, :0], Draw(generator(1), sample))[1]


def delayed_plant(seed, episodes=40, length=60):
    """s' = s + the action of three steps ago."""
    action = np.random.default_rng(seed).uniform(-1, 1, (episodes, length + 3))
    states = np.hstack([np.zeros((episodes, 1)), action[:, :length].cumsum(axis=1)])
    episode = np.arange(episodes).repeat(length)
    columns = (part.reshape(-1, 1) for part in (states[:, :-1], action[:, 3:], states[:, 1:]))
    return rollouts_of(*columns, episode=episode, split=holdout_split(episode, 0.1, 1))


def test_only_the_history_model_sees_through_a_delay():
    test = delayed_plant(seed=1, episodes=1, length=40)
    rows = np.hstack([test.observation, test.action])
    errors = {}
    for kind, history in (("delta", 1), ("history", 5)):
        model = fitted(kind, delayed_plant(seed=0), history=history)
        guesses = [model.forecast(rows[: now + 1], [0.0]).mean[0] for now in range(5, 40)]
        errors[kind] = np.sqrt(np.mean(np.square(guesses - test.next_observation[5:])))
    assert errors["delta"] > 0.45  # a uniform action's deviation is 0.58
    assert errors["history"] < errors["delta"] / 10


def test_the_latent_model_finds_two_outcomes_where_the_delta_model_gives_their_mean():
    rng = np.random.default_rng(0)
    state, action = rng.uniform(-1, 1, (2, 4000, 1))
    after = state + 0.5 * action + np.where(rng.random((4000, 1)) < 0.3, 1, -1)
    rollouts = rollouts_of(state, action, after, split=holdout_split(np.arange(4000), 0.1, 10))
    latent, delta = (fitted(k, rollouts, model__batch=128) for k in ("latent", "delta"))
    for now in (-0.5, 0.5):
        given = np.full((2000, 1), now), np.zeros((2000, 1))
        jumps = step(latent, *given, sample=True).observation - now
        up, down = (((jumps - mode).abs() < 0.25).float().mean().item() for mode in (1, -1))
        assert up == pytest.approx(0.3, abs=0.08) and down == pytest.approx(0.7, abs=0.08)
        for model in (latent, delta):
            assert step(model, *given).observation[0] - now == pytest.approx(-0.4, abs=0.17)


def test_the_delta_model_embeds_levels_and_keeps_its_rewards_scale(tmp_path):
    rng = np.random.default_rng(0)
    state, level = rng.normal(1000, 5, (900, 1)), rng.integers(3, size=(900, 1))
    spec = Spec(states=("s",), actions=(Action("gear", 10, 30, (10, 20, 30)),))
    after, reward = state + np.array([2, -3, 1])[level], 500 + 100.0 * (level[:, 0] == 1)
    rollouts = rollouts_of(state, 10 + 10 * level, after, spec, reward=reward)
    fitted("delta", rollouts, model__updates=400).save(tmp_path)
    model = rollcast.load_model(tmp_path)
    assert model.embedding.weight.shape == (15, 3)
    predicted = step(model, np.full((3, 1), 1000), np.eye(3))
    np.testing.assert_allclose(predicted.observation[:, 0], [1002, 997, 1001], atol=0.3)
    np.testing.assert_allclose(predicted.reward, [500, 600, 500], atol=8)
    alone = step(model, [[1000]], np.eye(3)[:1]).observation
    torch.testing.assert_close(alone, predicted.observation[:1])


def test_attention_weighs_the_lstms_outputs():
    model = fitted("history", linear_log(), history=3, model__updates=1)
    rows = torch.randn(2, 3, 3, generator=generator(0))
    memories = np.tanh(model.lstm(rows[0])[0].numpy())
    shares = np.exp(memories @ model.attention.weight.numpy()[0])
    expected = model.heads(torch.tensor(np.tanh(shares @ memories / shares.sum())))
    torch.testing.assert_close(torch.cat(model(rows, rng=None), dim=1)[0], expected)


@pytest.mark.parametrize(("rows", "batch"), [(3, 256), (65, 64), (65, 1)])
def test_small_sets_and_single_rows_still_train(rows, batch):
    data = linear_rollouts(rows)
    once, often = (fitted("delta", data, model__updates=n, model__batch=batch) for n in (1, 100))
    errors = [
        (step(model, data.observation, data.action).observation.numpy() - data.next_observation)
        for model in (once, often)
    ]
    assert np.square(errors[1]).mean() < 0.7 * np.square(errors[0]).mean()


def test_a_reward_of_no_weight_is_not_learned():
    changes = {"model__updates": 1, "model__delta__reward_weight": 0}
    assert step(fitted("delta", linear_rollouts(), **changes), [[0, 0]], [[0]]).reward is None


def test_a_deterministic_models_band_holds_the_plants_noise():
    model = fitted("delta", linear_rollouts(3000, noise=0.1), model__updates=500)
    assert model.forecast([[0.0, 0.0]], [0.0]).std[0] == pytest.approx([0.1, 0.1], rel=0.35)


def test_a_window_longer_than_every_episode_is_refused():
    with pytest.raises(rollcast.RollcastError, match=r"history is 30.*more than 20.*Lower history"):
        fitted("history", delayed_plant(0, length=20), history=30)


@pytest.mark.parametrize("kind", ["delta", "history", "latent"])
def test_a_set_point_that_never_moved_does_not_drift(kind):
    rows = np.hstack([linear_rollouts().observation, np.full((600, 1), 5.0)])
    model = fitted(kind, rollouts_of(rows[:-1], rows[1:, :1], rows[1:]), model__updates=20)
    assert model.forecast([[0, 0, 5]], np.ones(50)).mean[-1, 2] == 5
