import itertools

import numpy as np
import pytest
import torch

import rollcast
from plants import A, B, LinearModel, linear_log, linear_rollouts, rollouts_of
from rollcast.data.spec import Action, Spec
from rollcast.exporters.onnx import export_policy
from rollcast.models.base import Prediction, WorldModel
from rollcast.nets.device import generator
from support import learn, settings, tiny


class Scripted(WorldModel):
    """The state counts steps. Action 1 pays 1 at once, and 0 pays 1.5 a step later."""

    def __init__(self, spec, history=1, ends=False):
        super().__init__(spec, history, ends=ends)
        self.unused = torch.nn.Parameter(torch.zeros(1))

    def start(self, window):
        return torch.zeros(len(window)), 0

    def step(self, carry, action, outside, draw):
        (owed, time), now = carry, action[:, 1]
        reward = owed + now * (time == 0)
        ends = (1 - now) * self.config["ends"]
        doubt = now if draw.uncertainty else None
        return (1.5 * (1 - now) * (time == 0), 1), Prediction(now[:, None], reward, ends, doubt)


class Follower(Scripted):
    """The state becomes the action."""

    def step(self, carry, action, outside, draw):
        return carry, Prediction(torch.cat([action, outside], dim=1))


def planner_in(model, **changes):
    spec, dotted = model.spec, {key.replace("__", "."): value for key, value in changes.items()}
    chosen = {"policy.kind": "mpc", "policy.reward_scale": 1, "history": model.history} | dotted
    rows, action = np.zeros((9, len(spec.observed))), np.zeros((9, 1))
    return rollcast.fit_policy(settings(chosen), rollouts_of(rows, action, rows, spec), model).actor


SWITCH = Spec(states=("s",), actions=(Action("on", 0, 1, (0, 1)),))


@pytest.mark.parametrize("method", ["shooting", "cem", "mppi"])
@pytest.mark.parametrize(
    ("changes", "ends", "expected"),
    [
        ({"policy__gamma": 0.5}, False, 1),
        ({"policy__gamma": 0.9}, False, 0),
        ({"policy__gamma": 0.9}, True, 1),
        ({"policy__gamma": 0.5, "policy__penalty": 0.3}, False, 0),
    ],
)
def test_discount_termination_and_penalty_decide(method, changes, ends, expected):
    own = {"policy__mpc__method": method, "policy__mpc__horizon": 2}
    assert planner_in(Scripted(SWITCH, ends=ends), **own, **changes).act([0.0])[0] == expected


class Remembering(WorldModel):
    """The state is the action plus the oldest state of the first window."""

    def __init__(self, spec, history, has_row_carry):
        super().__init__(spec, history, has_row_carry=has_row_carry)
        self.has_row_carry, self.started = has_row_carry, []

    def start(self, window):
        self.started.append(len(window))
        return window[:, :1]

    def step(self, carry, action, outside, draw):
        return carry, Prediction(carry + action)


@pytest.mark.parametrize(("has_row_carry", "started"), [(True, [3]), (False, [3 * 64])])
def test_a_model_starts_once_from_its_whole_window_and_the_reward_keeps_its_past(
    has_row_carry, started
):
    model = Remembering(Spec(states=("s",), actions=(Action("u", -1, 1),)), 6, has_row_carry)
    chosen = {"reward__expression": "next(s) + 10 * prev(s, 2)", "policy__mpc__horizon": 2}
    planner = planner_in(model, policy__gamma=0.5, **chosen)
    planner.model.started.clear()
    window = torch.randn(3, 11, generator=generator(0))
    plan, returns = planner.plan(window)
    assert planner.model.started == started
    rewards = window[:, 0] + plan[..., 0] + 10 * window[:, [6, 8]].T
    torch.testing.assert_close(returns, rewards[0] + 0.5 * rewards[1])


class Geared(LinearModel):
    def step(self, carry, action, outside, draw):
        return super().step(carry, action @ torch.tensor([[-1.0], [0.0], [1.0]]), outside, draw)


def cost_of(state, plan):
    total = 0.0
    for time, action in enumerate(plan):
        total, state = total + 0.95**time * state @ state, A @ state + B[:, 0] * action
    return total


@pytest.mark.parametrize("method", ["shooting", "cem", "mppi"])
def test_with_an_exact_model_it_matches_brute_force(method):
    spec = Spec(states=("x", "v"), actions=(Action("gear", -1, 1, (-1, 0, 1)),))
    own = {"method": method, "horizon": 4, "candidates": 1000}
    planner = planner_in(Geared(spec), **{f"policy__mpc__{k}": v for k, v in own.items()})
    states = np.random.default_rng(0).normal(size=(9, 2))
    plans = list(itertools.product((-1, 0, 1), repeat=4))
    costs = np.array([[cost_of(state, plan) for plan in plans] for state in states])
    assert planner.act(states)[0][:, 0].tolist() == [plans[i][0] for i in costs.argmin(axis=1)]
    np.testing.assert_allclose(-planner.plan(torch.tensor(states).float())[1], costs.min(1), 1e-5)


def test_a_warm_start_refines_the_last_plan():
    spec = Spec(states=("x", "v"), actions=(Action("push", -1, 1),))
    totals = []
    for is_warm in (True, False):
        own = {"policy__mpc__warm_start": is_warm, "policy__mpc__candidates": 16}
        planner, carry = planner_in(LinearModel(spec), **own), None
        states, total = np.random.default_rng(0).normal(0, 4, (20, 2)), 0
        for _ in range(15):
            action, carry = planner.act(states, carry)
            states = states @ A.T + action @ B.T
            total += np.square(states).sum()
        totals.append(total)
    assert totals[0] < totals[1]


def test_it_keeps_to_range_and_rate_and_looks_ahead_by_the_forecast(tmp_path):
    spec = Spec(states=("s",), outside=("goal",), actions=(Action("a", -9, 9),), has_reward=False)
    planner_in(
        Follower(spec, history=2),
        reward__expression="-(next(s) - next(goal)) ** 2",
        policy__max_change=[1],
        policy__action_low=[-2.5],
        policy__action_high=[3],
        policy__mpc__horizon=3,
        policy__mpc__iterations=8,
    ).save(tmp_path)
    planner, carry, actions = rollcast.load_policy(tmp_path), None, []
    for _ in range(4):
        action, carry = planner.act({"s": 0, "goal": -8}, carry)
        actions.append(action.item())
    assert actions == pytest.approx([-1, -2, -2.5, -2.5], abs=0.01)
    assert planner.act([0, 0])[0] == pytest.approx(0, abs=0.1)
    assert planner.act([0, 0], forecast={"goal": [0, 8]})[0] == pytest.approx(1, abs=0.05)
    with pytest.raises(rollcast.RollcastError, match="forecast lacks the column 'goal'"):
        planner.act([0, 0], forecast={"gaol": [1]})
    with pytest.raises(rollcast.RollcastError, match=r"planner cannot be written.*imitation"):
        export_policy(planner, tmp_path / "policy.onnx")


@pytest.mark.parametrize("kind", ["mpc", "imitation"])
def test_with_no_reward_it_is_refused_before_the_model_trains(kind):
    spec = Spec(states=("x", "v"), actions=(Action("push", -1, 1),), has_reward=False)
    chosen = {"model.kind": "delta", "policy.kind": kind, "policy.imitation.teacher": "planner"}
    with pytest.raises(rollcast.RollcastError, match=r"no reward to plan for.*reward\.expression"):
        rollcast.fit_model(tiny(chosen), linear_log(spec=spec))


class Fan(Scripted):
    def step(self, carry, action, outside, draw):
        return carry, Prediction(action[:, :1])


def test_levels_keep_to_range_and_rate_whatever_the_rounding():
    spec = Spec(states=("s",), actions=(Action("fan", 0.1, 0.4, (0.1, 0.2, 0.3, 0.4)),))

    def fan(low=0.1, high=0.4, change=0.1):
        limits = {"policy__action_low": [low], "policy__action_high": [high]}
        lowest = {"reward__expression": "-fan", "policy__max_change": [change]}
        return planner_in(Fan(spec, history=2), **limits, **lowest)

    after_third_level = np.float32([[0, 0, 0, 1, 0, 0]])
    for planner, expected in ((fan(), 0.2), (fan(low=0.34), 0.4)):
        assert planner.plan(torch.tensor(after_third_level))[0][0].item() == pytest.approx(expected)
    with pytest.raises(rollcast.RollcastError, match="none of its levels"):
        fan(0.34, 0.36)
    with pytest.raises(rollcast.RollcastError, match=r"Raise it to 0\.1"):
        fan(change=0.05)


@pytest.mark.parametrize("method", ["shooting", "cem", "mppi"])
@pytest.mark.parametrize(
    ("value", "ends", "expected"), [(1.9, False, 1), (2.1, False, 0), (9, True, 1)]
)
def test_a_terminal_value_counts_once_discounted_unless_the_episode_ends(
    method, value, ends, expected
):
    own = {"policy__mpc__method": method, "policy__mpc__horizon": 1, "policy__gamma": 0.5}
    planner = planner_in(Scripted(SWITCH, ends=ends), **own)
    # Action 1 pays 1 and leads to state 1. Action 0 pays nothing, but state 0 has the value.
    planner.terminal_value = lambda window, carry: value * (1 - window[:, 0])
    assert planner.act([0.0])[0] == expected


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_mppi_weighs_its_elites_alike_at_any_scale_of_rewards(scale):
    optimizer = guided().actor.optimizer
    elites = torch.tensor([1.0, 0.0, -1.0, 0.5]).view(1, 1, 4, 1)
    returns = scale * torch.tensor([[5.0, 4.0, 2.0, -torch.inf]])
    weight = np.exp([0, -1, -3, -np.inf])  # the mean finite shortfall is 1
    mean = np.average(elites.flatten(), weights=weight)
    std = np.average((elites.flatten() - mean) ** 2, weights=weight) ** 0.5
    found = [part.item() for part in optimizer.refit(elites, returns)]
    assert found == pytest.approx([mean, mean, std], rel=1e-4)


def guided(**changes):
    own = {"method": "mppi", "value": True, "horizon": 1, "candidates": 16, "elites": 1} | changes
    chosen = {"policy.kind": "mpc", "policy.updates": 20, "policy.dhmbpo.width": 8}
    chosen = tiny(chosen | {f"policy.mpc.{key}": value for key, value in own.items()})
    rollouts = linear_rollouts(100)
    model = rollcast.fit_model(tiny({"model.kind": "ensemble"}), rollouts).model()
    return rollcast.fit_policy(chosen, rollouts, model)


def test_a_guided_plan_ends_in_the_critics_value_and_the_policy_proposes_some(tmp_path):
    learner = guided()
    learner.save(tmp_path)
    planner, window = rollcast.load_policy(tmp_path), torch.tensor([[0.3, -0.2]])
    plans = torch.full((1, 1, 16, 1), 0.25)
    returns, taken = planner.score(*planner.starts(window), torch.empty(1, 1, 0), plans)
    assert (taken.flatten() == 0.25).tolist() == [True] * 14 + [False] * 2

    planner.gamma = 0
    gained = returns - planner.score(*planner.starts(window), torch.empty(1, 1, 0), plans)[0]
    step = window.expand(16, -1), window.expand(16, -1), taken[0, 0], torch.empty(16, 0)
    rng = generator(0, "plans")
    torch.randn(2, 1, generator=rng)  # the proposals' noise
    after = planner.world.step(*step, rng).window
    action = learner.guide.actor(after, torch.empty(16, 0))[0]
    value = learner.guide.critic(after, action).mean(dim=0)
    torch.testing.assert_close(gained[0], learner.settings.gamma * value)
    assert value.std() > 0


def test_online_a_planners_guide_learns_exactly_what_it_would_alone(tmp_path):
    chosen = {"model.kind": "ensemble", "online.rounds": 2, "policy.dhmbpo.width": 8}
    alone = learn(tiny(chosen | {"policy.kind": "dhmbpo"}), tmp_path / "alone").learner.actor
    chosen |= {"policy.kind": "mpc", "policy.mpc.value": True, "policy.mpc.horizon": 1}
    planner = learn(tiny(chosen), tmp_path / "guided").learner.actor
    torch.testing.assert_close(planner.guide.actor.state_dict(), alone.state_dict(), rtol=0, atol=0)


def test_a_guided_planner_scores_by_the_members_mean_so_that_no_plan_is_lucky():
    planner, window = guided().actor, torch.tensor([[0.3, -0.2]])
    planner.gamma, model = 0, planner.model
    returns = planner.score(
        *planner.starts(window), torch.empty(1, 1, 0), torch.full((1, 1, 16, 1), 0.25)
    )[0]
    rows = torch.tensor([0.3, -0.2, 0.25]).expand(model.members, 1, 3)
    rewards = planner.world.reward_scale * model.rollout(rows, with_noise=False)[0][..., 0]
    torch.testing.assert_close(returns[0, :14], rewards.mean().expand(14))
    assert rewards.std() > 1e-3
