from functools import cache, partial

import gymnasium
import numpy as np
import pytest
import torch
from torch.nn.utils import parameters_to_vector

import rollcast
from plants import LinearModel, linear_rollouts, spec_for
from rollcast.actors.critic import BoundedCritic
from rollcast.goals import mujoco
from rollcast.learners.dhmbpo import expansion, trusted_range
from rollcast.learners.experience import Steps
from rollcast.learners.imagination import Scene
from rollcast.nets.clipping import clip_row_gradients
from rollcast.nets.device import generator
from support import tiny


def prepared(changes=None, rollouts=None, **model):
    rollouts = rollouts or linear_rollouts(100)
    chosen = {"policy.kind": "dhmbpo", "policy.updates": 2, "policy.dhmbpo.width": 8}
    settings = tiny(chosen | {"policy.reward_scale": 1, "policy.gamma": 0.9} | (changes or {}))
    return rollcast.fit_policy(settings, rollouts, LinearModel(rollouts.spec, **model))


def test_the_expansion_by_hand():
    reward, terminated = torch.tensor([[1.0, 1], [2, 2]]), torch.tensor([[0.0, 1], [0, 0]])
    log_prob = torch.tensor([[99.0, 99], [-3, -3], [-5, -5]])
    gained, weight = expansion(Steps(None, None, reward, None, terminated), log_prob, 0.1, 0.5)
    # 1 + (0.3 + 2) / 2 + 0.5 / 4, or only the first reward where the first step terminates.
    assert (gained.tolist(), weight.tolist()) == (pytest.approx([2.275, 1]), [0.25, 0])


def test_the_unclipped_actor_gradient_matches_finite_differences():
    learner = prepared({"policy.updates": 20})
    learner.clipped = lambda scene: scene
    learner.live.double(), learner.critic.double()
    window = learner.imagination.data.window[:8].double()

    def objective():
        return learner.expand(window, torch.arange(8), generator(1))[0].mean()

    for weight in learner.live.parameters():
        direction = torch.randn(weight.shape, generator=generator(2), dtype=torch.float64) * 1e-7
        slope = (torch.autograd.grad(objective(), weight)[0] * direction).sum()
        with torch.no_grad():
            weight += direction
            above = objective()
            weight -= 2 * direction
            torch.testing.assert_close(slope, (above - objective()) / 2, rtol=1e-4, atol=0)


@pytest.mark.parametrize("unit", [1, 1000])
def test_a_gradient_is_cut_to_four_upper_quartiles_whatever_the_units(unit):
    deviation, rows = torch.tensor([1.0, unit]), torch.ones(8, 2, requires_grad=True)
    given = torch.tensor([[0.0, 0], [1, 0], [0, 2], [3, 0], [0, 4], [3, 4], [-6, 8], [0, 900]])
    clipped = clip_row_gradients(rows, deviation)
    clipped.backward(given / deviation)
    given[-1, 1] = 40
    torch.testing.assert_close((clipped, rows.grad * deviation), (rows, given))


def test_one_steep_rollout_does_not_decide_the_actors_gradient():
    learner = prepared()
    window, rows = learner.imagination.data.window[:16], torch.arange(16)
    window = window.clone().requires_grad_()
    scene = learner.clipped(Scene(window, window, rows))
    ((scene.window + scene.carry) * (1 + 1e6 * (rows == 0))[:, None]).sum().backward()
    assert window.grad[0].tolist() == pytest.approx([8, 8]) and (window.grad[1:] == 2).all()


def test_the_actor_takes_the_live_mean_and_the_target_the_clipped_minimum():
    learner = prepared({"policy.dhmbpo.horizon": 1})
    learner.agent.alpha, critic = 0.0, learner.critic
    critic.bounds[:] = torch.tensor([0.0, 20.0])
    for net, outputs in ((critic.live, [0.0, 3.0]), (critic.slow, [0.5, -4.0])):
        net.layers[-1][0].data.zero_()
        net.layers[-1][1].data[:, 0, 0] = torch.tensor(outputs)
    value, found = learner.expand(torch.tensor([[1.0, 1.0]]), torch.tensor([0]), generator(0))
    assert (value.item(), found.target.item()) == pytest.approx((-2 + 0.9 * 25, -2 + 0.9 * 0))


@pytest.mark.parametrize(("highest", "second"), [(9, 2), (1.7, 1.7 + 0.17 + 0.017)])
def test_starts_follow_the_model_near_the_record_until_it_terminates(highest, second):
    rollouts = linear_rollouts(100)
    rollouts.observation[:] = [0, 10]  # the first state goes 2, then 3.4 give or take 0.1
    learner = prepared({"policy.dhmbpo.batch": 21}, rollouts, limit=3)
    learner.window_range = trusted_range(torch.tensor([[0.0, -20], [highest, 20]]))
    windows, _ = learner.imagine_starts(5, generator(0))
    assert windows[:, 0].tolist() == pytest.approx(np.repeat([0, second], 5))


@pytest.mark.parametrize("is_given", [False, True])
def test_only_under_a_learned_reward_do_rollouts_stay_near_the_record(is_given):
    rollouts = linear_rollouts(100)
    rollouts.reward[:] = np.linspace(-10, 0, 100)
    given = {"reward.expression": "-obs_0"} if is_given else {}
    learner = prepared({"policy.dhmbpo.horizon": 1} | given, rollouts)
    found = learner.expand(torch.tensor([[500.0, 0]]), torch.tensor([0]), generator(0))[1]
    assert found.reward.item() == pytest.approx(-500 if is_given else -11, rel=0.03)
    far = torch.tensor([[500.0, 0]])
    after = learner.clipped(Scene(far, far, torch.tensor([0])))
    assert (after.window[0, 0] == after.carry[0, 0] == 500) if is_given else after.carry.max() < 10


@pytest.mark.parametrize(("round", "share"), [(0, 1), (5, 0.5), (100, 0.25)])
def test_the_delivered_policy_averages_the_fits_and_the_newest_explores(round, share):
    learner, rollouts = prepared(), linear_rollouts(100)
    before = parameters_to_vector(learner.actor.parameters())
    list(learner.fit(rollouts, LinearModel(rollouts.spec), 5, round))
    newest, after = (
        parameters_to_vector(actor.parameters()) for actor in (learner.explorer(), learner.actor)
    )
    assert (newest - before).abs().max() > 1e-4
    torch.testing.assert_close(after, (1 - share) * before + share * newest, atol=1e-6, rtol=0)


def test_new_scales_of_the_observations_leave_the_average_as_it_was():
    learner, rollouts = prepared(), linear_rollouts(100)
    rollouts.observation[:] = 3 * rollouts.observation + 1
    before = learner.actor.best(window := torch.ones(1, 2))
    list(learner.fit(rollouts, LinearModel(rollouts.spec), 0, 100))
    torch.testing.assert_close(learner.actor.best(window), before)


def test_a_state_with_one_actor_goes_on_from_that_one():
    trained, fresh = prepared({"policy.updates": 5}), prepared()
    fresh.load_state_dict({k: v for k, v in trained.state_dict().items() if k != "live"})
    torch.testing.assert_close(fresh.explorer().state_dict(), trained.actor.state_dict())


def test_the_bounds_start_at_the_rewards_quantiles_and_then_creep():
    critic = BoundedCritic(spec_for(), 1, 2, [4])
    critic.track(torch.arange(300.0).flip(0), gamma=0.5)
    assert critic.bounds.tolist() == [6, 592]
    critic.track(torch.zeros(300), gamma=0.5)
    assert critic.bounds.tolist() == pytest.approx([6 * 0.9997, 592 * 0.9997])


@pytest.mark.parametrize("kind", ["dhmbpo", "sac"])
def test_the_temperature_steers_to_the_target_entropy(kind):
    own = {"learn_temperature": True, "temperature": 0.1, "bounded_critic": True}
    chosen = {f"policy.{kind}.{key}": value for key, value in own.items()} | {"policy.kind": kind}
    low, high = (prepared(chosen | {f"policy.{kind}.target_entropy": h}) for h in (-3, 0.68))
    assert low.agent.alpha < 0.1 < high.agent.alpha
    assert low.critic.bounds[0] < low.critic.bounds[1]


def test_no_gradient_flows_through_the_learned_termination():
    settings = tiny({"env.id": "InvertedPendulum-v5", "model.kind": "ensemble"})
    model = rollcast.fit_model(settings, rollcast.collect(settings)).model()
    action = torch.zeros(4, 1, requires_grad=True)
    predicted = model.step(torch.zeros(4, 4), action, action[:, :0], rollcast.Draw(generator(0)))[1]
    assert predicted.observation.requires_grad and not predicted.termination.requires_grad


@pytest.mark.parametrize("task", ["Hopper", "Walker2d", "Ant", "Humanoid", "InvertedPendulum"])
def test_a_given_termination_is_the_tasks_own(task):
    env, found = gymnasium.make(f"{task}-v5"), []
    env.reset(seed=0), env.action_space.seed(0)
    while sum(ended for _, ended in found) < 5:
        observation, _, terminated, truncated, _ = env.step(env.action_space.sample())
        found.append((observation, terminated))
        if terminated or truncated:
            env.reset()
    observations, expected = map(np.array, zip(*found, strict=True))
    rule = getattr(mujoco, task.replace("dP", "d_p").lower())
    assert rule(torch.tensor(observations)).tolist() == expected.tolist()


def test_the_update_compiles_whole_and_once_for_all_rounds(monkeypatch):
    """A new graph in each round would cost far more than compiling saves."""
    graphs = []
    traced = partial(
        torch.compile, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True
    )
    monkeypatch.setattr("rollcast.nets.compiler._compile", cache(traced))
    monkeypatch.setattr("rollcast.nets.device.has_compiler", lambda: True)
    chosen = {"model.kind": "ensemble", "policy.kind": "dhmbpo", "policy.dhmbpo.horizon": 1}
    chosen |= {"bonus.kind": "rnd", "bonus.fade": 1000, "compute.compile": True}
    settings, learner, weights = tiny(chosen | {"policy.updates": 1}), None, set()
    for round, rows in enumerate([100, 150, 200]):
        rollouts = linear_rollouts(rows)
        model = rollcast.fit_model(settings, rollouts).model()
        learner = rollcast.fit_policy(settings, rollouts, model, learner=learner, round=round)
        weights.add(learner.bonus.weight)
    assert len(weights) == 3
    assert len(graphs) == 3 and learner.optimizers["actor"].gradient_norm() > 0
