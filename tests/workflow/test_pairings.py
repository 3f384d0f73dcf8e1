"""Every model with every policy and every bonus."""

import itertools
import math

import pytest

import rollcast
from plants import spec_for
from rollcast.defaults import defaults_for_log
from rollcast.settings.pairings import BONUSES, MODELS, POLICIES
from rollcast.workflow.steps.policy import new_learner
from support import DREAMER, PPO, learn, tiny

SMALL = {key: value for key, value in (DREAMER | PPO).items() if key.count(".") > 1} | {
    "env.time_limit": 8,
    "collect.steps": 60,
    "model.updates": 2,
    "model.statespace.order": 3,
    "model.statespace.units": 0,
    "policy.updates": 1,
    "policy.ppo.horizon": 3,
    "policy.mpc.horizon": 2,
    **{f"policy.{k}.{size}": 8 for k in ("iql", "rebrac", "dqn") for size in ("width", "batch")},
    "policy.dhmbpo.batch": 8,
    "policy.dhmbpo.start_horizon": 2,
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
WINDOWED = ("ddppo", "ensemble", "statespace", "auto", "delta", "history", "latent")


def makes_sense(model, policy, bonus):
    """Written apart from the table that it checks."""
    models = {"svg": WINDOWED, "mbpo": WINDOWED, "steve": WINDOWED[:4], "dreamer": ["rssm"]}
    models["dhmbpo"] = models["pid"] = WINDOWED
    models["auto"] = WINDOWED[:4]
    if model not in models.get(policy, MODELS) or (model, policy) == ("none", "mpc"):
        return False
    if policy in ("mpc", "pid", "auto", "imitation", "none"):
        return bonus == "none"
    return bonus != "acb" or policy == "ppo"


def chosen(model, policy, bonus):
    kinds = {"model.kind": model, "policy.kind": policy, "bonus.kind": bonus}
    teacher = {"policy.imitation.teacher": "logged" if model == "none" else "planner"}
    goal = {"reward.track": {"obs_2": 0}} if policy == "pid" else {}
    return tiny(
        SMALL | kinds | teacher | goal | {"history": 2 if model == "history" or goal else 1}
    )


PAIRINGS = list(itertools.product(MODELS, POLICIES, BONUSES))


@pytest.mark.parametrize(("model", "policy", "bonus"), [p for p in PAIRINGS if makes_sense(*p)])
def test_an_allowed_pairing_runs_from_end_to_end(model, policy, bonus, tmp_path, hasty_tuning):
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


@pytest.mark.parametrize(
    ("model", "policy", "key", "warning"),
    [
        ("ensemble", "mpc", "cloning", "policy.cloning has no effect with policy.kind mpc"),
        ("ensemble", "sac", "penalty", "policy.penalty has no effect with policy.kind sac"),
        *((m, "svg", "penalty", f"model.kind {m} reports no uncertainty") for m in WINDOWED[4:]),
        ("ensemble", "mpc", "penalty", None),
        ("delta", "svg", "cloning", None),
    ],
)
def test_a_setting_with_no_effect_is_named_and_not_refused(model, policy, key, warning, caplog):
    settings = tiny({"model.kind": model, "policy.kind": policy, f"policy.{key}": 0.3})
    new_learner(settings, spec_for())
    assert warning in caplog.text if warning else not caplog.text
    written = defaults_for_log(1000, 1, {"model": {"kind": model}, "policy": {"kind": policy}})
    assert (key in written["policy"]) == (not warning)
