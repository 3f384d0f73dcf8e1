"""Q-learning, against dynamic programming and closed forms."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import zeta

import rollcast
from plants import rollouts_of
from rollcast.actors.greedy import EzGreedy, GreedyActor
from rollcast.data.spec import Action, Spec
from rollcast.defaults import choose_settings
from rollcast.exporters.onnx import export_policy
from rollcast.learners.dqn import objective
from rollcast.learners.experience import unusual_steps
from rollcast.nets.qnetwork import DuelingHead
from rollcast.recipes import read_recipe
from support import tiny

DQN = {"model.kind": "none", "policy.kind": "dqn", "policy.dqn.width": 32, "policy.dqn.batch": 32}
OFFLINE = DQN | {"env.id": None, "data.files": ["unused"]}
SWITCH = Action("switch", 0, 1, (0.0, 1.0))
DIAL = Action("dial", 2, 8, (2.0, 4.0, 8.0))
VALVE = Action("valve", -3, 3)


def fitted(rollouts, changes):
    return rollcast.fit_policy(tiny(OFFLINE | changes), rollouts)


def values_in(learner, observations):
    live = learner.actor
    return live.head.restore(live.head(live.embed(torch.tensor(observations).float()))).numpy()


def with_actions(rollouts, *actions):
    return replace(rollouts, spec=replace(rollouts.spec, actions=actions))


def corridor(pay):
    """Three cells, walked at random. Leaving on the right pays, and every fifth step is cut."""
    rng, rows, episode, step, cell = np.random.default_rng(0), [], 0, 0, 0
    for action in rng.integers(2, size=600):
        after = max(cell + 2 * action - 1, 0)
        rows.append((cell, action, after, episode, step))
        cell, step = after, step + 1
        if after == 3 or step == 5:
            cell, episode, step = rng.integers(3), episode + 1, 0
    cell, action, after, episode, step = np.transpose(rows)
    seen, ends = np.eye(4), after == 3
    more = {"reward": pay * ends, "terminated": ends, "episode": episode, "step": step}
    return with_actions(rollouts_of(seen[cell], action[:, None], seen[after], **more), SWITCH)


@pytest.mark.parametrize(("pay", "widening", "trace"), [(1e-4, 0, 0), (1e4, 0.5, 0.8)])
def test_it_finds_the_optimal_values_in_any_units_with_their_gaps_widened(pay, widening, trace):
    """The walk is random, so uncut long returns would give far lower values."""
    own = {"policy.dqn.trace": trace, "policy.dqn.widening": widening, "policy.reward_scale": 1}
    learner = fitted(corridor(pay), own | {"policy.gamma": 0.8, "policy.updates": 800})
    right = 0.8 ** np.array([2, 1, 0])
    left = right - (right - 0.8 * right[[0, 0, 1]]) / (1 - widening)
    found = values_in(learner, np.eye(4)[:3])[:, 0] / pay
    np.testing.assert_allclose(found, np.transpose([left, right]), atol=0.03)


def test_a_full_trace_follows_the_recorded_steps_and_stops_at_each_episodes_end():
    """Each episode is two steps, which pay 1 and then the episode's own sign."""
    sign, step = np.repeat([1.0, -1.0] * 8, 2), np.tile([0, 1], 16)
    seen = np.column_stack([sign, step])
    more = {"reward": np.where(step, sign, 1), "terminated": step == 1, "step": step}
    after = np.column_stack([sign, step + 1])
    rollouts = rollouts_of(seen, np.zeros((32, 1)), after, episode=np.arange(32) // 2, **more)
    own = {"policy.dqn.trace": 1, "policy.gamma": 0.5, "policy.reward_scale": 1}
    only = Action("switch", 0, 0, (0.0,))
    learner = fitted(with_actions(rollouts, only), own | {"policy.updates": 640})
    np.testing.assert_allclose(values_in(learner, seen[:4]).ravel(), [1.5, 1, 0.5, -1], atol=0.06)


def bandit(action, reward, *actions):
    seen = np.zeros((len(action), 1))
    ends = {"terminated": True, "episode": np.arange(len(action)), "step": 0}
    return with_actions(rollouts_of(seen, action, seen, reward=reward, **ends), *actions)


def test_each_column_of_a_mixed_action_finds_its_own_best_level_within_the_limits():
    rng = np.random.default_rng(0)
    action = np.column_stack([rng.integers(2, size=500), rng.choice(DIAL.levels, 500)])
    action = np.column_stack([action, rng.uniform(-3, 3, 500)])
    reward = action[:, 0] - abs(action[:, 1] - 4) - abs(action[:, 2] + 2)
    rollouts, brief = bandit(action, reward, SWITCH, DIAL, VALVE), {"policy.updates": 200}
    assert fitted(rollouts, brief).actor.act([0])[0].tolist() == [1, 4, -2]
    limits = {"policy.action_low": [None, 7, 0], "policy.action_high": [None, 9, 3]}
    assert fitted(rollouts, brief | limits).actor.act([0])[0].tolist() == [1, 8, 0]


@pytest.mark.parametrize(("cloning", "level"), [(0.1, 2), (100, 4)])
def test_cloning_draws_it_from_the_best_recorded_level_to_the_most_common(cloning, level):
    action = np.tile([[2.0], [4.0], [4.0], [4.0]], (50, 1))
    changes = {"policy.updates": 200, "policy.cloning": cloning}
    assert fitted(bandit(action, -action[:, 0], DIAL), changes).actor.act([0])[0] == level


def test_a_discrete_set_gets_the_offline_choice_which_leaves_a_poor_logged_policy():
    rng = np.random.default_rng(0)
    seen, action = rng.normal(size=(600, 1)), rng.choice(DIAL.levels, (600, 1), p=[0.2, 0.2, 0.6])
    more = {"reward": 1.0 * (action[:, 0] == 4), "episode": np.arange(600) // 5}
    rollouts = with_actions(rollouts_of(seen, action, seen, step=np.arange(600) % 5, **more), DIAL)
    assert choose_settings({}, rollouts).policy.kind == "auto"
    brief = {"model.updates": 200, "policy.updates": 100, "policy.gamma": 0.5}
    settings = tiny(OFFLINE | {"model.kind": "ensemble", "policy.kind": "auto"} | brief)
    model = rollcast.fit_model(settings, rollouts).model()
    actor = rollcast.fit_policy(settings, rollouts, model).actor
    rows = {row["name"]: row for row in actor.ranking}
    assert rows.keys() == {"cloning", "CQL, cautious", "CQL, bold", "PPO in the model"}
    assert rows["CQL, bold"]["fitted"] > rows["cloning"]["fitted"] + 0.5
    assert (actor.act(seen[:20])[0] == 4).all()


def test_a_set_of_images_gets_cql():
    rollouts = rollcast.collect(tiny(DQN | {"env.id": "toy_envs:Camera", "collect.steps": 20}))
    settings = choose_settings({}, rollouts)
    assert settings.policy.kind == "dqn" and settings.policy.cloning
    brief = replace(settings, policy=replace(settings.policy, updates=1))
    actor = rollcast.fit_policy(brief, rollouts).actor
    assert rollcast.evaluate(brief, rollouts, None, actor).metrics["verdict"] == "cannot tell"


def test_the_conservative_term_is_the_cross_entropy_of_the_recorded_levels():
    values, chosen = torch.randn(5, 2, 3), torch.randint(3, (5, 2))
    logits = values.flatten(0, 1) / objective.TEMPERATURE
    expected = objective.TEMPERATURE * torch.nn.functional.cross_entropy(logits, chosen.flatten())
    torch.testing.assert_close(objective.conservative_loss(values, chosen), expected)


def test_new_units_of_the_targets_leave_the_values_as_they_were():
    head, latent = DuelingHead(4, torch.ones(2, 3, dtype=torch.bool)), torch.randn(5, 4)
    assert head.standardise(torch.tensor([1.0, 5.0])).tolist() == [-1, 1]
    before = head.restore(head(latent))
    head.standardise(torch.tensor([-100.0, 300.0]))
    assert head.deviation > 100
    torch.testing.assert_close(head.restore(head(latent)), before, atol=1e-4, rtol=0)


def test_random_actions_are_held_for_times_that_follow_the_zeta_distribution():
    spec = Spec(states=("x",), actions=(DIAL,))
    explorer, rng = EzGreedy(GreedyActor(spec, width=4, history=1), 1), np.random.default_rng(0)
    seen = np.zeros((20_000, 1), np.float32)
    first, carry = explorer.step(seen, np.zeros((len(seen), explorer.carry_size), np.float32), rng)
    shares = np.bincount(carry[:, 0].astype(int))[:3] / len(seen)
    np.testing.assert_allclose(shares, np.array([1, 1 / 4, 1 / 9]) / zeta(2), atol=0.01)
    is_held = carry[:, 0] > 0
    assert (explorer.step(seen, carry, rng)[0] == first)[is_held].all()


@pytest.mark.parametrize(("period", "share"), [(1, 0.5), (4, 0.5), (5, 0)])
def test_it_acts_at_random_more_often_once_it_goes_in_circles(period, share):
    spec = Spec(states=("x",), actions=(DIAL,))
    explorer = EzGreedy(GreedyActor(spec, width=4, history=1), 0, in_loops=0.5)
    rng = np.random.default_rng(0)
    carry, strays = np.zeros((3000, explorer.carry_size), np.float32), []
    for step in range(12):
        seen = np.full((len(carry), 1), step % period, np.float32)
        action, carry = explorer.step(seen, carry, rng)
        strays.append((action != explorer.greedy.act(seen)[0]).mean())
    assert not any(strays[: 2 * period])
    assert strays[-1] == pytest.approx(share * 2 / 3, abs=0.03)


@pytest.mark.parametrize(("every", "chance"), [(100, 0), (200, 0.5)])
def test_it_breaks_loops_only_while_rewards_are_rare(every, chance):
    reward = 1.0 * (np.arange(4000) % every == 0)
    learner = fitted(bandit(np.zeros((4000, 1)), reward, SWITCH), {"policy.updates": 1})
    assert learner.explorer().in_loops == chance


def test_exploring_keeps_to_the_largest_change_of_an_action(tmp_path):
    own = {"history": 2, "policy.max_change": [0.5], "policy.dqn.epsilon": 0.5}
    settings = tiny(DQN | own | {"online.rounds": 2})
    rollouts = rollcast.collect(settings)
    rollcast.fit_policy(settings, rollouts).save(tmp_path)
    rollouts = rollcast.learn_online(settings, rollouts, None, tmp_path).buffer.rollouts
    moves = np.diff(rollouts.action[:, 0])[(rollouts.round > 0)[1:] & (rollouts.step > 0)[1:]]
    assert abs(moves).max() == pytest.approx(0.5)


@pytest.mark.parametrize(
    "task",
    [
        {"env.id": "toy_envs:Console", "history": 2, "policy.warm_start": 2},
        {"env.id": "toy_envs:Camera", "env.kwargs": {"shape": [30, 13], "with_vector": True}},
    ],
)
def test_it_resumes_saves_and_exports(task, tmp_path):
    brief = {"policy.updates": 20, "policy.dqn.batch": 4, "bonus.kind": "rnd", "online.rounds": 2}
    rollcast.check_conformance(DQN | task | brief | {"bonus.rnd.updates": 1})
    settings = tiny(DQN | task)
    actor = rollcast.fit_policy(settings, rollcast.collect(settings)).actor
    export_policy(actor, tmp_path / "policy.onnx")  # which compares their actions


@pytest.mark.parametrize(
    ("usual", "other", "count"), [(0, 1, 3), (0, -1, 3), (1, 1, 5), (-1, 20, 8), (-1, -10, 5)]
)
def test_unusual_steps_are_those_that_show_what_the_task_pays_for(usual, other, count):
    """Three steps pay `other`, and five more end an episode."""
    rows = torch.arange(50)
    assert len(unusual_steps(torch.where(rows < 3, other, usual), rows >= 45)) == count


@pytest.mark.parametrize(("rewards", "epsilon"), [(0, 1), (1000, 0.2), (9_020, 0.2 * (5 / 9) ** 2)])
def test_it_explores_less_only_once_the_task_has_paid(rewards, epsilon):
    reward = 1.0 * (np.arange(20_000) >= 20_000 - rewards)
    learner = fitted(bandit(np.zeros((20_000, 1)), reward, SWITCH), {"policy.updates": 32})
    assert learner.explorer().epsilon == pytest.approx(epsilon, rel=0.01)


@pytest.mark.parametrize(("steps", "made"), [(1000, 8), (100_020, 4), (400_000, 2)])
def test_a_long_run_makes_fewer_updates_in_a_round(steps, made):
    rollouts = bandit(np.zeros((steps, 1)), np.arange(steps, dtype=float), SWITCH)
    learner = fitted(rollouts, {"policy.updates": 0})
    assert [report.done for report in learner.fit(rollouts, None, 8, round=1)] == [made]


@pytest.mark.parametrize(("expression", "is_same"), [(None, True), ("0 * action_0", False)])
def test_the_recipes_bonus_changes_nothing_unless_rewards_are_sparse(expression, is_same, tmp_path):
    def trained(bonus):
        changes = {"online.rounds": 1, "collect.steps": 60, "reward.expression": expression}
        settings = tiny(DQN | changes | {"bonus": bonus, "env.copies": 4})
        rollouts = rollcast.collect(settings)
        rollcast.fit_policy(settings, rollouts).save(tmp_path)
        return rollcast.learn_online(settings, rollouts, None, tmp_path).learner.actor.parameters()

    assert all(map(torch.equal, trained(read_recipe("discrete")["bonus"]), trained({}))) == is_same


@pytest.mark.parametrize(
    ("usual", "unusual", "ends", "share"),
    [(0, 0, 9, 1), (0, 1, 1, 0.75), (-1, 0, 2, 0.5), (1, 0, 9, 0), (0.3, 7, 0, 0)],
)
def test_a_bonus_fades_with_each_step_that_shows_what_the_task_pays(usual, unusual, ends, share):
    rollouts, rows = corridor(1), np.arange(600)
    rollouts = replace(rollouts, reward=usual + 1.0 * (rows < unusual), terminated=rows < ends)
    bonus = {"bonus": {"kind": "rnd", "fade": 4, "weight": 2}}
    learner = fitted(rollouts, bonus | {"policy.updates": 0})
    assert learner.bonus.weight == 0
    learner.fade_bonus(rollouts, round=1)
    assert learner.bonus.weight == 2 * share


@pytest.mark.parametrize("scaling", [{}, {"task_weight": 0.5}, {"reward_max": 10}])
def test_a_faded_bonus_is_skipped_unless_it_scales_the_tasks_reward(scaling):
    bonus = {"bonus": {"kind": "rnd", "fade": 4} | scaling}
    learner = fitted(corridor(1), bonus | {"policy.updates": 0})
    assert learner.bonus.weight == 0 and (learner.active_bonus is None) == (not scaling)
