"""Which settings go together. `POLICIES` is the one table of policy, model and bonus kinds."""

import re
from typing import NamedTuple, Protocol

from rollcast.errors import RollcastError, suggest
from rollcast.settings.fields import REFERENCE
from rollcast.settings.params import Settings

ENSEMBLES = ("ddppo", "ensemble")
SINGLE = ("delta", "history", "latent")
MODELS = (*ENSEMBLES, *SINGLE, "rssm", "none")
ENCODING = ("rssm",)
BONUSES = ("none", "rnd", "noise", "acb")
RELABELLING = ("none", "rnd", "noise")
OPTIONS = ("penalty", "cloning", "max_change")


class Needs(NamedTuple):
    models: tuple[str, ...]
    bonuses: tuple[str, ...]
    options: tuple[str, ...] = OPTIONS  # the keys of the section `policy` that it heeds
    takes_discrete: bool = False
    image_models: tuple[str, ...] = ()  # those with which it reads images


POLICIES = {
    "svg": Needs(ENSEMBLES + SINGLE, RELABELLING),
    "mbpo": Needs(ENSEMBLES + SINGLE, RELABELLING),
    "steve": Needs(ENSEMBLES, RELABELLING),
    "sac": Needs(MODELS, RELABELLING),
    "dreamer": Needs(("rssm",), RELABELLING, (), True, ("rssm",)),
    "ppo": Needs(MODELS, BONUSES, ("penalty", "max_change"), True, ("none",)),
    "mpc": Needs(MODELS[:-1], ("none",), ("penalty", "max_change"), True),
    "imitation": Needs(MODELS, ("none",), ("penalty", "max_change"), True),
    "none": Needs(MODELS, ("none",), OPTIONS, True, ("rssm", "none")),
}
MODEL_REASONS = {
    **dict.fromkeys(("svg", "mbpo"), "it imagines in a model that predicts from windows"),
    "steve": "it weighs its targets by an ensemble's disagreement",
    "dreamer": "it reads the recurrent model's own state",
    "mpc": "it needs a model to plan in",
}
ANYTHING = Needs(MODELS, BONUSES, OPTIONS, True, ("rssm", "none"))  # a user's own learner


class Spaces(Protocol):
    """What a `Spec` knows of the data."""

    @property
    def is_discrete(self) -> bool: ...
    @property
    def has_reward(self) -> bool: ...
    @property
    def pixels(self) -> int: ...
    @property
    def action_names(self) -> tuple[str, ...]: ...


def check_pairings(settings: Settings) -> None:
    _check_kinds(settings)
    _check_sources(settings)
    _check_windows(settings)
    if settings.is_on_policy:
        _check_on_policy(settings)
    if settings.bonus.kind != "none":
        _check_bonus(settings)


def check_spaces(settings: Settings, spaces: Spaces) -> None:
    """The part of the check that must wait until the data is known."""
    model, policy = settings.model.kind, settings.policy.kind
    needs = POLICIES.get(policy, ANYTHING)
    has_reward = spaces.has_reward or settings.reward.is_given
    if settings.policy.plans and not has_reward:
        raise RollcastError(
            "the planner has no reward to plan for, since the data records none. Give one as "
            "reward.expression or reward.function."
        )
    names = spaces.action_names
    for key in ("action_low", "max_change"):
        if names and len(given := getattr(settings.policy, key)) not in (0, len(names)):
            raise RollcastError(
                f"policy.{key} has {len(given)} numbers. Give {len(names)}, one for each of "
                f"{', '.join(names)}."
            )
    if spaces.is_discrete and has_reward and not needs.takes_discrete:
        able = [kind for kind, other in POLICIES.items() if other.takes_discrete]
        raise RollcastError(
            f"policy.kind {policy!r} needs continuous actions, and these are discrete. "
            f"Set it to {_either(able)}."
        )
    if spaces.pixels and not (
        model in needs.image_models if model in MODELS else needs.image_models
    ):
        raise RollcastError(
            f"the observation holds an image, which {model} with {policy} cannot read. Use "
            "model.kind rssm with policy.kind dreamer, or none with ppo, or give an environment "
            "the wrapper FlattenObservation."
        )
    if spaces.pixels and policy == "ppo" and settings.history > 1:
        raise RollcastError(
            "history cannot hold images. Set it to 1, and stack frames with the wrapper "
            "FrameStackObservation or set policy.ppo.memory."
        )


def _check_kinds(settings: Settings) -> None:
    model, policy, bonus = settings.model.kind, settings.policy.kind, settings.bonus.kind
    for key, known in (("model", MODELS), ("policy", tuple(POLICIES)), ("bonus", BONUSES)):
        kind = getattr(settings, key).kind
        if kind not in known and not re.fullmatch(REFERENCE, kind):
            raise RollcastError(f"{key}.kind: there is no kind {kind!r}. {suggest(kind, known)}")
    needs = POLICIES.get(policy, ANYTHING)
    if model in MODELS and model not in needs.models:
        policies = [kind for kind, other in POLICIES.items() if model in other.models]
        raise RollcastError(
            f"policy.kind {policy!r} cannot learn inside model.kind {model!r}: "
            f"{MODEL_REASONS[policy]}. Set model.kind to {_either(needs.models)}, "
            f"or policy.kind to {_either(policies)}."
        )
    like = bonus if bonus in BONUSES else "noise"
    if like not in needs.bonuses:
        policies = [kind for kind, other in POLICIES.items() if like in other.bonuses]
        reason = "needs ppo's gradients" if "rnd" in needs.bonuses else "learns from no reward"
        raise RollcastError(
            f"policy.kind {policy!r} cannot learn from bonus.kind {bonus!r}: it {reason}. "
            f"Set bonus.kind to {_either(needs.bonuses)}, or policy.kind to {_either(policies)}."
        )
    for key in OPTIONS:
        if key not in needs.options and getattr(settings.policy, key):
            policies = [k for k, other in POLICIES.items() if key in other.options and k != "none"]
            raise RollcastError(
                f"policy.{key} does not work with {policy}. Remove it, or use {_either(policies)}."
            )
    if model == "rssm" and settings.model.judge:
        raise RollcastError("model.judge does not work with rssm. Remove it, or change model.kind.")
    if model == "none" and settings.policy.plans:
        raise RollcastError(
            "policy.imitation.teacher 'planner' needs a model to plan in. Set model.kind to "
            f"{_either(POLICIES['mpc'].models)}, or the teacher to logged."
        )
    learns_no_reward = model in SINGLE and not getattr(settings.model, model).reward_weight
    needs_reward = policy != "none" and settings.policy.needs_reward
    if learns_no_reward and needs_reward and not settings.reward.is_given:
        raise RollcastError(
            f"model.{model}.reward_weight is 0, so the model predicts no reward. Raise it, or give "
            "one as reward.expression or reward.function."
        )


def _check_sources(settings: Settings) -> None:
    if not settings.data.files and settings.env.id is None:
        raise RollcastError("there is nothing to learn from. Set env.id, data.files or both.")
    if not settings.data.files and settings.collect.steps == 0 and not settings.is_on_policy:
        raise RollcastError("collect.steps is 0 and data.files is empty. Raise or fill one.")
    if settings.online.rounds and settings.env.id is None:
        raise RollcastError("online.rounds needs an environment. Set env.id, or 0 rounds.")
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
    rotates = model.kind in ENSEMBLES and model.ensemble.loss_steps
    uses_blocks = settings.collect.holdout_share and model.kind not in ("rssm", "none")
    if uses_blocks and not rotates and settings.history > settings.collect.holdout_block:
        raise RollcastError(
            f"history is {settings.history}, so no window fits in a holdout block. "
            f"Raise collect.holdout_block to {4 * settings.history} or so."
        )


def _check_on_policy(settings: Settings) -> None:
    online, copies = settings.online, settings.env.copies
    if not online.rounds:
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
    bonus, model, policy = settings.bonus, settings.model.kind, settings.policy.kind
    if not settings.online.rounds:
        raise RollcastError(
            f"bonus.kind {bonus.kind!r} needs online.rounds: offline it would reward leaving the "
            "data. Set some rounds, or bonus.kind to none."
        )
    for key, value in (("mode", "new"), ("scaling", "return")):
        if policy in POLICIES and policy != "ppo" and getattr(bonus, key) == value:
            raise RollcastError(f"bonus.{key} {value!r} needs policy.kind ppo. Set it to null.")
    if bonus.kind != "rnd":
        return
    if policy == "dreamer":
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
    elif bonus.encoder == "model" and model in MODELS and model not in ENCODING:
        raise RollcastError(
            f"bonus.encoder: model.kind {model!r} has no encoder. Set it to policy, or model.kind "
            f"to {_either(ENCODING)}."
        )


def _either(kinds: tuple[str, ...] | list[str]) -> str:
    return " or ".join(filter(None, [", ".join(kinds[:-1]), kinds[-1]]))
