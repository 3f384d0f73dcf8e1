from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import expectile

import rollcast
from plants import A, B, LinearModel, linear_log, linear_rollouts, rollouts_of, spec_for
from rollcast.actors.base import RandomActor
from rollcast.actors.linear import LinearActor
from rollcast.cli.init import plan_project
from rollcast.data.targets import aimed_targets, target_columns
from rollcast.data.timeline import Timeline
from rollcast.data.transitions import Transitions
from rollcast.envs.dmsd import BEST_RETURN, WORST_RETURN, Dmsd
from rollcast.evaluation.episodes import play
from rollcast.goals.goal import Goal
from rollcast.goals.world import World
from rollcast.learners.experience import recorded_steps
from rollcast.learners.offline.iql import expectile_loss, weighted_cloning_loss
from rollcast.learners.offline.regulator import Regulator
from rollcast.models.base import Draw, Prediction
from rollcast.off_policy import choice, estimates
from rollcast.off_policy.excitation import unknown_effects
from rollcast.off_policy.support import Support
from rollcast.settings.reward import RewardSettings
from support import DREAMER, tiny

CPU = torch.device("cpu")
NO_ENV = {"env.id": None, "data.files": ["unused"]}
SMALL = {f"policy.{kind}.width": 32 for kind in ("iql", "rebrac", "dhmbpo")} | {
    "policy.dhmbpo.batch": 8,
    "policy.dhmbpo.start_horizon": 1,
}
DMSD = {"env.id": "rollcast.envs.dmsd:Dmsd", "env.time_limit": None, "collect.steps": 3000}


def bandit():
    """One step, whose reward peaks at 0.6. The logged actions are around 0."""
    rng = np.random.default_rng(0)
    state, action = rng.normal(size=(1000, 2)), rng.normal(0, 0.4, (1000, 1)).clip(-1, 1)
    ends = {"terminated": True, "episode": np.arange(1000), "step": 0}
    return rollouts_of(state, action, state, reward=1 - (action[:, 0] - 0.6) ** 2, **ends)


def learned_action(kind, changes, updates=300):
    chosen = tiny(NO_ENV | SMALL | {"model.kind": "none", "policy.kind": kind} | changes)
    chosen = replace(chosen, policy=replace(chosen.policy, updates=updates, gamma=0))
    return rollcast.fit_policy(chosen, bandit()).actor.act(bandit().observation[:50])[0].mean()


def test_the_expectile_loss_is_least_at_the_expectile():
    values = torch.from_numpy(np.random.default_rng(0).exponential(size=200))
    level = torch.tensor(expectile(values.numpy(), 0.8), requires_grad=True)
    expectile_loss(values - level, 0.8).backward()
    assert level.grad.item() == pytest.approx(0, abs=1e-6)


def test_iqls_actor_loss_is_a_weighted_normal_likelihood():
    miss, log_std, advantage = (
        torch.randn(9, 2),
        torch.tensor([-1.0, 0.3]),
        torch.linspace(-2, 2, 9),
    )
    log_prob = torch.distributions.Normal(0, log_std.exp()).log_prob(miss).sum(dim=1)
    weights = (3 * advantage).exp().clamp(max=100)
    expected = -(weights * (log_prob + np.log(2 * np.pi))).mean()
    assert weighted_cloning_loss(miss, log_std, advantage, 3.0) == pytest.approx(
        expected.item(), rel=1e-5
    )


def test_iql_leaves_the_logged_mean_as_far_as_its_weight_says():
    # Tilting N(0, 0.4^2) by exp(-b (a - 0.6)^2) moves its mean to 0.6 x / (1 + x), with x = 0.32 b.
    scale = {"policy.reward_scale": 1}
    found = [learned_action("iql", scale | {"policy.iql.advantage_weight": b}) for b in (0, 3)]
    assert found == pytest.approx([0, 0.6 * 0.96 / 1.96], abs=0.06)


def test_rebrac_balances_the_value_against_the_logged_action():
    # The actor minimises b a^2 + (a - 0.6)^2 / Q, with Q near 1.
    found = [learned_action("rebrac", {"policy.rebrac.actor_cloning": b}, 1500) for b in (0.01, 1)]
    assert found == pytest.approx([0.6, 0.31], abs=0.08)


def test_rebracs_targets_pay_for_leaving_the_next_logged_action():
    log, targets = linear_log(count=300), []
    for weight in (0.0, 2.0):
        own = {"policy.kind": "rebrac", "policy.rebrac.critic_cloning": weight, "policy.updates": 0}
        learner = rollcast.fit_policy(tiny(NO_ENV | SMALL | own), log)
        targets.append(
            learner.target(torch.arange(len(learner.data)), torch.Generator().manual_seed(0))
        )
    noise = (
        0.2 * torch.randn(len(learner.data), 1, generator=torch.Generator().manual_seed(0))
    ).clamp(-0.5, 0.5)
    action = (learner.actor.best(learner.data.next_observation) + noise).clamp(-1, 1).detach()
    expected = 0.95 * 2 * (action[:-1] - learner.data.action[1:]).square()[:, 0]
    assert (targets[0] - targets[1]).numpy() == pytest.approx(np.append(expected, 0), abs=1e-4)


def test_a_warm_start_is_the_logged_policy():
    log = linear_log(lambda state, *_: -0.5 * state[1], noise=0.2, count=500)
    warm = {"policy.kind": "sac", "policy.updates": 0, "policy.warm_start": 300}
    actions = rollcast.fit_policy(tiny(NO_ENV | warm), log).actor.act(log.observation)[0]
    assert np.abs(actions - log.action).mean() < 0.1 * np.abs(log.action).mean()
    with pytest.raises(rollcast.RollcastError, match="warm_start does not work with mpc"):
        tiny(warm | {"policy.kind": "mpc"})


@pytest.mark.parametrize("levels", [(), (-1.0, 1.0)])
@pytest.mark.parametrize(
    "method",
    [
        {"policy.kind": "ppo"},
        {"policy.kind": "ppo", "policy.ppo.memory": 8, "policy.ppo.distribution": "beta"},
        DREAMER | {"model.updates": 100, "model.rssm.groups": 16, "policy.dreamer.starts": 64},
    ],
)
def test_ppo_and_dreamer_start_warm_too(method, levels):
    state = np.random.default_rng(0).normal(size=(601, 2))
    logged = np.sign(state[:-1, 1:]) if levels else (0.4 * state[:-1, 1:]).clip(-1, 1)
    log = rollouts_of(state[:-1], logged, state[1:])
    log = replace(log, spec=replace(log.spec, actions=(replace(*log.spec.actions, levels=levels),)))
    chosen = tiny(
        NO_ENV | {"model.kind": "ensemble", "policy.updates": 0, "policy.warm_start": 100} | method
    )
    actor = rollcast.fit_policy(chosen, log, rollcast.fit_model(chosen, log).model()).actor
    actions = actor.step(log.observation, np.zeros((600, actor.carry_size), "f4"), None)[0]
    assert np.corrcoef(actions[:, 0], logged[:, 0])[0, 1] > 0.8


class Split(LinearModel):
    """Its members add -1 and 1 times the action to the first state."""

    def step(self, carry, action, outside, draw):
        after, predicted = super().step(carry, action, outside, draw)
        if carry.dim() == 3:
            after = after + torch.tensor([-1.0, 1]).view(2, 1, 1) * action * torch.tensor([1, 0])
        doubt = action[..., 0].abs() if draw.uncertainty else None
        return after, Prediction(after, predicted.reward, None, doubt)


def test_mobiles_penalty_is_the_spread_of_the_next_value():
    model, action = Split(spec_for(), members=2), torch.tensor([[0.5], [-0.1]])
    goal, window = Goal(RewardSettings(), model.spec), torch.ones(2, 2)
    world = World(model, goal, 1.0, 2.0, "value", value=lambda rows: 3 * rows[..., 0])
    found = world.step(window, window, action, torch.zeros(2, 0), torch.Generator())
    assert found.penalty.tolist() == pytest.approx([2 * 3 * 0.5, 2 * 3 * 0.1])
    assert found.reward.tolist() == pytest.approx([-2 - 3, -2 - 0.6])


def law(gains):
    actor = LinearActor(spec_for(), history=1)
    actor.gains.copy_(torch.tensor(gains)[:, None])
    return actor


def recorded(log):
    data = Transitions.learnable(log, 1, CPU)
    return data, recorded_steps(data, Goal(RewardSettings(), log.spec))


def test_fitted_q_evaluation_finds_each_policys_discounted_return():
    data, steps = recorded(log := linear_rollouts(3000))
    gains, rng = ([0.0, 0.0, 0.0], [-0.2, -0.8, 0.0]), torch.Generator().manual_seed(0)
    found = estimates.fitted_values([*map(law, gains)], data, steps, 0.7, 600, rng)
    for gain, values in zip(gains, found, strict=True):
        state, expected = log.observation[estimates.start_rows(data)], 0
        for step in range(30):
            expected -= 0.3 * 0.7**step * np.square(state).sum(axis=1)
            state = state @ A.T + (state @ gain[:2]).clip(-1, 1)[:, None] @ B.T
        assert values.mean() == pytest.approx(expected.mean(), rel=0.08)


def test_a_rollout_earns_the_worst_once_the_members_part():
    log = linear_log(lambda *given: given[-1].uniform(-0.1, 0.1), count=400)
    data = recorded(log)[0]
    model = Split(spec_for(), members=2)
    goal = Goal(RewardSettings(), log.spec)
    support = Support.of(model, goal, Timeline(log, log.learnable))
    near, far = (
        estimates.judged_rewards(model, support, law([0.0, 0.0, a]), goal, data, worst=-7)
        for a in (0.0, 0.5)
    )
    assert (near.unsure, far.unsure) == (0, 1)
    assert near.rewards.mean() > -0.1 and far.rewards == pytest.approx(-7, rel=0.05)


def test_the_environment_follows_the_recorded_dmsd(public_data):
    arrays = np.load(public_data / "neorl2_dmsd/DMSD-high-100000-train.npz")
    rows = [arrays[name][:49] for name in ("obs", "action", "next_obs", "reward")]
    env = Dmsd()
    env.reset(seed=0)
    env.state = rows[0][0].reshape(3, 2)
    for _, action, after, reward in zip(*rows, strict=True):
        observation, paid, *_ = env.step(action)
        assert observation == pytest.approx(after, abs=1e-4) and paid == pytest.approx(
            reward, abs=0.01
        )


@pytest.fixture(scope="module")
def dmsd():
    return rollcast.collect(tiny(DMSD))


def test_targets_are_found_and_the_model_holds_them(dmsd):
    data = Transitions.learnable(dmsd, 1, CPU)
    assert target_columns(data, 6) == [4, 5]
    coarse = replace(
        data, window=(5 * data.window).round(), next_observation=(5 * data.next_observation).round()
    )
    assert target_columns(coarse, 4) == []
    model = rollcast.fit_model(tiny(DMSD | {"model.kind": "ensemble"}), dmsd).model()
    after = model.step(data.window, data.action, torch.zeros(0), Draw(torch.Generator(), True))[0]
    assert torch.equal(after[:, 4:], data.window[:, 4:]) and not torch.equal(after, data.window)


@pytest.mark.parametrize("history", [1, 2])
def test_the_regulator_nearly_solves_dmsd_from_random_steps(dmsd, history):
    chosen = tiny(DMSD | {"evaluate.episodes": 20})
    given = Goal(chosen.reward, dmsd.spec), dmsd.spec, history, 0, CPU
    list((learner := Regulator(chosen.policy, *given, effort=0.03)).fit(dmsd, None, 1, 0))
    score = play(chosen.env, chosen.evaluate, learner.actor).returns().mean() - WORST_RETURN
    assert score > 0.9 * (BEST_RETURN - WORST_RETURN)


@pytest.mark.parametrize(
    ("task", "delay", "seen", "history"),
    [
        (DMSD, 0, range(6), 1),
        (DMSD, 3, range(6), 4),
        (DMSD, 0, [0, 1, 4, 5], 2),
        ({"env.id": "Pendulum-v1", "env.time_limit": None}, 0, range(3), 1),
    ],
)
def test_init_gives_a_set_the_history_that_it_needs(task, delay, seen, history, tmp_path):
    log = rollcast.collect(tiny(task | {"collect.steps": 6000}))
    rows = {"obs": log.observation[:, seen], "next_obs": log.next_observation[:, seen]}
    rows |= {"actions": np.roll(log.action, -delay, axis=0), "rewards": log.reward}
    np.savez(tmp_path / "set.npz", **rows, timeouts=log.truncated)
    for recipe in (None, "offline"):
        assert plan_project([tmp_path / "set.npz"], recipe, {"data": {}})[0].history == history
    assert plan_project([tmp_path / "set.npz"], None, {"data": {}, "history": 3})[0].history == 3


def test_the_verdict_asks_for_no_forecast_of_a_target(dmsd):
    log = replace(dmsd, split=np.where(dmsd.episode < 24, dmsd.split, 2).astype(np.uint8))
    chosen = tiny(DMSD | {"model.kind": "ensemble", "model.updates": 400})
    model, policy = rollcast.fit_model(chosen, log).model(), LinearActor(log.spec, history=1)
    reasons = rollcast.evaluate(chosen, log, model, policy, judge=model).verdict.reasons
    assert "stretches of up to" in " ".join(reasons) and "does not beat" not in " ".join(reasons)


def test_targets_excite_a_controllers_set(dmsd):
    class Proportional(RandomActor):
        def step(self, observation, carry, rng):
            return (1.5 * (observation[..., 4:] - observation[..., :2])).clip(-1, 1), carry

    chosen = tiny(DMSD | {"evaluate.episodes": 30})
    log = play(chosen.env, chosen.evaluate, Proportional(dmsd.spec))
    log = replace(log, split=np.zeros_like(log.split))
    judge, unpaid = LinearModel(log.spec), replace(log, reward=np.zeros_like(log.reward))
    paid, idle = (Timeline(each, each.learnable) for each in (log, unpaid))
    assert aimed_targets(paid) == [4, 5] and aimed_targets(idle) == []
    assert not unknown_effects(judge, paid, [4, 5]) and len(unknown_effects(judge, idle, [])) == 2


@pytest.mark.parametrize(
    ("judged", "unsure", "fitted", "is_kept"),
    [
        (1, 1, 1, False),
        (1, 0.6, -1, True),
        (1, 0.3, -1, False),
        (-1, 1, 1, True),
        (1e-4, 0, 1, True),
    ],
)
def test_cloning_stays_unless_the_estimates_clearly_prefer_another(
    judged, unsure, fitted, is_kept, monkeypatch, tmp_path
):
    each = (estimates.Judged(np.full((2, 9), gain), unsure) for gain in [0, judged, 0, 0, 0])
    monkeypatch.setattr(choice, "judged_rewards", lambda *_: next(each))
    monkeypatch.setattr(choice, "fitted_values", lambda *_: np.outer([0, fitted, 0, 0, 0], [1] * 9))
    log = linear_log(count=300)
    chosen = tiny(NO_ENV | SMALL | {"policy.kind": "auto", "policy.reward_scale": 1})
    model = LinearModel(log.spec, members=2)
    rollcast.fit_policy(chosen, log, model).save(tmp_path)
    found = rollcast.evaluate(chosen, log, model, rollcast.load_policy(tmp_path))
    assert found.metrics["chosen_policy"] == ("cloning" if is_kept else "IQL")
    if not is_kept:
        found.save(tmp_path)
        assert "DHMBPO, bold" in (tmp_path / "report.html").read_text()


def test_the_choice_never_reads_the_test_part():
    log, chosen = linear_log(count=300), tiny(NO_ENV | SMALL | {"policy.kind": "auto"})
    spoilt = replace(log, reward=np.where(log.learnable, log.reward, 1e6).astype(np.float32))
    model = LinearModel(log.spec, members=2)
    first, second = (rollcast.fit_policy(chosen, each, model).ranking for each in (log, spoilt))
    assert first == second and len(first) == 5


def test_dreamer_gets_a_verdict():
    log, chosen = (
        linear_log(count=900),
        tiny(NO_ENV | DREAMER | {"model.judge": True, "history": 2}),
    )
    fit = rollcast.fit_model(chosen, log)
    policy = rollcast.fit_policy(chosen, log, fit.model()).actor
    compared = rollcast.evaluate(
        chosen, log, fit.model(), policy, judge=fit.judge()
    ).verdict.counterfactual
    test = np.flatnonzero(log.split == 2)
    first = policy.act(
        log.observation[test[0]],
        policy.act(log.observation[test[0]])[1],
        applied=log.action[test[0]],
    )[0]
    assert compared.policy.action[0, 0, 0] == pytest.approx(first, abs=1e-5)
