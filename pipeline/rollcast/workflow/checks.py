"""Checks the settings against the first rollouts, before anything trains on them."""

import re

import numpy as np

from rollcast.data.rollouts import Rollouts, open_rollouts
from rollcast.data.spec import Spec
from rollcast.data.splits import Split
from rollcast.data.timeline import Timeline
from rollcast.errors import RollcastError
from rollcast.evaluation.visits import check_coverage_settings
from rollcast.settings.expression import find_column
from rollcast.settings.kinds import MODELS, WINDOW, having
from rollcast.settings.pairings import check_pid_limits, check_spaces
from rollcast.settings.params import Settings
from rollcast.workflow.start import checked_start, earlier_rollouts

MAX_TRIED_ROWS = 100_000
STRETCH_ROWS = 20  # that no two records have in common by chance
MAX_SEEN_SHARE = 0.01
# Any other expression is spared the seconds that torch takes to import.
RISKY_OPERATIONS = re.compile(r"/|%|\*\*|log|sqrt|exp")


def check_spec(settings: Settings, spec: Spec) -> None:
    """The checks that need only the columns, and no rows."""
    for column in settings.reward.columns:
        find_column(column, spec.observed + settings.reward.setpoint_names, spec.action_names)
    check_spaces(settings, spec)
    checked_start(settings, spec)
    settings.model.statespace.check_signs(spec.states, list(spec.input_columns))
    settings.evaluate.check_units([*spec.observed, *spec.action_names, *settings.data.setpoints])


def check_rollouts(settings: Settings, rollouts: Rollouts) -> None:
    spec = rollouts.spec
    check_spec(settings, spec)
    if rollouts.source and settings.data.test_share > 0.5 and not settings.is_on_policy:
        _check_training_part(settings, rollouts)
    if (rollouts.split == Split.TEST).any() and (store := earlier_rollouts(settings)):
        _check_test_is_unseen(rollouts, open_rollouts(store).for_delivery())
    check_pid_limits(settings)
    if settings.online.is_on:
        check_coverage_settings(spec.states, settings.evaluate)
    is_used = settings.policy.kind != "none" and spec.actions and not settings.reward.is_control
    if is_used and RISKY_OPERATIONS.search(settings.reward.expression or ""):
        _check_reward(settings, rollouts)


def check_simulator(settings: Settings, rollouts: Rollouts, simulator: Spec) -> None:
    """Whether a policy of the imported `rollouts` can act in it."""
    spec, env = rollouts.spec, f"env.id {settings.env.id!r}"
    spec.require_fit(simulator, "data.files", env)
    for mine, theirs, taken in zip(spec.actions, simulator.actions, rollouts.action.T, strict=True):
        if theirs.levels and not np.isin(taken, theirs.levels).all():
            raise RollcastError(
                f"data.files: {mine.name} takes values that are not among the actions of {env}. "
                "Name an environment of the same task, or set env.id to null."
            )
        if theirs.levels and not mine.levels:
            raise RollcastError(
                f"data.files: {mine.name} is read as continuous, and in {env} it is discrete. "
                "List it in data.discrete."
            )
        ends = np.array([(a.low, -a.high) for a in (mine, theirs)], np.float32)
        if settings.env.action_low and (ends[0] < ends[1]).any():
            raise RollcastError(
                f"data.files: {mine.name} ranges from {mine.low:g} to {mine.high:g}, beyond "
                "env.action_low and action_high. Give data.action_low and action_high those limits."
            )


def _check_training_part(settings: Settings, rollouts: Rollouts) -> None:
    """Too little data is left to the trainers to name. Here there is enough, but not for them."""
    model, data = settings.model, settings.data
    history = settings.history if model.kind in having(MODELS, WINDOW) else 1
    min_rows = settings.neighbors.k + 1 if model.needs_neighbors else 1 + (model.kind != "none")
    left, whole = (
        len(Timeline(rollouts, rows).positions(history))
        for rows in (rollouts.learnable, np.ones(len(rollouts), bool))
    )
    is_trained = (model.kind, settings.policy.kind) != ("none", "none")
    if is_trained and left < min_rows <= whole and not (data.test_files or data.test_columns):
        raise RollcastError(
            f"data.test_share is {data.test_share}, which keeps "
            f"{(rollouts.split == Split.TEST).sum():,} of {len(rollouts):,} transitions for "
            f"testing. That leaves {left} to train on with a history of {history}. Lower it."
        )


def _check_test_is_unseen(rollouts: Rollouts, earlier: Rollouts) -> None:
    """A stretch that recurs within the data, such as a standstill, proves nothing."""
    own, is_test = _stretches(rollouts), rollouts.split == Split.TEST
    _, places, counts = np.unique(own, return_inverse=True, return_counts=True)
    is_seen = (counts[places] == 1) & np.isin(own, _stretches(earlier)[earlier.learnable])
    if (share := is_seen[is_test].mean()) > MAX_SEEN_SHARE:
        raise RollcastError(
            f"start_from: that model has learned from {share:.0%} of the test part, so the scores "
            "would flatter it. List only new files in data.files, name a new one in "
            "data.test_files, or set data.test_share to 0."
        )


def _stretches(rollouts: Rollouts) -> np.ndarray:
    """For each row, a hash of the observations and actions of the stretch that ends there."""
    bits = np.hstack([rollouts.observation, rollouts.action]).view(np.uint32)
    factors = np.random.default_rng(0).integers(2**64, size=bits.shape[1], dtype=np.uint64)
    sums = np.cumsum(bits @ factors)
    return sums - np.append(np.zeros(STRETCH_ROWS, np.uint64), sums)[: len(sums)]


def _check_reward(settings: Settings, rollouts: Rollouts) -> None:
    import torch

    from rollcast.data.transitions import Transitions
    from rollcast.goals.formula import Formula

    tried = rollouts.learnable & (np.arange(len(rollouts)) < MAX_TRIED_ROWS)
    data = Transitions.of(Timeline(rollouts, tried), settings.history, torch.device("cpu"))
    formula = Formula(settings.reward.expression or "", rollouts.spec)
    reward = formula(data.window, data.action, data.next_observation)
    for index in (~reward.isfinite()).nonzero()[:1, 0].tolist():
        raise RollcastError(
            f"reward.expression is {reward[index].item()} at transition {data.rows[index]} of the "
            "data. Keep it finite, for example by dividing by max(x, 0.01) instead of x."
        )
