"""The evaluate step."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from rollcast.actors.base import RandomActor
from rollcast.actors.network import NetworkActor
from rollcast.data.rollouts import Rollouts
from rollcast.data.splits import Split
from rollcast.data.timeline import Timeline
from rollcast.envs.factory import can_render
from rollcast.evaluation.doubts import missing_gains
from rollcast.evaluation.episodes import (
    aimed_returns,
    goal_returns,
    imagined_returns,
    is_clearly_positive,
    play,
    play_for_success,
)
from rollcast.evaluation.forecasts import score_forecasts
from rollcast.evaluation.pid_sheet import pid_sheets
from rollcast.evaluation.results import Evaluation
from rollcast.evaluation.visits import measure_coverage
from rollcast.evaluation.wording import Units
from rollcast.goals.goal import Goal
from rollcast.models.base import WorldModel
from rollcast.off_policy.performance import Performance, measure_performance
from rollcast.off_policy.verdict import Verdict, judge_policy
from rollcast.plant.angles import unwrapped
from rollcast.plant.control.pid import Pid
from rollcast.plant.control.tracking import Tracking
from rollcast.plant.diagnostics.baselines import fit_best_arx
from rollcast.plant.diagnostics.identification import identify
from rollcast.plant.identify.process.model import ProcessModel
from rollcast.plant.log import PlantLog
from rollcast.plant.robustness.analysis import measure_robustness
from rollcast.progress import QUIET, Progress, Watcher, watching
from rollcast.seeds import derive
from rollcast.settings.pairings import cautions
from rollcast.settings.params import Settings
from rollcast.storage.tables import Curves
from rollcast.workflow.steps.former import compare_with_former, former_controller
from rollcast.workflow.steps.study import study_plant
from rollcast.workflow.streams import reproducible

log = logging.getLogger(__name__)

MAX_RANDOM_EPISODES = 30


def evaluate(
    settings: Settings,
    rollouts: Rollouts,
    model: WorldModel | None = None,
    policy: NetworkActor | None = None,
    watcher: Watcher = QUIET,
    *,
    judge: WorldModel | None = None,
    curves: Mapping[str, Curves] | None = None,
) -> Evaluation:
    """Score what was learned from `rollouts`. The result has `.metrics` and `.save()`."""
    with reproducible(settings, "evaluate") as device, watching(watcher):
        model, judge = (part and part.to(device) for part in (model, judge))
        if isinstance(model, ProcessModel) and (not policy or settings.reward.is_control):
            rollouts = unwrapped(rollouts, model.findings.periods)
        test = Timeline(rollouts, rollouts.split == Split.TEST)
        drawing = partial(reproducible, settings, "report")
        spec = rollouts.spec
        settings.evaluate.check_units([*spec.observed, *spec.action_names, *rollouts.setpoints])
        units = Units.of(rollouts, settings.evaluate.units)
        found = Evaluation(rollouts, model, test, curves or {}, units, drawing)
        _score(found, settings, policy and policy.to(device), judge)
        found.study = study_plant(found, settings, policy is not None)
    for sentence in missing_gains(found.plant) if found.plant else ():
        log.warning("%s", sentence)
    if found.study:
        log.info("%s.", found.study.recommendation)
    else:  # episodes are counted in steps, whatever their period
        found.units = replace(units, period=None)
    scores = {k: v for k, v in found.metrics.items() if type(v) in (int, float)}
    watcher.report(Progress("scores", 1, 1, scores))
    return found


def _score(
    found: Evaluation, settings: Settings, policy: NetworkActor | None, judge: WorldModel | None
) -> None:
    """Fill in whatever there is a model, a policy, an environment or a test part for."""
    rollouts, model, test, own = found.rollouts, found.model, found.test, settings.evaluate
    whole = rollouts.for_delivery()
    is_control = policy and settings.reward.is_control
    tracking = Tracking.of(settings.reward, whole) if is_control else None
    goal, played = tracking.goal if tracking else Goal(settings.reward, rollouts.spec), test
    found.ranking = policy.ranking if policy else ()
    found.coverage = measure_coverage(rollouts, own) if rollouts.round.any() else None
    if settings.env.id and (policy or (model and not len(test.rows))):
        # With no policy, random episodes still test the model.
        rng = None if policy else np.random.default_rng(derive(settings.seed, "evaluate"))
        actor = policy.for_acting() if policy else RandomActor(rollouts.spec)
        episodes, success_rate = play_for_success(settings.env, own, actor, rng)
        played = Timeline(episodes, episodes.split == Split.TEST)
        if policy:
            found.returns, found.success_rate = episodes.returns(), success_rate
            _compare_with_random(found, settings, goal, episodes)
        if policy and can_render(settings.env):
            found.filmed_actions = episodes.action[episodes.episode == 0]
        if policy and settings.reward.is_given:
            found.given_returns = goal_returns(goal, played)
    # Windows hold no images, so a model that needs them is shown by a film strip instead.
    is_scored = not rollouts.spec.images
    has_episodes = len(played.rows) and (settings.env.id or not tracking)
    if model and policy and goal.has_reward and is_scored and has_episodes:
        found.model_returns = imagined_returns(model, policy, goal, played, own)
    trained, found.test = Timeline(rollouts, rollouts.learnable), test if len(test.rows) else played
    if model and is_scored:
        arx = fit_best_arx(PlantLog(rollouts)) if rollouts.source else None
        found.forecasts = score_forecasts(
            model.tested, trained, found.test, own, settings.seed, arx
        )
        found.plant = identify(model, PlantLog(whole), test, arx) if rollouts.source else None
        if found.forecasts is None:
            log.warning("The test part is too short to score forecasts. Raise data.test_share.")
    if policy and (judge or settings.env.id is None):
        keys, steps = cautions(settings.model.facts, settings.policy.facts), own.verdict_steps
        if tracking and model and judge:
            given = tracking, whole, model, judge, policy
            former = former_controller(settings, rollouts, model)
            found.performance = measure_performance(*given, steps, settings.seed, former)
        tested = model.tested if model and rollouts.rejoins else None
        verdict = judge_policy(
            judge, policy, goal, rollouts, steps, keys, found.performance, tested
        )
        log.info("Verdict: %s. %s", verdict.word, " ".join(verdict.reasons))
        found.verdict = verdict
        if found.performance:
            _review_loops(found, found.performance, verdict, policy)
    if found.plant:
        found.retraining = compare_with_former(rollouts, found.plant, found.performance)


def _review_loops(
    found: Evaluation, performance: Performance, verdict: Verdict, policy: NetworkActor
) -> None:
    """No gains are advised if a gate has failed, unless only for want of a logged setpoint."""
    if len(verdict.doubts) > len(performance.unlogged):
        found.performance = performance = replace(performance, pid=None, loops=(), retuned=None)
    if design := performance.design:
        is_pid = isinstance(getattr(policy, "law", None), Pid)
        controllers = {"pid": policy} if is_pid else {"policy": policy, "pid": performance.retuned}
        found.robustness = measure_robustness(design, controllers)
        found.pid_sheets = pid_sheets(design, performance.loops)


def _compare_with_random(
    found: Evaluation, settings: Settings, goal: Goal, episodes: Rollouts
) -> None:
    """From the same starts."""
    count = min(settings.evaluate.episodes, MAX_RANDOM_EPISODES)
    rng = np.random.default_rng(derive(settings.seed, "random play"))
    trial = replace(settings.evaluate, episodes=count)
    with watching(QUIET):  # or the bar of the episodes would start again
        chance = play(settings.env, trial, RandomActor(found.rollouts.spec), rng, warns=False)
    gains = aimed_returns(goal, episodes)[:count] - aimed_returns(goal, chance)
    found.random_returns, found.beats_random = chance.returns(), is_clearly_positive(gains)
