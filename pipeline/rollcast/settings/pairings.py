"""Which settings go together, as far as the facts in `kinds.py` and the data tell."""

import re
from collections.abc import Sequence
from typing import Any

from rollcast.errors import RollcastError, require_one_each, suggest
from rollcast.settings import kinds
from rollcast.settings.fields import REFERENCE
from rollcast.settings.kinds import BONUSES, MODELS, POLICIES, Kind, having
from rollcast.settings.params import Settings
from rollcast.settings.reward import RewardSettings

MAX_LOOPS = 40  # the memory of a design and its report grows with the square of this


def check_pairings(settings: Settings, has_rollouts: bool = False) -> None:
    _check_kinds(settings)
    _check_sources(settings, has_rollouts or bool(settings.data.files))
    _check_windows(settings)
    _check_tracking(settings)
    if settings.is_on_policy:
        _check_on_policy(settings)
    if settings.bonus.kind != "none":
        _check_bonus(settings)


def check_spaces(settings: Settings, spaces: Any) -> None:
    """The part of the check that must wait for the data's `Spec`, which is of a later layer."""
    model, policy = settings.model.kind, settings.policy.kind
    has_reward = spaces.has_reward or settings.reward.is_given
    check_tracked_columns(settings.reward, spaces)
    loops = max(len(settings.reward.track), len(spaces.actions))
    if settings.reward.is_control and policy != "none" and loops > MAX_LOOPS:
        raise RollcastError(
            f"reward.track: a controller can have {MAX_LOOPS} setpoints and {MAX_LOOPS} actions, "
            f"and this one would have {len(settings.reward.track)} and {len(spaces.actions)}. Make "
            "a project of each part of the unit, with the actions of its neighbours under "
            "data.outside."
        )
    if spaces.is_discrete and len(spaces.actions) > 1 and policy == "dreamer":
        raise RollcastError(
            f"policy.kind {policy!r} needs continuous actions, or a single discrete one. "
            "Choose another kind, or make all but one of the columns outside inputs."
        )
    if spaces.is_discrete and settings.policy.plans and settings.policy.facts.law:
        raise RollcastError("policy.mpc.method 'qp' needs continuous actions. Set it to cem.")
    if settings.policy.plans and not has_reward:
        raise RollcastError(
            "the planner has no reward to plan for, since the data records none. Give one as "
            "reward.expression or reward.function."
        )
    if names := spaces.action_names:
        require_one_each("policy.action_low", settings.policy.action_low, names)
        require_one_each("policy.max_change", settings.policy.max_change, names)
        _check_action_spans(settings, spaces)
    if spaces.is_discrete and has_reward and kinds.DISCRETE not in settings.policy.facts.has:
        raise RollcastError(
            f"policy.kind {policy!r} needs continuous actions, and these are discrete. "
            f"Set it to {_either(having(POLICIES, kinds.DISCRETE))}."
        )
    if spaces.is_discrete and settings.policy.plans and settings.policy.mpc.value:
        raise RollcastError("policy.mpc.value needs continuous actions. Set it to false.")
    if spaces.pixels and not _reads_images(settings):
        raise RollcastError(
            f"the observation holds an image, which {model} with {policy} cannot read. Use "
            "model.kind rssm with policy.kind dreamer, or none with dqn or ppo, or give an "
            "environment the wrapper FlattenObservation."
        )
    if spaces.pixels and policy == "ppo" and settings.policy.warm_start:
        raise RollcastError("policy.warm_start cannot show images to ppo. Set it to 0.")
    if spaces.pixels and policy in ("ppo", "dqn") and settings.history > 1:
        raise RollcastError(
            "history cannot hold images. Set it to 1, and stack frames with the wrapper "
            "FrameStackObservation or use ppo with policy.ppo.memory."
        )


def cautions(model: Kind, policy: Kind) -> list[str]:
    """The keys of `policy` that keep this pair near its data."""
    usable = [kinds.CLONING, kinds.PENALTY] if kinds.UNCERTAINTY in model.has else [kinds.CLONING]
    return [key for key in usable if key in policy.has]


def idle_cautions(settings: Settings) -> list[str]:
    """A sentence on each that is set in vain. They are not refused, since `init` writes them."""
    model, policy = settings.model, settings.policy
    return [
        f"policy.{key} has no effect, since model.kind {model.kind} reports no uncertainty."
        if key in policy.facts.has
        else f"policy.{key} has no effect with policy.kind {policy.kind}."
        for key in (kinds.PENALTY, kinds.CLONING)
        if getattr(policy, key) and key not in cautions(model.facts, policy.facts)
    ]


def _reads_images(settings: Settings) -> bool:
    """A built-in model shows them only in its latent state, which the policy must then read."""
    model, policy = settings.model.facts.has, settings.policy.facts.has
    is_hidden = settings.model.kind in having(MODELS, kinds.LATENT) and kinds.LATENT not in policy
    return kinds.IMAGES in model and kinds.IMAGES in policy and not is_hidden


def _check_kinds(settings: Settings) -> None:
    for key, known in kinds.TABLES.items():
        kind = getattr(settings, key).kind
        if kind not in known and not re.fullmatch(REFERENCE, kind):
            raise RollcastError(f"{key}.kind: there is no kind {kind!r}. {suggest(kind, known)}")
    model, policy, bonus = settings.model, settings.policy, settings.bonus
    if (need := policy.facts.needs) and need not in model.facts.has:
        policies = [name for name, p in POLICIES.items() if p.needs in (None, *model.facts.has)]
        raise RollcastError(
            f"policy.kind {policy.kind!r} cannot learn inside model.kind {model.kind!r}: "
            f"{kinds.REASONS[need]}. Set model.kind to {_either(having(MODELS, need))}, "
            f"or policy.kind to {_either(policies)}."
        )
    if (need := bonus.facts.needs) and need not in policy.facts.has:
        bonuses = [name for name, b in BONUSES.items() if b.needs in (None, *policy.facts.has)]
        raise RollcastError(
            f"policy.kind {policy.kind!r} cannot learn from bonus.kind {bonus.kind!r}: "
            f"{kinds.REASONS[need]}. Set bonus.kind to {_either(bonuses)}, "
            f"or policy.kind to {_either(having(POLICIES, need))}."
        )
    if policy.max_change and kinds.MAX_CHANGE not in policy.facts.has:
        raise RollcastError(
            f"policy.max_change does not work with {policy.kind}. Remove it, or use "
            f"{_either(having(POLICIES, kinds.MAX_CHANGE)[:-1])}."
        )
    for key, is_set, traits in (
        ("warm_start", policy.warm_start, {kinds.CRITICS, kinds.REWARDS}),
        ("uncertainty 'value'", policy.uncertainty == "value", {kinds.CRITICS}),
    ):
        if is_set and traits.isdisjoint(policy.facts.has):
            able = [name for name, kind in POLICIES.items() if traits & {*kind.has} and kind.code]
            raise RollcastError(
                f"policy.{key} does not work with {policy.kind}. Remove it, or use {_either(able)}."
            )
    has_window = kinds.WINDOW in model.facts.has
    if policy.plans and kinds.PREDICTS not in model.facts.has:
        raise RollcastError(
            "policy.imitation.teacher 'planner' needs a model to plan in. Set model.kind to "
            f"{_either(having(MODELS, kinds.PREDICTS))}, or the teacher to logged."
        )
    if policy.plans and policy.mpc.value and not (policy.kind == "mpc" and has_window):
        raise RollcastError(
            "policy.mpc.value needs policy.kind mpc, and model.kind "
            f"{_either(having(MODELS, kinds.WINDOW))}. Change those, or set it to false."
        )
    learns_reward = getattr(getattr(model, model.kind, None), "reward_weight", True)
    needs_reward = policy.kind != "none" and policy.needs_reward
    if needs_reward and not learns_reward and not settings.reward.is_given:
        raise RollcastError(
            f"model.{model.kind}.reward_weight is 0, so the model predicts no reward. Raise it, or "
            "give one as reward.expression or reward.function."
        )


def _check_sources(settings: Settings, has_data: bool) -> None:
    if not has_data and settings.env.id is None:
        raise RollcastError("there is nothing to learn from. Set env.id, data.files or both.")
    if not has_data and settings.collect.steps == 0 and not settings.is_on_policy:
        raise RollcastError("collect.steps is 0 and data.files is empty. Raise or fill one.")
    if settings.online.is_on and settings.env.id is None:
        key, off = ("rounds", "0") if settings.online.rounds else ("env_steps", "null")
        raise RollcastError(f"online.{key} needs an environment. Set env.id, or {key} to {off}.")
    settings.online.max_rounds(0 if has_data else settings.collect.steps)
    if settings.online.evaluate_every and settings.policy.kind == "none":
        raise RollcastError("online.evaluate_every has no policy to score. Set it to null.")


def _check_windows(settings: Settings) -> None:
    rows_needed = 1 + max((column.back for column in settings.reward.columns), default=0)
    if rows_needed > settings.history:
        raise RollcastError(
            f"reward.expression looks {rows_needed - 1} row(s) back, and history is "
            f"{settings.history}. Raise history to {rows_needed}."
        )
    if settings.policy.max_change and settings.history < 2:
        raise RollcastError("policy.max_change needs the last action in view. Raise history to 2.")
    model = settings.model
    blocks = model.facts.blocks
    rotates = "statespace" in blocks or ("ensemble" in blocks and model.ensemble.loss_steps)
    uses_blocks = settings.collect.holdout_share and kinds.WINDOW in model.facts.has
    if uses_blocks and not rotates and settings.history > settings.collect.holdout_block:
        raise RollcastError(
            f"history is {settings.history}, so no window fits in a holdout block. "
            f"Raise collect.holdout_block to {4 * settings.history} or so."
        )


def _check_tracking(settings: Settings) -> None:
    reward, policy = settings.reward, settings.policy
    if policy.facts.law and not reward.track:
        *_, (key, value) = ({"kind": policy.kind} | dict(policy.facts.when)).items()
        raise RollcastError(
            f"policy.{key} {value!r} needs a setpoint. Give one with --track or reward.track."
        )
    if not reward.is_control or policy.kind == "none":
        return
    if kinds.WINDOW not in settings.model.facts.has:
        raise RollcastError(
            "reward.track and reward.limits need a model for their observer. Set model.kind to "
            f"{_either(having(MODELS, kinds.WINDOW))}."
        )
    if settings.history < 2:
        raise RollcastError("reward.track and reward.limits weigh moves. Raise history to 2.")
    if settings.env.id and reward.setpoint_names:
        raise RollcastError(
            f"env.id gives no setpoint {reward.setpoint_names[0]!r}. Give reward.track a number "
            "for it, or set env.id to null."
        )


def check_pid_limits(settings: Settings) -> None:
    """Apart from the other checks, so that a project that was stored with such a limit opens."""
    for limit in settings.reward.bounds if settings.policy.kind == "pid" else ():
        if limit.state not in settings.reward.track:
            raise RollcastError(
                f"reward.limits: a PID cannot keep {limit}, since it only follows the setpoints of "
                "other states. Set policy.kind to mpc, or drop the limit."
            )


def _check_action_spans(settings: Settings, spaces: Any) -> None:
    """A faceplate's percent are those of the action's span, which is 100 only by default."""
    ends = zip(settings.policy.action_low, settings.policy.action_high, strict=False)
    others = {
        name
        for name, (low, high) in zip(spaces.action_names, ends, strict=False)
        if low is not None and high is not None and high - low != 100
    }
    for state, typed in settings.reward.installed.items():
        actions = {typed["action"]} if "action" in typed else {*spaces.action_names}
        if "span" in typed and "action_span" not in typed and actions <= others:
            raise RollcastError(
                f"reward.installed.{state} needs an action_span, since its action's range is not "
                "100 wide. Give the width that the faceplate counts as 100%."
            )


def check_tracked_columns(reward: RewardSettings, spaces: Any) -> None:
    """Like `check_spaces`."""
    named = [("track", name) for name in reward.track]
    for key, name in named + [("limits", limit.state) for limit in reward.bounds]:
        if name not in spaces.states:
            is_action = key == "limits" and name in spaces.action_names
            advice = "Bound an action with policy.action_low and action_high."
            advice = advice if is_action else suggest(name, spaces.states)
            raise RollcastError(f"reward.{key}: {name!r} is no state. {advice}")
    for state in reward.installed:
        if (action := reward.faceplate(state).action) and action not in spaces.action_names:
            advice = suggest(action, spaces.action_names)
            raise RollcastError(f"reward.installed.{state}: {action!r} is no action. {advice}")
        if action and spaces.is_discrete:
            raise RollcastError("reward.installed: a PID needs continuous actions. Remove it.")
    for name in reward.setpoint_names:
        if name in (*spaces.observed, *spaces.action_names):
            raise RollcastError(
                f"reward.track: the model reads {name!r}, and a setpoint is no input of the plant. "
                "List it in data.setpoints, and give it no other role."
            )


def _check_on_policy(settings: Settings) -> None:
    online, copies = settings.online, settings.env.copies
    if not online.is_on:
        raise RollcastError(
            "policy.kind 'ppo' with model.kind 'none' learns only from fresh steps. Set "
            "online.rounds, or a model.kind for it to learn inside."
        )
    if online.steps_per_round % copies:
        raise RollcastError(
            f"online.steps_per_round is {online.steps_per_round}, and ppo needs as many steps from "
            f"each of the {copies} env.copies. Set it to a multiple of {copies}."
        )
    if online.policy_every != 1:
        raise RollcastError(
            "online.policy_every must be 1, since ppo learns from every round. "
            "Raise online.steps_per_round instead."
        )


def _check_bonus(settings: Settings) -> None:
    bonus, model = settings.bonus, settings.model.kind
    if not (settings.online.is_on or bonus.fade):  # one that fades starts with the rounds
        raise RollcastError(
            f"bonus.kind {bonus.kind!r} needs online.rounds: offline it would reward leaving the "
            "data. Set some rounds, or bonus.kind to none."
        )
    for key, value in (("mode", "new"), ("scaling", "return")):
        if kinds.ON_POLICY not in settings.policy.facts.has and getattr(bonus, key) == value:
            raise RollcastError(f"bonus.{key} {value!r} needs policy.kind ppo. Set it to null.")
    if bonus.kind != "rnd":
        return
    if settings.policy.facts.needs == kinds.LATENT:
        if bonus.rnd.input not in (None, "latent") or bonus.encoder not in ("policy", "model"):
            raise RollcastError(
                "under dreamer, rnd reads the model's latent state. Remove bonus.rnd.input and "
                "bonus.encoder."
            )
    elif bonus.rnd.input in (None, "observation"):
        if bonus.encoder != "policy":
            raise RollcastError(
                "bonus.encoder is set, but rnd reads observations. Set bonus.rnd.input to latent "
                "or observation_latent."
            )
    elif bonus.encoder == "model" and kinds.LATENT not in settings.model.facts.has:
        raise RollcastError(
            f"bonus.encoder: model.kind {model!r} has no encoder. Set it to policy, or model.kind "
            f"to {_either(having(MODELS, kinds.LATENT))}."
        )


def _either(names: Sequence[str]) -> str:
    return " or ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
