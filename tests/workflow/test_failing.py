"""A policy that collapses, or never learns."""

import gymnasium as gym
import numpy as np
import pytest
import torch

import rollcast
from rollcast.evaluation.summary import describe_returns
from support import DREAMER, learn, tiny


class Lottery(gym.Env):
    """One step, which pays the action. The seeds of the rounds' scores pay `luck` times as much."""

    observation_space = action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, luck=1):
        self.luck = luck

    def reset(self, *, seed=None, options=None):
        self.seed = seed
        return np.zeros(1, np.float32), {}

    def step(self, action):
        pay = float(action[0]) * (self.luck if 10_000 <= self.seed < 20_000 else 1)
        info = {"is_success": action[0] > 0 and self.seed % 4 == 0}
        return np.zeros(1, np.float32), pay, True, False, info


class Constant(rollcast.NetworkActor):
    def __init__(self, spec):
        super().__init__(spec)
        self.level = torch.nn.Buffer(torch.zeros(1))

    def forward(self, observation, carry, rng=None):
        return self.level.repeat(len(observation), 1), carry


class Scripted(rollcast.Learner):
    kept = ("actor",)

    def build(self):
        self.actor = Constant(self.spec)

    def fit(self, rollouts, model, updates, round):
        self.actor.level[0] = self.settings.custom["levels"][round]
        yield self.report({}, 1, 1)


def scripted(levels, changes):
    task = {"env.id": f"{__name__}:Lottery", "collect.steps": 5, "evaluate.episodes": 20}
    method = {"model.kind": "none", "policy.kind": f"{__name__}:Scripted"}
    online = {"online.rounds": len(levels) - 1, "online.evaluate_every": 1}
    return tiny(task | method | online | {"policy.custom.levels": levels} | changes)


@pytest.mark.parametrize(
    ("changes", "delivered"),
    [
        ({}, 0.75),
        ({"online.evaluate_every": 2}, 0.25),
        ({"online.evaluate_every": None}, -0.5),
        ({"reward.expression": "-abs(action_0)"}, 0.125),
        ({"env.kwargs.luck": -1}, -0.5),  # -1 scores best, and loses on new seeds
    ],
)
def test_an_earlier_policy_is_delivered_if_it_beats_the_last_on_new_seeds(
    changes, delivered, tmp_path
):
    learn(scripted([0.125, 0.75, 0.25, -1, -0.25, -0.5], changes), tmp_path).save(tmp_path)
    assert rollcast.load_policy(tmp_path).act([0])[0] == delivered


@pytest.mark.parametrize("method", [DREAMER, {"model.kind": "delta", "policy.kind": "mpc"}])
def test_only_an_earlier_policy_that_reads_its_models_state_brings_that_model(
    method, tmp_path, monkeypatch
):
    monkeypatch.setattr("rollcast.workflow.steps.best.is_clearly_positive", lambda gains: True)
    brief = {"model.updates": 2, "env.time_limit": 8, "policy.mpc.horizon": 2}
    settings = tiny(method | brief | {"online.rounds": 1, "online.evaluate_every": 2})
    learn(settings, first := tmp_path / "first").save(tmp_path)
    for name, is_earlier in (("policy", True), ("model", method is DREAMER)):
        now, then = ((folder / f"{name}.safetensors").read_bytes() for folder in (tmp_path, first))
        assert (now == then) == is_earlier


@pytest.mark.parametrize(("level", "rate"), [(0.9, 0.25), (0.0, 0.0)])
def test_the_scores_and_the_report_set_the_policy_beside_random_play(level, rate, tmp_path):
    settings = scripted([level], {"online.evaluate_every": None})
    rollouts = rollcast.collect(settings)
    policy = rollcast.fit_policy(settings, rollouts).actor
    found = rollcast.evaluate(settings, rollouts, None, policy)
    found.save(tmp_path)
    metrics, summary = found.metrics, describe_returns(found.metrics)
    assert 0 < abs(metrics["random_return_mean"]) < 0.3 and metrics["success_rate"] == rate
    assert ("not clearly better than random play" in summary) == (level == 0)
    assert f"succeeds in {rate:.0%}" in (tmp_path / "report.html").read_text()
