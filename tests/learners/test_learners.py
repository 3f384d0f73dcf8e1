import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

import rollcast
from plants import A, B, LinearModel, linear_rollouts, rollouts_of, spec_for
from rollcast.learners.experience import Steps
from rollcast.learners.soft import soft_returns
from rollcast.nets.device import generator
from support import tiny


def prepared(changes, rollouts=None, **model):
    """A learner that has seen the linear plant's rows and exact model, but made no update."""
    rollouts = rollouts or linear_rollouts(100)
    settings = tiny({"policy.updates": 0, "policy.reward_scale": 1, "policy.gamma": 0.9} | changes)
    return rollcast.fit_policy(settings, rollouts, LinearModel(rollouts.spec, **model))


def roll_out(learner, rows, real_first, rng):
    return learner.agent.roll_out(learner.imagination, rows, learner.horizon, real_first, rng)


def returns_of(learner, path):
    return soft_returns(path, learner.agent.alpha, learner.settings.gamma, learner.own.trace)


def with_constant_value(learner, values):
    with torch.no_grad():
        for parameter in learner.critic.parameters():
            parameter.zero_()
        learner.critic.live.layers[-1][1][:, 0, 0] = torch.tensor(values)
    learner.critic.follow(1.0)
    return learner


def reward_of_first_state(observation, action, next_observation):
    return next_observation[:, 0]


def ends_above_zero(next_observation):
    return next_observation[:, 0] > 0


def numpy_reward(observation, action, next_observation):
    return np.zeros(len(observation))


def test_the_target_takes_the_lower_critic_and_drops_it_on_termination():
    learner = with_constant_value(prepared({"policy.kind": "sac"}), [10.0, 30.0])
    learner.agent.alpha = 0.0
    batch = Steps(None, None, torch.ones(2), torch.zeros(2, 2), torch.tensor([0.0, 1.0]))
    assert learner.agent.target(batch, generator(0)).tolist() == [10.0, 1.0]


def test_a_recorded_time_limit_is_no_termination():
    rollouts = replace(linear_rollouts(100), truncated=np.ones(100, bool))
    assert not prepared({"policy.kind": "sac"}, rollouts).agent.recorded.terminated.any()


@pytest.mark.parametrize("real_first_step", [False, True])
def test_the_actor_gradient_matches_finite_differences(real_first_step):
    learner = prepared({"policy.svg.trace": 0.8, "policy.svg.temperature": 0.2})
    learner.actor.double()
    learner.critic.double()
    learner.agent.recorded = Steps(*(field.double() for field in learner.agent.recorded))
    data = learner.imagination.data
    doubled = {k: v.double() for k, v in vars(data).items() if k not in ("rows", "after")}
    learner.imagination = replace(learner.imagination, data=replace(data, **doubled))

    def objective():
        path = roll_out(learner, torch.arange(8), real_first_step, generator(1))
        return returns_of(learner, path)[0].mean()

    for weight in learner.actor.parameters():
        direction = torch.randn(weight.shape, generator=generator(2), dtype=torch.float64) * 1e-7
        slope = (torch.autograd.grad(objective(), weight)[0] * direction).sum()
        with torch.no_grad():
            weight += direction
            above = objective()
            weight -= 2 * direction
            torch.testing.assert_close(slope, (above - objective()) / 2, rtol=1e-4, atol=0)


def test_svg_counts_each_entropy_once_and_stops_at_a_termination(monkeypatch):
    changes = {"policy.svg.horizon": 2, "policy.svg.temperature": 1, "policy.svg.critic_updates": 0}
    learner = with_constant_value(prepared(changes), [10.0, 10.0])
    rows, seen = learner.imagination.data.draw(64, rng := generator(0)), {}
    path = roll_out(learner, rows, False, rng)
    monkeypatch.setattr(
        learner.agent, "train_critic", lambda *given: seen.update(target=given[2]) or {}
    )
    learner.update(generator(0))
    reward, entropy = path.steps.reward, -path.log_prob
    expected = reward[0] + 0.9 * (reward[1] + entropy[1] + 0.9 * path.next_value[1])
    torch.testing.assert_close(seen["target"][0], expected)

    ending = prepared(changes, limit=-1e9)
    path = roll_out(ending, rows, False, generator(0))
    returns, alive = returns_of(ending, path)
    torch.testing.assert_close(returns[0], path.steps.reward[0] - path.log_prob[0])
    assert alive.mean(dim=1).tolist() == [1, 0]


def test_a_five_step_branch_that_terminates_at_two_leaves_two_rows():
    rollouts = linear_rollouts(100)
    rollouts.observation[:] = [0, 10]  # the first state goes 2, then 3.4 give or take 0.1
    learner = prepared({"policy.kind": "mbpo", "policy.mbpo.horizon": 5}, rollouts, limit=3)
    steps, _ = learner.branch(generator(0))
    assert steps.terminated.tolist() == [0] * 50 + [1] * 50


def test_mbpo_retains_its_newest_refreshes_and_mixes_in_real_rows(monkeypatch):
    changes = {"policy.mbpo.horizon": 2, "policy.mbpo.retain": 3, "policy.mbpo.real_ratio": 0.05}
    learner, batches = prepared(changes | {"policy.kind": "mbpo"}), []
    monkeypatch.setattr(learner.agent, "learn_from", lambda batch, rng: batches.append(batch) or {})
    learner.agent.recorded.reward[:] = 1
    for generation in range(5):
        world = replace(learner.imagination.world, reward_scale=float(generation >= 2))
        learner.imagination = replace(learner.imagination, world=world)
        learner.update(generator(generation))
    assert len(learner.imagined.reward) == 2 * 50 * 3 and (learner.imagined.reward < 0).all()
    assert (len(batches[-1].reward), (batches[-1].reward == 1).sum()) == (256, 12)


@pytest.mark.parametrize("steps", [0, 3])
def test_only_with_an_actor_horizon_does_mbpo_follow_the_models_gradient(steps, monkeypatch):
    learner = prepared({"policy.kind": "mbpo", "policy.mbpo.actor_horizon": steps})
    with_constant_value(learner, [10.0, 10.0]).agent.alpha = 0.0
    monkeypatch.setattr(learner.agent, "train_critic", lambda *_: {})
    learner.update(generator(0))
    assert (learner.optimizers["actor"].gradient_norm() > 0) == learner.uses_slopes == (steps > 0)


def test_steve_with_an_exact_model_and_value_targets_that_value():
    rollouts = linear_rollouts(100)
    rollouts = replace(rollouts, reward=np.ones(100, np.float32))
    learner = prepared({"policy.kind": "steve"}, rollouts, members=3)
    with_constant_value(learner, [10.0, 10.0]).agent.alpha = 0.0
    learner.goal._reward = lambda observation, *_: 1 + 0 * observation[..., 0]
    # A reward of 1 for ever is worth 1 / (1 - 0.9) at every horizon.
    assert learner.update(generator(0))["target_value"].item() == pytest.approx(10)


@pytest.mark.parametrize("kind", ["svg", "mbpo", "steve"])
def test_the_penalty_comes_off_imagined_rewards(kind):
    plain, wary = (
        prepared({"policy.kind": kind, "policy.penalty": p}, doubt=2.0) for p in (0, 0.5)
    )
    free, paid = (
        roll_out(learner, torch.arange(4), False, generator(0)) for learner in (plain, wary)
    )
    torch.testing.assert_close(paid.steps.reward, free.steps.reward - 1.0)
    assert wary.update(generator(0))["penalty"] == 1.0


@pytest.mark.parametrize(("log_std", "rises"), [(-6.0, True), (0.0, False)])
def test_a_learned_temperature_steers_the_entropy(log_std, rises):
    learner = prepared({"policy.kind": "sac", "policy.sac.learn_temperature": True})
    learner.actor.mlp.layers[-1][1].data[..., 1] = log_std
    learner.update(generator(0))
    assert (learner.agent.alpha > 0.02) == rises


def test_the_users_reward_and_termination_replace_the_recorded_ones():
    module, rollouts = __name__, linear_rollouts(100)
    goal = {"reward.function": f"{module}:reward_of_first_state"}
    learner = prepared(goal | {"reward.termination": f"{module}:ends_above_zero"}, rollouts)
    imagined = roll_out(learner, torch.arange(9), False, generator(0)).steps
    for steps in (learner.agent.recorded, imagined):
        assert torch.equal(steps.reward, steps.next_window[..., 0])
        assert torch.equal(steps.terminated.bool(), steps.reward > 0)
    assert (rollouts.reward <= 0).all()
    with pytest.raises(rollcast.RollcastError, match=r"reward\.function.*Return a torch tensor"):
        prepared({"reward.function": f"{module}:numpy_reward"})


@pytest.mark.parametrize(
    ("kind", "updates"),
    [("svg", 100), ("mbpo", 400), ("steve", 300), ("sac", 400), ("dhmbpo", 300)],
)
def test_each_learner_comes_near_the_optimal_linear_controller(kind, updates):
    rollouts = linear_rollouts(1000)
    changes = {"policy.kind": kind, "policy.updates": updates, "policy.mbpo.starts": 2000}
    changes |= {"policy.dhmbpo.width": 32, "policy.dhmbpo.actor_learning_rate": 3e-3}
    actor = prepared(changes | {"policy.reward_scale": None}, rollouts, members=2).actor
    cost = np.eye(2)
    for _ in range(200):  # the discounted Riccati equation, with no cost on the action
        gain = np.linalg.solve(B.T @ cost @ B, B.T @ cost @ A)
        cost = np.eye(2) + 0.9 * (A - B @ gain).T @ cost @ (A - B @ gain)

    def total_cost(control):
        state, total = rollouts.observation[:200].astype(float), 0
        for step in range(40):
            total += 0.9**step * np.square(state).sum()
            state = state @ A.T + control(state) @ B.T
        return total

    best = total_cost(lambda state: np.clip(-state @ gain.T, -1, 1))
    idle = total_cost(lambda state: 0 * state[:, :1])
    assert total_cost(lambda state: actor.act(state)[0]) < best + 0.15 * (idle - best)


@pytest.mark.parametrize(
    ("model", "kind", "varied"),
    list(itertools.product(["ensemble", "ddppo"], ["svg", "mbpo", "steve", "sac"], [False, True])),
)
def test_every_learner_trains_with_every_model_and_option(model, kind, varied):
    changes = {"env.id": "toy_envs:Drift", "model.kind": model, "policy.kind": kind}
    changes |= {f"policy.{kind}.learn_temperature": varied, f"policy.{kind}.critics": 2 - varied}
    changes |= {"history": 1 + varied, "policy.penalty": float(varied)}
    settings = tiny(changes | ({} if kind == "sac" else {f"policy.{kind}.sample": varied}))
    rollouts = rollcast.collect(settings)
    world = rollcast.fit_model(
        settings, rollouts, rollcast.find_neighbors(settings, rollouts)
    ).model()
    before = {name: value.clone() for name, value in world.state_dict().items()}
    learner = rollcast.fit_policy(settings, rollouts, world)
    assert learner.optimizers["actor"].gradient_norm() > 0
    torch.testing.assert_close(world.state_dict(), before, rtol=0, atol=0)
    metrics = rollcast.evaluate(settings, rollouts, world, learner.actor).metrics
    assert metrics["return_mean"] < 0 and metrics["model_return_mean"] < 0


def test_cloning_holds_the_policy_near_the_recorded_actions():
    rollouts = linear_rollouts(300)
    rollouts.action[:] = 0.7
    free, held = (
        prepared({"policy.updates": 40, "policy.cloning": weight}, rollouts).actor
        for weight in (0, 100)
    )
    distances = [np.abs(a.act(rollouts.observation)[0] - 0.7).mean() for a in (free, held)]
    assert distances[1] < 0.1 < 0.4 < distances[0]


def test_range_and_rate_limits_hold_in_training_and_in_use():
    limits = {"policy.action_low": [-0.5], "policy.action_high": [0.8], "policy.max_change": [0.1]}
    settings = tiny(limits | {"history": 2, "model.kind": "ensemble"})
    rollouts = rollcast.collect(settings)
    learner = rollcast.fit_policy(
        settings, rollouts, rollcast.fit_model(settings, rollouts).model()
    )
    imagined = (
        roll_out(learner, torch.arange(50), False, generator(0)).steps.action.detach().numpy()
    )
    actions, carry = [], None
    for observation in 50 * rollouts.observation:
        action, carry = learner.actor.act(observation, carry)
        actions.append(action)
    for taken in (imagined, np.array(actions)):
        assert taken.min() >= -0.5 and taken.max() <= np.float32(0.8)
        assert 0.09 < np.abs(np.diff(taken, axis=0)).max() <= 0.1 + 1e-6
    handed_over, carry = learner.actor.act(observation, carry, applied=[1.5])
    assert [*handed_over, *learner.actor.act(observation, carry)[0]] == pytest.approx([1.4, 1.3])
    with pytest.raises(rollcast.RollcastError, match=r"policy\.max_change has 2 numbers"):
        rollcast.fit_policy(tiny({"history": 2, "policy.max_change": [1, None]}), rollouts)


def test_imagination_replays_the_recorded_outside_inputs():
    rows = np.stack([np.zeros(21), np.arange(21)], axis=1)
    spec = spec_for(states=1, outside=("hour",), has_reward=False)
    log = rollouts_of(rows[:-1], np.zeros((20, 1)), rows[1:], spec)
    changes = {"model.kind": "ensemble", "policy.reward_scale": 1, "history": 2}
    model = rollcast.fit_model(tiny(changes), log).model()
    with pytest.raises(rollcast.RollcastError, match="has no reward"):
        rollcast.fit_policy(tiny(changes), log, model)
    learner = rollcast.fit_policy(tiny(changes | {"reward.expression": "next(hour)"}), log, model)
    steps = roll_out(learner, torch.tensor([4, 17]), False, generator(0)).steps
    assert steps.reward.T.tolist() == [[6, 7, 8], [19, 20, 20]]
    with pytest.raises(rollcast.RollcastError, match="inf at transition 3"):
        rollcast.fit_policy(tiny(changes | {"reward.expression": "1 / (hour - 3)"}), log, model)
