"""Which settings go together. `MODELS_FOR` is the one table of model and policy kinds."""

import re

from rollcast.errors import RollcastError, suggest
from rollcast.settings.fields import REFERENCE
from rollcast.settings.params import Settings

ENSEMBLES = ("ddppo", "ensemble")
MODELS = (*ENSEMBLES, "rssm", "none")
MODELS_FOR = {
    "svg": ENSEMBLES,
    "mbpo": ENSEMBLES,
    "steve": ENSEMBLES,
    "sac": MODELS,
    "dreamer": ("rssm",),
    "none": MODELS,
}
FOR_ANY_SPACE = ("dreamer", "none")  # the others need vectors and continuous actions


def check_pairings(settings: Settings) -> None:
    _check_kinds(settings.model.kind, settings.policy.kind)
    if not settings.data.files and settings.env.id is None:
        raise RollcastError("there is nothing to learn from. Set env.id, data.files or both.")
    if not settings.data.files and settings.collect.steps == 0:
        raise RollcastError("collect.steps is 0 and data.files is empty. Raise or fill one.")
    if settings.online.rounds and settings.env.id is None:
        raise RollcastError("online.rounds needs an environment. Set env.id, or 0 rounds.")
    if settings.online.evaluate_every and settings.policy.kind == "none":
        raise RollcastError("online.evaluate_every has no policy to score. Set it to null.")
    rows_needed = 1 + max((column.back for column in settings.reward.columns), default=0)
    if rows_needed > settings.history:
        raise RollcastError(
            f"reward.expression looks {rows_needed - 1} row(s) back, and history is "
            f"{settings.history}. Raise history to {rows_needed}."
        )
    if settings.policy.max_change and settings.history < 2:
        raise RollcastError("policy.max_change needs the last action in view. Raise history to 2.")
    for key in ("penalty", "cloning", "max_change"):
        if settings.policy.kind == "dreamer" and getattr(settings.policy, key):
            raise RollcastError(f"policy.{key} does not work with dreamer. Remove it, or use svg.")
    if settings.model.kind == "rssm" and settings.model.judge:
        raise RollcastError("model.judge needs an ensemble. Remove it, or change model.kind.")
    uses_blocks = settings.collect.holdout_share and not settings.model.ensemble.loss_steps
    uses_blocks = uses_blocks and settings.model.kind != "rssm"
    if uses_blocks and settings.history > settings.collect.holdout_block:
        raise RollcastError(
            f"history is {settings.history}, so no window fits in a holdout block. "
            f"Raise collect.holdout_block to {4 * settings.history} or so."
        )


def _check_kinds(model: str, policy: str) -> None:
    for key, kind, known in (("model", model, MODELS), ("policy", policy, tuple(MODELS_FOR))):
        if kind not in known and not re.fullmatch(REFERENCE, kind):
            raise RollcastError(f"{key}.kind: there is no kind {kind!r}. {suggest(kind, known)}")
    if model in MODELS and model not in MODELS_FOR.get(policy, MODELS):
        policies = [kind for kind, models in MODELS_FOR.items() if model in models]
        raise RollcastError(
            f"policy.kind {policy!r} cannot learn inside model.kind {model!r}. "
            f"Set model.kind to {' or '.join(MODELS_FOR[policy])}, "
            f"or policy.kind to {' or '.join(policies)}."
        )


def check_actions(settings: Settings, is_discrete: bool, has_recorded_reward: bool) -> None:
    """The part of the check that must wait until the data is known."""
    kind = settings.policy.kind
    has_reward = has_recorded_reward or settings.reward.is_given
    if is_discrete and has_reward and kind in MODELS_FOR and kind not in FOR_ANY_SPACE:
        raise RollcastError(
            f"policy.kind {kind!r} needs continuous actions, and these are discrete. "
            "Set it to dreamer with model.kind rssm, or to none for a model alone."
        )


def check_images(settings: Settings, has_images: bool) -> None:
    model, policy = settings.model.kind, settings.policy.kind
    if has_images and (
        model in ENSEMBLES or (policy in MODELS_FOR and policy not in FOR_ANY_SPACE)
    ):
        raise RollcastError(
            f"the observation holds an image, which {model} with {policy} cannot read. Use "
            "model.kind rssm with policy.kind dreamer, or give an environment the wrapper "
            "FlattenObservation."
        )
