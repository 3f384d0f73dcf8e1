"""The evaluate step."""

import logging
from collections.abc import Mapping

import numpy as np

from rollcast.actors.base import RandomActor
from rollcast.actors.network import NetworkActor
from rollcast.data.rollouts import Rollouts
from rollcast.data.splits import Split
from rollcast.data.timeline import Timeline
from rollcast.evaluation.episodes import goal_rewards, imagined_returns, play
from rollcast.evaluation.forecasts import score_forecasts
from rollcast.evaluation.results import Evaluation
from rollcast.learners.goal import Goal
from rollcast.models.base import WorldModel
from rollcast.nets.device import prepare
from rollcast.progress import QUIET, Progress, Watcher
from rollcast.seeds import derive
from rollcast.settings.params import Settings
from rollcast.storage.tables import Curves

log = logging.getLogger(__name__)


def evaluate(
    settings: Settings,
    rollouts: Rollouts,
    model: WorldModel | None = None,
    policy: NetworkActor | None = None,
    watcher: Watcher = QUIET,
    *,
    curves: Mapping[str, Curves] | None = None,
) -> Evaluation:
    """Score what was learned from `rollouts`. The result has `.metrics` and `.save()`."""
    device = prepare(settings.compute)
    model, policy = model and model.to(device), policy and policy.to(device)
    goal = Goal(settings.reward, rollouts.spec)
    test = Timeline(rollouts, rollouts.split == Split.TEST)
    played, returns, given_returns, model_returns, forecasts = test, None, None, None, None
    if settings.env.id and (policy or (model and not len(test.rows))):
        # With no policy, random episodes still test the model.
        rng = None if policy else np.random.default_rng(derive(settings.seed, "evaluate"))
        episodes = play(settings.env, settings.evaluate, policy or RandomActor(rollouts.spec), rng)
        played = Timeline(episodes, episodes.split == Split.TEST)
        if policy:
            returns = episodes.returns()
        if policy and settings.reward.is_given:
            given_returns = np.bincount(episodes.episode[played.rows], goal_rewards(goal, played))
    if model and policy:
        model_returns = imagined_returns(model, policy, goal, played, settings.seed)
    if model:
        trained, test = Timeline(rollouts, rollouts.learnable), test if len(test.rows) else played
        forecasts = score_forecasts(model, trained, test, settings.evaluate, settings.seed)
        if forecasts is None:
            log.warning("The test part is too short to score forecasts. Raise data.test_share.")
    evaluation = Evaluation(
        rollouts=rollouts,
        curves=curves or {},
        returns=returns,
        given_returns=given_returns,
        model_returns=model_returns,
        forecasts=forecasts,
    )
    scores = {k: v for k, v in evaluation.metrics.items() if isinstance(v, int | float)}
    watcher.report(Progress("scores", 1, 1, scores))
    return evaluation
