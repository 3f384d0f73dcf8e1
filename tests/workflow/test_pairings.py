"""Every model with every policy and every bonus."""

import itertools
import math

import pytest

import rollcast
from rollcast.settings.pairings import BONUSES, MODELS, POLICIES
from support import DREAMER, PPO, learn, tiny

SMALL = {key: value for key, value in (DREAMER | PPO).items() if key.count(".") > 1} | {
    "env.time_limit": 8,
    "collect.steps": 60,
    "model.updates": 2,
    "policy.updates": 1,
    "policy.ppo.horizon": 3,
    "policy.mpc.horizon": 2,
    "policy.mpc.candidates": 9,
    "bonus.rnd.updates": 1,
    "bonus.acb.updates": 1,
    "online.rounds": 1,
    "online.steps_per_round": 10,
    "online.model_updates": 1,
    "online.policy_updates": 1,
    "evaluate.episodes": 2,
    "evaluate.horizons": [1, 2],
}
WINDOWED = ("ddppo", "ensemble", "delta", "history", "latent")


def makes_sense(model, policy, bonus):
    """Written apart from the table that it checks."""
    models = {"svg": WINDOWED, "mbpo": WINDOWED, "steve": WINDOWED[:2], "dreamer": ["rssm"]}
    if model not in models.get(policy, MODELS) or (model, policy) == ("none", "mpc"):
        return False
    if policy in ("mpc", "imitation", "none"):
        return bonus == "none"
    return bonus != "acb" or policy == "ppo"


def chosen(model, policy, bonus):
    kinds = {"model.kind": model, "policy.kind": policy, "bonus.kind": bonus}
    teacher = {"policy.imitation.teacher": "logged" if model == "none" else "planner"}
    return tiny(SMALL | kinds | teacher | {"history": 2 if model == "history" else 1})


PAIRINGS = list(itertools.product(MODELS, POLICIES, BONUSES))


@pytest.mark.parametrize(("model", "policy", "bonus"), [p for p in PAIRINGS if makes_sense(*p)])
def test_an_allowed_pairing_runs_from_end_to_end(model, policy, bonus, tmp_path):
    settings = chosen(model, policy, bonus)
    learn(settings, tmp_path / "first").save(tmp_path)
    metrics = rollcast.evaluate(
        settings,
        rollcast.open_rollouts(tmp_path),
        None if model == "none" else rollcast.load_model(tmp_path),
        None if policy == "none" else rollcast.load_policy(tmp_path),
    ).metrics
    assert metrics["env_steps"] == 70
    assert ("forecast" in metrics) == (model != "none")
    assert math.isfinite(metrics.get("return_mean", math.nan)) == (policy != "none")


def test_every_other_pairing_is_refused_with_its_reason_and_a_way_out():
    for model, policy, bonus in (p for p in PAIRINGS if not makes_sense(*p)):
        culprit = bonus if makes_sense(model, policy, "none") else model
        message = (
            f"'{policy}' cannot learn .*kind '{culprit}': it \\w+.*\\. Set .* or policy.kind to"
        )
        with pytest.raises(rollcast.RollcastError, match=message):
            chosen(model, policy, bonus)
