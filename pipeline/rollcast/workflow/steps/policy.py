"""The policy step."""

import logging
from dataclasses import replace

from rollcast.actors.network import load_policy
from rollcast.bonuses.base import new_bonus
from rollcast.data.rollouts import Rollouts
from rollcast.data.spec import Spec
from rollcast.errors import NothingToDo, RollcastError
from rollcast.goals.goal import Goal
from rollcast.learners.base import Learner
from rollcast.learners.tracker import Tracker
from rollcast.models.base import WorldModel
from rollcast.nets.device import training
from rollcast.plugins import resolve_kind
from rollcast.progress import QUIET, Watcher, watching
from rollcast.settings.kinds import LATENT, ON_POLICY, POLICIES, classes, having, kind_inherited
from rollcast.settings.memory import check_memory
from rollcast.settings.pairings import check_spaces, idle_cautions
from rollcast.settings.params import Settings
from rollcast.storage.tensors import read_state
from rollcast.workflow.start import checked_start, loading
from rollcast.workflow.streams import Reseeded, reproducible

log = logging.getLogger(__name__)


def fit_policy(
    settings: Settings,
    rollouts: Rollouts,
    model: WorldModel | None = None,
    watcher: Watcher = QUIET,
    *,
    learner: Learner | None = None,
    round: int = 0,
    judge: WorldModel | None = None,
) -> Learner:
    """Train a policy, or go on with `learner`. The result has `.actor` and `.save()`."""
    if not isinstance(learner, Learner | None):
        raise RollcastError(
            "learner takes what an earlier fit_policy() returned. To go on from a stored policy, "
            "name its project or its folder in the setting start_from."
        )
    learner = learner or _first_learner(settings, rollouts.spec)
    learner.judge = judge
    learner.fade_bonus(rollouts, round)
    later = settings.updates_per_fit(settings.online.policy_updates, settings.online.policy_every)
    updates = later if round else settings.policy.updates
    updates = kind_inherited("policy", _kind(settings)).updates if updates is None else updates
    pace = learner.pace.share_for(rollouts) if model else 1.0
    with reproducible(settings, "policy"), training(settings.compute, learner.device, pace):
        work = Reseeded(learner, settings.seed, "policy", round)
        reports = learner.fit(rollouts.for_delivery(), model, updates, round)
        # A learner reports for itself, and a design is one long piece of work.
        with watching(watcher if settings.policy.facts.law else QUIET):
            watcher.follow(work.reports(reports), work)
    return learner


def _first_learner(settings: Settings, spec: Spec) -> Learner:
    if not (folder := checked_start(settings, spec).get("policy")):
        return new_learner(settings, spec)
    # Cloning the logged actions first would undo what it has learned.
    learner = new_learner(replace(settings, policy=replace(settings.policy, warm_start=0)), spec)
    # A policy that reads a latent state belongs to the model's last state, as the learner's does.
    delivered = None if settings.policy.facts.needs == LATENT else load_policy(folder)
    with loading("policy", folder):
        learner.start_from(read_state(folder, "learner"), delivered)
    return learner


def new_learner(settings: Settings, spec: Spec) -> Learner:
    is_control = settings.reward.is_control
    goal = Goal(settings.reward, spec)
    if not spec.actions:
        raise NothingToDo("The data has no actions, so there is no policy to learn.")
    check_spaces(settings, spec)
    check_memory(settings, ["policy"])
    if settings.policy.needs_reward and not (goal.has_reward or is_control):
        raise NothingToDo("The data has no reward. Give one under `reward` to get a policy.")
    is_collected = settings.env.id and not settings.data.files
    is_random = is_collected and settings.collect.policy == "random" and not settings.start_from
    if is_random and not (settings.policy.needs_reward or settings.policy.facts.law):
        log.warning("The logged actions are random. Set policy.imitation.teacher to planner.")
    for warning in idle_cautions(settings):
        log.warning("%s Remove it, or set it to 0.", warning)
    policy, seed, kind = settings.scaled("policy"), settings.seed, _kind(settings)
    with reproducible(settings, "policy") as device:

        def built(goal: Goal, spec: Spec) -> Learner:
            is_on_policy = policy.kind in having(POLICIES, ON_POLICY)
            bonus = new_bonus(settings.bonus, spec, seed, device, is_on_policy)
            return kind(policy, goal, spec, settings.history, seed, device, bonus)

        if not is_control:
            return built(goal, spec)
        given = goal, spec, settings.history, seed, device
        return Tracker(policy, *given, reward=settings.reward, learner_for=built)


def _kind(settings: Settings) -> type[Learner]:
    return resolve_kind(settings.policy.kind, classes(POLICIES), Learner, "policy.kind")
