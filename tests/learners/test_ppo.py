from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch

import rollcast
from plants import linear_rollouts
from rollcast.data.spec import Action
from rollcast.learners.ppo import objective
from rollcast.nets.device import generator
from rollcast.storage.tensors import read_state, write_state
from rollcast.workflow.steps.collect import collect_round, open_collector
from rollcast.workflow.steps.online import OnlineLoop
from support import PPO, learn, tiny

VARIANTS = {
    "normal": {},
    "tanh, shared, noisy": {
        "policy.ppo.distribution": "tanh_normal",
        "policy.ppo.shared": True,
        "policy.ppo.noisy": True,
    },
    "beta, rate limit": {"policy.ppo.distribution": "beta", "history": 3, "policy.max_change": [1]},
    "recurrent": {"env.id": "CartPole-v1", "policy.ppo.memory": 5, "bonus.kind": "acb"},
    "recurrent, shared": {"policy.ppo.memory": 5, "policy.ppo.shared": True, "history": 2},
    "images": {"env.id": "toy_envs:Camera", "env.kwargs.with_vector": True, "bonus.kind": "rnd"},
    "clipped": {
        "policy.ppo.value_clip": 0.2,
        "policy.ppo.clip_bootstrap": True,
        "policy.ppo.value_target": "return",
        "policy.ppo.value_smoothing": 0.9,
        "bonus.kind": "noise",
    },
}


def column(*values):
    return torch.tensor(values)[:, None]


def rollouts_of_rounds(changes, rounds=1):
    """The learner, before its update on each round's rollout."""
    settings = tiny(PPO | {"env.time_limit": 13} | changes)
    learner = rollcast.fit_policy(settings, rollcast.collect(settings))
    if learner.bonus:
        learner.visits(learner.bonus, rollcast.collect(settings), None)
    with open_collector(settings) as collector:
        for round in range(rounds):
            fresh = collect_round(settings, collector, learner.explorer(), 40, round)
            yield learner, learner.recorder.rollout(fresh, learner.goal, 1.0), fresh


def test_advantages_by_hand():
    ends = column(False, True)
    returns = objective.task_returns(
        column(1.0, 1.0), column(0.5, 9.0), ends.float(), ends, 0.9, 0.8
    )
    torch.testing.assert_close(returns - 0.5, column(1.31, 0.5))


def test_a_time_limit_bootstraps_and_nothing_flows_back_over_it():
    ends = column(True, False)
    returns = objective.task_returns(column(1.0, 50.0), column(10.0, 0.0), 0.0 * ends, ends, 0.9, 1)
    assert returns[0] == pytest.approx(10)


def test_the_bonus_stream_runs_on_into_the_next_episode():
    # The first step's own last observation is worth 99, and the next episode's first one 4.
    given = column(1.0, 2.0), column(0.0, 4.0), column(99.0, 6.0)
    returns = objective.bonus_returns(*given, column(True, True), gamma=0.5, trace=0.5)
    assert returns[:, 0].tolist() == [1 + 0.5 * (0.5 * 4 + 0.5 * 5), 5]
    assert objective.bonus_returns(*given, column(True, False), 0.5, 0.5)[0] == 1 + 99 / 2


def test_a_bootstrap_is_bounded_by_its_own_trajectorys_rewards():
    reward, ends = column(-2.0, 1.0, 0.0, 0.0), column(False, True, False, False)
    bounded = objective.bounded_bootstrap(reward, column(9.0, 9.0, 9.0, 9.0), ends, 0.5)
    assert bounded[:, 0].tolist() == [9, 4, 9, 0]


def test_both_losses_clip_only_what_would_gain():
    log_ratio, advantage = torch.tensor([2.0, 2.0, 0.5, 0.5]).log(), torch.tensor([1.0, -1, 1, -1])
    assert objective.policy_loss(log_ratio, advantage, 0.2) == pytest.approx(
        -(1.2 - 2 + 0.5 - 0.8) / 4
    )
    value, old, target = column(1.0, -1.0), column(0.0, 0.0), column(1.0, 1.0)
    assert objective.value_loss(value, old, target, 0.2) == pytest.approx((0.8**2 + 2**2) / 2)
    assert objective.value_loss(value, old, target, None) == 2


@pytest.mark.parametrize("variant", VARIANTS)
def test_before_any_update_the_ratio_is_one_to_the_policy_that_collected(variant, monkeypatch):
    from rollcast.maths.distributions import Joint

    raws, draw = [], Joint.draw
    monkeypatch.setattr(Joint, "draw", lambda *given: raws.append(given[1]) or draw(*given))
    for learner, rollout, _ in rollouts_of_rounds(VARIANTS[variant], rounds=3):
        assert rollout.is_first[1:].any()
        collected = learner.actor.choices.assess(torch.stack(raws), rollout.drawn)[0]
        twin, memory = deepcopy(learner), learner.memory.expand(2, -1)
        whole = twin.prepare(rollout, memory, generator(0))[0]
        torch.testing.assert_close(whole.log_prob, collected)
        for batch, raw, _ in twin._minibatches(whole, rollout, memory, generator(0)):
            torch.testing.assert_close(
                twin.actor.choices.assess(raw, batch.drawn)[0], batch.log_prob
            )
        learner.update(rollout)
        raws.clear()


def test_a_skipped_minibatch_changes_no_weight(monkeypatch):
    (learner, rollout, _), *_ = rollouts_of_rounds({})
    whole, before = learner.prepare, deepcopy(learner.nets.state_dict())

    def from_a_distant_policy(*given):
        found, metrics = whole(*given)
        return found._replace(log_prob=found.log_prob + 0.016), metrics

    monkeypatch.setattr(learner, "prepare", from_a_distant_policy)
    assert learner.update(rollout)["skipped_share"] == 1
    torch.testing.assert_close(learner.nets.state_dict(), before, rtol=0, atol=0)


def test_the_statistics_that_encode_the_targets_decode_the_next_values():
    changes = {"policy.ppo.value_smoothing": 0.9, "policy.gamma": 0}
    for learner, rollout, _ in rollouts_of_rounds(changes, rounds=2):
        reward, mean = rollout.steps.reward, learner.targets.mean.item()
        whole = deepcopy(learner).prepare(rollout, learner.memory, generator(0))[0]
        learner.update(rollout)
        expected = reward.mean() if learner.updates == 1 else 0.9 * mean + 0.1 * reward.mean()
        assert learner.targets.mean.item() == pytest.approx(expected.item(), rel=1e-5)
        torch.testing.assert_close(learner.targets.restore(whole.target)[..., 0], reward)


def test_pure_exploration_ignores_the_tasks_reward():
    (learner, rollout, _), *_ = rollouts_of_rounds({"bonus.kind": "rnd", "bonus.task_weight": 0})
    other = rollout._replace(steps=rollout.steps._replace(reward=-rollout.steps.reward))
    one, two = (
        deepcopy(learner).prepare(r, learner.memory, generator(0))[0] for r in (rollout, other)
    )
    assert one.advantage.std() > 0 and torch.equal(one.advantage, two.advantage)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_resumed_run_equals_an_unbroken_one(variant, tmp_path):
    settings = tiny(PPO | VARIANTS[variant] | {"online.rounds": 4})
    whole = learn(settings, tmp_path)
    half = learn(replace(settings, online=replace(settings.online, rounds=2)), tmp_path)
    write_state(tmp_path, "checkpoint", half.state_dict())
    rollouts = rollcast.collect(settings)
    with open_collector(settings) as collector:
        rest = OnlineLoop(
            settings, rollouts, collector, None, rollcast.fit_policy(settings, rollouts)
        )
        rest.load_state_dict(read_state(tmp_path, "checkpoint"))
        assert len(list(rest.run())) == 2
    for name, loop in (("whole", whole), ("rest", rest)):
        write_state(tmp_path / name, "learner", loop.learner.state_dict())
    assert len({(tmp_path / n / "learner.json").read_text() for n in ("whole", "rest")}) == 1


def test_stored_rewards_are_the_environments_and_actions_keep_their_limits(tmp_path):
    changes = {"env.id": "toy_envs:Counter", "env.kwargs": {"low": [0, -3], "high": [10, -1]}}
    rollouts = learn(tiny(PPO | changes | {"bonus.kind": "rnd"}), tmp_path).buffer.rollouts
    np.testing.assert_allclose(rollouts.reward, rollouts.action.sum(axis=1), atol=1e-6)
    assert (rollouts.action.min(axis=0) == [0, -3]).all()
    np.testing.assert_allclose(rollcast.load_policy(tmp_path).act([0.0])[0], [5, -2])


def test_memory_solves_the_cue_task(tmp_path):
    changes = {"env.id": "rollcast.envs.cue:Cue", "env.kwargs.delay": 3, "env.copies": 16}
    changes |= {"policy.ppo.memory": 8, "policy.ppo.batch": 64, "policy.ppo.learning_rate": 0.01}
    changes |= {"online.rounds": 12, "online.steps_per_round": 256, "evaluate.episodes": 20}
    settings = tiny(PPO | changes | {"policy.ppo.target_kl": None})
    loop = learn(settings, tmp_path)
    assert (
        rollcast.evaluate(settings, loop.buffer.rollouts, None, loop.learner.actor).returns.min()
        == 1
    )


def test_in_a_model_it_learns_discrete_and_continuous_actions_together():
    rng, rollouts = np.random.default_rng(0), linear_rollouts(300)
    actions = Action("heat", -1, 1), Action("mode", 2, 7, (2.0, 4.0, 7.0))
    taken = np.c_[rollouts.action, rng.choice([2, 4, 7], 300)].astype(np.float32)
    rollouts = replace(rollouts, spec=replace(rollouts.spec, actions=actions), action=taken)
    changes = {"model.kind": "ensemble", "policy.kind": "ppo", "policy.updates": 40}
    changes |= {"policy.ppo.horizon": 4, "policy.ppo.learning_rate": 3e-3, "policy.gamma": 0}
    changes |= {"policy.ppo.distribution": "beta"}
    settings = tiny(changes | {"reward.expression": "-abs(mode - 4) - 5 * (heat - 0.5) ** 2"})
    model = rollcast.fit_model(settings, rollouts).model()
    heat, mode = rollcast.fit_policy(settings, rollouts, model).actor.act(rollouts.observation)[0].T
    assert (mode == 4).all() and heat.mean() == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"online.rounds": 0}, "learns only from fresh steps"),
        ({"env.copies": 3}, "multiple of 3"),
        ({"online.policy_every": 2}, "must be 1"),
        ({"policy.ppo.hidden": []}, "list at least 1"),
        ({"env.id": "toy_envs:Camera", "history": 2}, "history cannot hold images"),
    ],
)
def test_what_cannot_work_is_refused(changes, message):
    with pytest.raises(rollcast.RollcastError, match=message):
        rollcast.collect(tiny(PPO | changes))
