import numpy as np
import onnxruntime
import pytest
import torch
from torch.testing import assert_close

import rollcast
from plants import linear_log
from rollcast.data.sequences import Sequences
from rollcast.data.timeline import Timeline
from rollcast.evaluation.episodes import play
from rollcast.exporters.onnx import export_policy
from rollcast.learners.dreamer.objective import returns_and_weights
from rollcast.maths.latents import noise_from
from rollcast.nets.device import generator
from rollcast.storage.tensors import read_state, write_state
from rollcast.workflow.steps.collect import open_collector
from rollcast.workflow.steps.model import new_trainer
from rollcast.workflow.steps.online import OnlineLoop
from rollcast.workflow.steps.policy import new_learner
from support import DREAMER, tiny

CAMERA = {"env.id": "toy_envs:Camera", "env.kwargs": {"with_vector": True}}
NO_ENV = {"env.id": None, "data.files": ["unused"]}


def trained(changes, rollouts=None):
    settings = tiny(DREAMER | changes)
    rollouts = rollouts or rollcast.collect(settings)
    trainer = rollcast.fit_model(settings, rollouts)
    return settings, rollouts, trainer, rollcast.fit_policy(settings, rollouts, trainer.model())


def test_returns_and_weights_by_hand():
    reward, value = torch.tensor([1.0, 2.0]), torch.tensor([99.0, 10, 20])
    returns, weight = returns_and_weights(reward, torch.ones(2), value, gamma=0.5, trace=0.5)
    assert (returns.tolist(), weight.tolist()) == ([6.5, 12], [1, 0.5])
    returns, weight = returns_and_weights(reward, torch.tensor([0.0, 1]), value, 0.5, 0.5)
    assert (returns[0], weight.tolist()) == (1, [1, 0])


@pytest.mark.parametrize("changes", [{"env.time_limit": 4}, CAMERA])
def test_acting_by_modes_has_the_states_of_training_across_a_reset(changes, tmp_path):
    settings, _, trainer, learner = trained(changes | {"evaluate.episodes": 2})
    learner.save(tmp_path)
    policy = rollcast.load_policy(tmp_path)
    episodes = play(settings.env, settings.evaluate, policy)
    tape = Sequences(Timeline(episodes, episodes.split >= 0), torch.device("cpu"))
    batch = tape.batch(tape.places(np.array([0]), len(tape)))
    expected, _ = trainer.model().core.observe(batch.row, batch.action, batch.is_first, None)
    for row, is_first, state in zip(batch.row, batch.is_first, expected, strict=True):
        if is_first:
            carry = np.zeros((1, policy.carry_size), np.float32)
        _, carry = policy.step(row.numpy(), carry, None)
        assert_close(torch.tensor(carry[:, : state.shape[1]]), state, atol=1e-5, rtol=0)


def test_the_dynamics_gradient_matches_finite_differences():
    changes = NO_ENV | {"model.rssm.latent": "gaussian", "reward.expression": "-next(obs_0) ** 2"}
    *_, learner = trained(changes | {"policy.dreamer.horizon": 1}, linear_log(count=100))
    scene, _ = learner.starts.draw(8, 4, generator(0))
    scene = scene._replace(window=scene.window.double(), carry=scene.carry.double())
    learner.starts.model.double(), learner.actor.double()
    bias = learner.actor.head[-1].bias

    def gain():
        # One step, since later actions read detached states. Modes stay inside the bound.
        return learner.dream(scene, None).reward.sum()

    slope, before = torch.autograd.grad(gain(), bias)[0][0], gain()
    bias.data[0] += 1e-7
    assert slope != 0 and slope == pytest.approx((gain() - before).item() / 1e-7, rel=1e-3)


def test_a_given_reward_sees_the_recorded_rows_before_a_dream():
    log, changes = linear_log(count=100), {"history": 2, "reward.expression": "prev(action_0)"}
    *_, learner = trained(NO_ENV | changes, log)
    starts, _ = learner.starts.draw(20, 4, rng := generator(0))
    dream = learner.dream(starts, noise_from(rng))
    arrivals = np.abs(starts.window[:, None, -2:].numpy() - log.next_observation).sum(axis=2)
    leading = np.where(arrivals.min(axis=1) == 0, arrivals.argmin(axis=1), 0)
    assert_close(dream.reward[0], torch.tensor(log.action[leading, 0]))
    assert_close(dream.reward[1], dream.choices[0][1][:, 0].clamp(-1, 1))


@pytest.mark.parametrize("gradient", ["dynamics", "reinforce"])
def test_both_gradients_find_the_best_action(gradient):
    changes = NO_ENV | {"reward.expression": "-abs(action_0 - 0.5)", "policy.updates": 100}
    changes |= {"policy.dreamer.gradient": gradient, "policy.gamma": 0.0}
    changes |= {"policy.dreamer.starts": 64, "policy.dreamer.actor_learning_rate": 0.01}
    *_, learner = trained(changes, log := linear_log(count=100))
    assert learner.actor.act(log.observation)[0].mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    "changes",
    [
        {"model.rssm.continue_head": False},
        {"model.rssm.unimix": 0, "policy.dreamer.unimix": 0, "model.rssm.free_bits": 0},
        {"model.rssm.symlog": False, "model.rssm.standardise": False},
        {"model.rssm.latent": "gaussian", "model.rssm.detached_heads": ["reward", "continue"]},
        {"model.rssm.length": 200, "policy.dreamer.context": 200, "collect.holdout_share": 0.1},
        {"policy.dreamer.slow_critic": False, "policy.dreamer.scale_returns": False},
        {"policy.dreamer.sample": False, "policy.dreamer.entropy_weight": 0},
        {"policy.dreamer.gradient": "dynamics", "policy.dreamer.state_entropy_weight": 0.1},
        {"policy.dreamer.value_decay": 0.1, "policy.dreamer.clip": None},
    ],
    ids=str,
)
def test_every_option_runs_and_has_an_effect(changes):
    base = {"env.id": "CartPole-v1", "model.updates": 3, "collect.steps": 60}
    plain, changed = (trained(base | more)[-1].actor.head[-1].weight for more in ({}, changes))
    assert changed.isfinite().all() and changed.any() and not torch.equal(plain, changed)


@pytest.mark.parametrize("changes", [{}, CAMERA])
def test_rounds_resume_exactly(changes, tmp_path):
    changes = changes | {"online.rounds": 2, "online.train_ratio": 2, "online.steps_per_round": 23}
    settings, rollouts, trainer, learner = trained(changes)
    with open_collector(settings) as collector:
        straight = OnlineLoop(settings, rollouts, collector, trainer, learner)
        for progress in straight.run():
            write_state(tmp_path / str(progress.done), "checkpoint", straight.state_dict())
    assert learner.updates == 4 + 2 * 2  # 2 * 23 rows are two updates of 4 * 6
    with open_collector(settings) as collector:
        fresh = new_trainer(settings, rollouts.spec), new_learner(settings, rollouts.spec)
        resumed = OnlineLoop(settings, rollouts, collector, *fresh)
        resumed.load_state_dict(read_state(tmp_path / "1", "checkpoint"))
        list(resumed.run())
        write_state(tmp_path / "resumed", "checkpoint", resumed.state_dict())
    files = [(tmp_path / name / "checkpoint.json").read_bytes() for name in ("2", "resumed")]
    assert files[0] == files[1]


@pytest.mark.parametrize("changes", [{}, CAMERA])
def test_onnx_carries_the_encoder_and_the_state(changes, tmp_path):
    policy = trained(changes)[-1].actor
    export_policy(policy, tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    ours = theirs = np.zeros((1, policy.carry_size), np.float32)
    for row in policy.plausible_observations(5, np.random.default_rng(1)):
        action, ours = policy.step(row[None], ours, None)
        their_action, theirs = session.run(None, {"observation": row[None], "carry": theirs})
        np.testing.assert_allclose(their_action, action, atol=1e-4)
    np.testing.assert_allclose(theirs, ours, atol=1e-4)


@pytest.mark.parametrize("samples", [False, True])
@pytest.mark.parametrize("task", ["Pendulum-v1", "CartPole-v1"])
def test_a_sampled_action_comes_with_its_log_probability(task, samples):
    changes = {"env.id": task, "policy.dreamer.sample_collecting": samples}
    _, rollouts, _, learner = trained(changes)
    policy, rows = learner.actor, rollouts.observation[:200]
    actions, log_probs, carry = policy.sample(rows, rng=np.random.default_rng(0))
    state = torch.from_numpy(carry[:, : policy.core.size])
    assert np.array_equal(state, policy.act(rows)[1][:, : policy.core.size]) != samples
    raw, actions = policy.head(state).detach(), torch.from_numpy(actions)
    if policy.spec.is_discrete:
        expected = torch.distributions.Categorical(0.99 * raw.softmax(1) + 0.005).log_prob(actions)
        inside = slice(None)
    else:
        normal = torch.distributions.Normal(*policy.choice.moments(raw))
        expected, inside = normal.log_prob(actions / 2)[:, 0], actions[:, 0].abs() < 2
    assert_close(torch.from_numpy(log_probs)[inside], expected[inside], atol=1e-4, rtol=0)
    assert len(actions[inside].unique()) > 1 and isinstance(policy.sample(rows[0])[1], float)
