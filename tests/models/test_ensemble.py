from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
from scipy.signal import lfilter

import rollcast
from plants import A, B, linear_rollouts, rollouts_of, spec_for
from rollcast.data.splits import holdout_split
from rollcast.models.base import Draw
from rollcast.models.ensemble.model import EnsembleModel
from rollcast.nets.device import generator
from support import tiny

THOROUGH = {"model.kind": "ensemble", "model.updates": 600, "model.epoch_updates": 100}


def fit(rollouts, changes=None):
    settings = tiny(changes)
    return rollcast.fit_model(settings, rollouts, rollcast.find_neighbors(settings, rollouts))


@pytest.fixture(scope="module")
def noisy_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    fit(linear_rollouts(3000, noise=0.1), THOROUGH).save(folder)
    return rollcast.load_model(folder)


def constant_members(changes):
    """Member m adds changes[m] to the first state."""
    model = EnsembleModel(spec_for(), 1, members=len(changes), hidden=[2]).requires_grad_(False)
    model.rollout.mlp.bias1[:, 0, 1] = torch.tensor(changes)
    return model


def step(model, shape, **draw):
    state, action = torch.zeros(*shape, 2), torch.zeros(*shape, 1)
    return model.step(state, action, torch.zeros(0), Draw(generator(0), **draw))[1]


def test_a_linear_system_gives_back_its_mean_and_its_noise(noisy_model):
    forecast = noisy_model.forecast([[0.5, -1.0]], [[0.4]])
    np.testing.assert_allclose(forecast.mean[0], A @ [0.5, -1.0] + 0.4 * B[:, 0], atol=0.03)
    np.testing.assert_allclose(forecast.std[0], 0.1, rtol=0.2)


def test_arrays_mappings_and_frames_forecast_alike(noisy_model):
    expected = noisy_model.forecast(np.array([0.5, -1.0]), np.array([0.4, -0.2])).mean
    past = {"obs_1": [9.0, -1.0], "obs_0": [9.0, 0.5]}
    plan = {"action_0": [0.4, -0.2]}
    np.testing.assert_array_equal(noisy_model.forecast(past, plan).mean, expected)
    # Rows of a log: the last past row has its action, so each forecast lines up with a future row.
    log = pl.DataFrame(past | {"action_0": [9.0, 0.4]})
    future = pl.DataFrame({"action_0": [-0.2, 9.0]})
    np.testing.assert_array_equal(noisy_model.forecast(log, future).mean, expected)


@pytest.mark.parametrize(
    ("past", "future", "message"),
    [
        ({"obs_0": [1], "obs1": [1]}, [0], "lacks the column 'obs_1'. Did you mean 'obs1'"),
        ([[1, 2, 3, 4]], [0], "Give rows of 2: obs_0, obs_1"),
        ([[1, np.nan]], [0], "'obs_1' is missing"),
        ([[1, 2]], [], "future has no rows"),
        ([[1, 2]], ["up"], "must hold numbers"),
    ],
)
def test_bad_rows_for_a_forecast_are_explained(noisy_model, past, future, message):
    with pytest.raises(rollcast.RollcastError, match=message):
        noisy_model.forecast(past, future)


def test_each_row_draws_a_member_or_each_member_keeps_its_rows():
    model = constant_members([1.0, 2.0, 3.0])
    drawn = step(model, [30_001]).observation[:, 0].long()
    assert drawn.bincount().tolist() == pytest.approx([0, 10_000, 10_000, 10_000], abs=1)
    assert len(drawn[:20].unique()) == 3
    assert step(model, [3, 2]).observation[..., 0].tolist() == [[1, 1], [2, 2], [3, 3]]


def test_uncertainty_is_the_worst_members_in_deviations_of_the_change():
    model = constant_members([1.0, 2.0, 6.0])
    model.rollout.targets.deviation[:] = 100
    model.rollout.mlp.bias1[:, 0, 3:] = torch.tensor([[0.0], [-5.0], [-7.0]])
    model.rollout.mlp.bias1[0, 0, 4:] = -4.0  # the reward's wide noise does not count
    assert step(model, [4], uncertainty="disagreement").uncertainty.tolist() == pytest.approx(
        [3] * 4
    )
    spread = step(model, [4], uncertainty="spread").uncertainty
    assert spread.tolist() == pytest.approx([2**0.5 * np.exp(-2)] * 4, rel=0.01)


def test_the_model_keeps_each_ensembles_own_elites_by_rank():
    trainer = fit(linear_rollouts())
    trainer.trainer.trainers["rollout"].best = torch.tensor([3.0, 1.0, 2.0])
    trainer.trainer.trainers["gradient"].best = torch.tensor([2.0, 3.0, 1.0])
    model = trainer.model()
    assert torch.equal(
        model.rollout.mlp.weight0, trainer.trainer.nets["rollout"].mlp.weight0[[1, 2]]
    )
    assert torch.equal(
        model.gradient.mlp.weight0, trainer.trainer.nets["gradient"].mlp.weight0[[2, 0]]
    )


def test_test_rows_change_nothing():
    rollouts = linear_rollouts()
    rollouts.split[-100:] = 2
    before = fit(rollouts).model().state_dict()
    rollouts.observation[-100:] *= 50
    torch.testing.assert_close(fit(rollouts).model().state_dict(), before, rtol=0, atol=0)


def test_a_setpoint_that_never_moved_stays_sensible_when_it_does():
    rollouts = linear_rollouts()
    rollouts.observation[:, 1] = rollouts.next_observation[:, 1] = 5.0
    forecast = fit(rollouts, THOROUGH).model().forecast([[0.0, 5.1]], [0.0] * 3)
    np.testing.assert_allclose(forecast.mean, [[0, 5.1]] * 3, atol=0.3)


def test_termination_is_learned_from_the_data():
    rollouts = linear_rollouts(2000)
    rollouts = replace(rollouts, terminated=np.abs(rollouts.next_observation[:, 0]) > 1.5)
    model = fit(rollouts, THOROUGH).model()
    states = torch.tensor([[-2.2, 0.0], [-1.0, 0.0], [1.0, 0.0], [2.2, 0.0]])
    prediction = model.step(states, torch.zeros(4, 1), torch.zeros(0), Draw(generator(0)))[1]
    assert prediction.termination.round().tolist() == [1, 0, 0, 1]


def test_a_few_terminations_among_many_states_are_recognised_in_unseen_ones():
    rng = np.random.default_rng(0)
    states, unseen = rng.normal(size=(2, 3000, 100))
    labels = {"terminated": states[:, 0] > 2.2, "split": holdout_split(np.arange(3000), 0.1, 10)}
    model = fit(rollouts_of(states, states[:, :1].clip(-1, 1), states, **labels), THOROUGH).model()
    for height, ends in (1.8, False), (2.6, True):
        unseen[:, 0] = height
        chance = model.termination_of(torch.tensor(unseen, dtype=torch.float32))
        assert ((chance > 0.5) == ends).float().mean() > 0.95


def test_a_fall_is_recognised_without_the_speeds_that_came_with_it():
    rng = np.random.default_rng(0)
    states = rng.normal(size=(3000, 12))
    has_fallen = states[:, 0] > 2.2
    states[has_fallen, 1:] += rng.choice([-1, 1], (has_fallen.sum(), 1))
    labels = {"terminated": has_fallen, "split": holdout_split(np.arange(3000), 0.1, 10)}
    model = fit(rollouts_of(states, states[:, :1].clip(-1, 1), states, **labels), THOROUGH).model()
    slow_falls = 0.5 * torch.randn(500, 12, generator=generator(0))
    slow_falls[:, 0] = 2.6
    assert model.termination_of(slow_falls).mean() > 0.9


@pytest.mark.parametrize("share", [0.02, 0.3, 1.0])
def test_terminations_by_chance_get_their_own_probability(share):
    rollouts = linear_rollouts(3000)
    rollouts = replace(rollouts, terminated=np.random.default_rng(0).random(3000) < share)
    states = torch.tensor(rollouts.next_observation, dtype=torch.float32)
    chance = fit(rollouts, THOROUGH).model().termination_of(states)
    assert chance.mean().item() == pytest.approx(rollouts.terminated.mean(), rel=0.15)


def test_three_rows_still_train(caplog):
    trainer = fit(linear_rollouts(3), {"model.batch": 256, "neighbors.k": 2})
    assert trainer.trainer.trainers["rollout"].best.max() < 0.9
    assert "No rows are held out" in caplog.text


@pytest.mark.parametrize("rate", [30, 1e12])
def test_a_diverging_loss_stops_with_advice(rate):
    with pytest.raises(rollcast.RollcastError, match=r"diverged.*Lower model\.learning_rate"):
        fit(linear_rollouts(), {"model.learning_rate": rate})


def test_clipping_keeps_surprising_rows_from_undoing_what_a_model_knew():
    familiar, mixed = linear_rollouts(500), linear_rollouts(500)
    mixed.observation[400:] += 4
    mixed.next_observation[400:] = mixed.observation[400:] - 3
    state, action = torch.tensor(familiar.observation), torch.tensor(familiar.action)

    def error_after_the_surprise(changes):
        settings = tiny(THOROUGH | {"online.model_updates": 200} | changes)
        trainer = rollcast.fit_model(settings, familiar)
        model = rollcast.fit_model(settings, mixed, trainer=trainer, round=1).model()
        predicted = model.step(state, action, torch.zeros(0), Draw(generator(0)))[0]
        return np.abs(predicted.numpy() - familiar.next_observation).mean()

    assert (
        error_after_the_surprise({}) < error_after_the_surprise({"model.gradient_clip": None}) / 4
    )


def test_constant_noise_learns_one_standard_deviation_for_each_output(tmp_path):
    rollouts = linear_rollouts(3000)
    size = np.where(rollouts.observation[:, :1] > 0, 0.1, 0.3)
    rollouts.next_observation[:] += np.random.default_rng(1).normal(0, size, (3000, 2))
    changes = {"model.ensemble.constant_noise": True, "model.learning_rate": 0.02}
    fit(rollouts, THOROUGH | changes | {"model.epoch_updates": 600}).save(tmp_path)
    for state in (-1.0, 1.0):
        std = rollcast.load_model(tmp_path).forecast([[state, 0]], [0]).std
        np.testing.assert_allclose(std, np.sqrt((0.1**2 + 0.3**2) / 2), rtol=0.2)


def test_a_linear_path_leaves_a_constant_state_free_to_start_from_a_wide_noise():
    changes = {"model.ensemble.constant_noise": True, "model.ensemble.linear": True}
    settings, rollouts = tiny(changes | {"model.kind": "ensemble"}), linear_rollouts()
    rollouts.observation[:, 1] = rollouts.next_observation[:, 1] = 0
    trainer = rollcast.fit_model(settings, rollouts)
    rollouts.next_observation[:, 1] = np.random.default_rng(1).normal(0, 3, len(rollouts))
    model = rollcast.fit_model(settings, rollouts, trainer=trainer, round=1).model()
    assert model.forecast([[0.5, 0]], [[0.4]]).std[0, 1] == pytest.approx(3, rel=0.4)


@pytest.mark.parametrize("kind", ["ensemble", "ddppo"])
def test_under_constant_noise_a_constant_state_is_exact_and_is_learned_once_it_moves(kind):
    changes = {"model.kind": kind, "model.ensemble.constant_noise": True, "model.updates": 500}
    changes |= {"model.ensemble.rms_norm": True}
    settings = tiny(changes | {"model.learning_rate": 0.02, "online.model_updates": 100})

    def forecast_after(rollouts, **going_on):
        neighbors = rollcast.find_neighbors(settings, rollouts)
        trainer = rollcast.fit_model(settings, rollouts, neighbors, **going_on)
        return trainer, trainer.model().forecast([[0.5, 0]], [[0.4]])

    rollouts = linear_rollouts(2000)
    rollouts.next_observation[:, 0] = 0.9 * rollouts.observation[:, 0] + rollouts.action[:, 0]
    rollouts.observation[:, 1] = rollouts.next_observation[:, 1] = 0
    trainer, forecast = forecast_after(rollouts)
    assert forecast.mean[0, 1] == 0 and forecast.std[0, 1] < 0.01

    rollouts.next_observation[:, 1] = np.random.default_rng(1).normal(0, 3, 2000)
    forecast = forecast_after(rollouts, trainer=trainer, round=1)[1]
    assert forecast.mean[0, 0] == pytest.approx(0.85, abs=0.02)
    assert forecast.std[0, 1] == pytest.approx(3, rel=0.2)


@pytest.mark.parametrize("history", [1, 2])
def test_the_diagonal_path_is_each_states_regression_on_its_last_value(history):
    rng, slopes = np.random.default_rng(0), np.array([0.9, 0.1])
    states = np.column_stack([lfilter([1], [1, -a], rng.normal(size=2001)) for a in slopes])
    split = holdout_split(np.arange(2000), 0.1, 10)
    log = rollouts_of(states[:-1], rng.uniform(-1, 1, (2000, 1)), states[1:], split=split)
    changes = {"model.kind": "ensemble", "model.ensemble.linear": "diagonal", "history": history}
    model = fit(log, changes | {"model.learning_rate": 1e-9}).model()
    past = np.array([[-7, 7], [10, -10]])[-history:]
    window = np.column_stack([past, np.zeros(history)])
    moved = model.forecast(window, [[0]]).mean - model.forecast(0 * window, [[0]]).mean
    np.testing.assert_allclose(moved[0] / past[-1], slopes, atol=0.04)


@pytest.mark.parametrize("rms_norm", [False, True])
def test_only_a_normalised_network_predicts_a_bounded_change_far_from_the_data(rms_norm):
    changes = {"model.ensemble.rms_norm": rms_norm, "model.updates": 200}
    model = fit(linear_rollouts(), THOROUGH | changes).model()
    near, far = (model.forecast([[x, -x]], [[0]]).mean[0] - [x, -x] for x in (10.0, 30.0))
    assert (np.linalg.norm(far) < 1.3 * np.linalg.norm(near)) == rms_norm


def test_a_stored_range_keeps_its_state_within_it_and_leaves_the_other_free(tmp_path):
    EnsembleModel(spec_for(), 1, members=2, hidden=[2], ranges=[[1, -0.5, 1]]).save(tmp_path)
    model, window = rollcast.load_model(tmp_path), torch.tensor([[100.0, -9], [100, 9]])
    after = model.step(window, torch.zeros(2, 1), window[:, :0], Draw(generator(0)))[1]
    assert after.observation.tolist() == [[100, -0.5], [100, 1]]
