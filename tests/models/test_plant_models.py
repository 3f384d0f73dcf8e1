"""The linear path, the multi-step loss and their choice, on plants with known answers."""

import numpy as np
import pytest
import torch

import rollcast
from plants import linear_log, rollouts_of, spec_for
from rollcast.data.timeline import Timeline
from rollcast.data.transitions import Transitions
from rollcast.models.ensemble.multistep import Share
from rollcast.models.ensemble.tasks import bootstrapped
from rollcast.nets.device import generator
from rollcast.progress import Watcher
from rollcast.storage.tensors import read_state, write_state
from rollcast.workflow.steps.model import new_trainer
from support import tiny

PLANT = {
    "env.id": None,
    "data.files": ["unused"],
    "model.kind": "ensemble",
    "model.ensemble.linear": True,
    "model.ensemble.loss_steps": [0, 1, 4],
    "model.ensemble.scored_steps": 10,
    "model.ensemble.elites": 3,
    "model.updates": 60,
    "model.epoch_updates": 20,
    "evaluate.horizons": [1, 10],
}


def log_of(step, count=1000, noise=0.0):
    """One state near 1,000, one action and one outside input, with no reward."""
    rng = np.random.default_rng(0)
    actions, outside = rng.uniform(-1, 1, (2, count + 1))
    states = [0.0]
    for t in range(count):
        states.append(step(states[-1], actions[: t + 1], outside[t]) + rng.normal(0, noise))
    rows = np.stack([1000 + np.array(states), outside], axis=1)
    spec = spec_for(states=1, outside=("weather",), has_reward=False)
    return rollouts_of(
        rows[:-1], actions[:-1, None], rows[1:], spec, split=2 * (np.arange(count) >= 700)
    )


def delayed(state, actions, weather):
    return 0.9 * state + actions[max(len(actions) - 3, 0)] + 0.5 * weather


def test_a_linear_plant_with_delay_keeps_the_linear_path_and_gets_honest_bands():
    log, settings = log_of(delayed, noise=0.1), tiny(PLANT | {"history": 3})
    trainer = rollcast.fit_model(settings, log)
    metrics = rollcast.evaluate(settings, log, trainer.model()).metrics
    assert trainer.trainer.selection.winner.steps == 0
    assert metrics["forecast"]["obs_0"]["model"]["1"] == pytest.approx(0.1, rel=0.15)
    assert 0.83 < metrics["coverage_90"] < 0.96
    past = {"obs_0": [1000] * 3, "action_0": [0, 1, 0], "weather": [0, 0, 2]}
    forecast = trainer.model().forecast(past, {"action_0": [0, 0, 0], "weather": [0, -2, 0]})
    np.testing.assert_allclose(forecast.mean[:, 0] - 1000, [1, 1.9, 0.71], atol=0.1)
    with pytest.raises(rollcast.RollcastError, match="needs 3"):
        trainer.model().forecast([[1000, 0, 0]], [[0, 0]])


@pytest.mark.parametrize("steps", [1, 4])
def test_a_bent_plant_gets_a_network_that_beats_arx(steps):
    log = log_of(lambda state, actions, _: 0.8 * state + abs(actions[-1]))
    settings = tiny(PLANT | {"model.updates": 200, "model.ensemble.loss_steps": [0, steps]})
    trainer = rollcast.fit_model(settings, log)
    errors = rollcast.evaluate(settings, log, trainer.model()).metrics["forecast"]["obs_0"]
    assert trainer.trainer.selection.winner.steps == steps
    assert errors["model"]["10"] < 0.4 * errors["arx"]["10"]


def test_members_average_to_least_squares_and_differ():
    rng = generator(0)
    inputs, targets = torch.randn(200, 3, generator=rng), torch.randn(200, 2, generator=rng)
    members = bootstrapped(inputs, targets, 5, rng)
    expected = np.linalg.lstsq(np.hstack([inputs, np.ones((200, 1))]), targets.numpy())[0]
    np.testing.assert_allclose(members.mean(0), expected, atol=1e-5)
    assert members.std(0).mean() == pytest.approx(200**-0.5, rel=0.5)


def test_no_sequence_runs_into_held_out_rows():
    log = linear_log(count=6)
    data = Transitions.of(Timeline(log, log.split >= 0), 1, torch.device("cpu"))
    share = Share.of(torch.tensor([[1, 1, 0, 0, 1, 1], [0, 0, 1, 1, 1, 0]]).bool(), data)
    assert share.rows.tolist() == [[0, 1, 4, 5], [2, 3, 4, 2]]
    assert share.after.gather(1, share.rows).tolist() == [[1, 0, 1, 0], [2, 1, 0, 2]]


def test_the_judge_is_another_model_and_the_test_part_shapes_neither(tmp_path):
    log, settings = (
        linear_log(count=300),
        tiny(PLANT | {"model.judge": True, "model.kind": "ddppo"}),
    )

    def fitted():
        return rollcast.fit_model(settings, log, rollcast.find_neighbors(settings, log))

    fitted().save(tmp_path)
    model, judge = rollcast.load_model(tmp_path), rollcast.load_model(tmp_path / "judge")
    assert not torch.equal(model.rollout.linear, judge.rollout.linear)
    assert not torch.equal(model.rollout.mlp.weight0, judge.rollout.mlp.weight0)
    log.next_observation[210:] *= 9
    again = fitted()
    for before, after in ((model, again.model()), (judge, again.judge())):
        torch.testing.assert_close(before.state_dict(), after.state_dict(), rtol=0, atol=0)
        assert before.band_factors == after.band_factors


def test_the_choice_resumes_from_any_report(tmp_path):
    log = linear_log(count=200)
    settings = tiny(PLANT | {"model.judge": True, "model.updates": 4, "model.epoch_updates": 2})

    class Saver(Watcher):
        def follow(self, reports, work, limit=0):
            for number, _ in enumerate(reports):
                write_state(tmp_path / str(number), "trainer", work.state_dict())

    straight = rollcast.fit_model(settings, log, None, Saver())
    assert len(list(tmp_path.iterdir())) > 7
    for folder in tmp_path.iterdir():
        trainer = new_trainer(settings, log.spec)
        trainer.load_state_dict(read_state(folder, "trainer"))
        rollcast.fit_model(settings, log, trainer=trainer)
        for part in ("model", "judge"):
            states = (getattr(each, part)().state_dict() for each in (trainer, straight))
            torch.testing.assert_close(*states, rtol=0, atol=0)


def test_a_networks_bands_hold_nine_in_ten_of_the_test_part():
    log = log_of(lambda state, actions, _: 0.8 * state + abs(actions[-1]), noise=0.1)
    settings = tiny(PLANT | {"model.updates": 200, "model.ensemble.loss_steps": [1]})
    metrics = rollcast.evaluate(settings, log, rollcast.fit_model(settings, log).model()).metrics
    assert metrics["coverage_90"] == pytest.approx(0.9, abs=0.05)
