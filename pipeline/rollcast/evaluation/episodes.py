"""A policy's episodes in the real environment and in the model."""

from dataclasses import replace

import numpy as np
import torch

from rollcast.actors.base import Actor
from rollcast.actors.network import NetworkActor
from rollcast.data.rollouts import Rollouts
from rollcast.data.splits import Split
from rollcast.data.timeline import Timeline
from rollcast.data.transitions import Transitions
from rollcast.envs.collector import Collector
from rollcast.goals.goal import Goal
from rollcast.goals.world import World
from rollcast.learners.experience import recorded_steps
from rollcast.learners.imagination import Imagination
from rollcast.models.base import WorldModel
from rollcast.nets.device import generator
from rollcast.settings.env import EnvSettings
from rollcast.settings.evaluate import EvaluateSettings


def play(
    env: EnvSettings,
    settings: EvaluateSettings,
    actor: Actor,
    rng: np.random.Generator | None = None,
    round: int = 0,
    warns: bool = True,
) -> Rollouts:
    """Whole episodes from the fixed reset seeds, as test rows."""
    return play_for_success(env, settings, actor, rng, round, warns)[0]


def play_for_success(
    env: EnvSettings,
    settings: EvaluateSettings,
    actor: Actor,
    rng: np.random.Generator | None = None,
    round: int = 0,
    warns: bool = True,
) -> tuple[Rollouts, float | None]:
    """Also the share of them that succeeded, if the environment's info has `is_success`."""
    copies = min(env.copies if env.workers else settings.copies, settings.episodes)
    env, first = replace(env, copies=copies), settings.first_seed
    with Collector(
        env, lambda number: first + number, None, settings.max_steps, warns
    ) as collector:
        episodes = collector.run(actor, rng, episodes=settings.episodes, round=round)
    rate = sum(collector.successes.values()) / settings.episodes if collector.successes else None
    return replace(episodes, spec=actor.spec), rate


def aimed_returns(goal: Goal, episodes: Rollouts) -> np.ndarray:
    """In the user's own reward if there is one, and else in the environment's."""
    if not goal.settings.is_given:
        return episodes.returns()
    return goal_returns(goal, Timeline(episodes, episodes.split == Split.TEST))


def is_clearly_positive(gains: np.ndarray) -> bool:
    """Whether their mean is above 0 by over two standard errors."""
    return bool(gains.mean() > 2 * gains.std() / max(len(gains) - 1, 1) ** 0.5)


def imagined_returns(
    model: WorldModel, actor: NetworkActor, goal: Goal, test: Timeline, settings: EvaluateSettings
) -> np.ndarray:
    """The model's return from the start of each test episode.

    It runs for as long as the real one did, or as the longest did if the real one terminated.
    """
    starts = np.flatnonzero(test.before == 0)[: settings.episodes]
    lengths = np.minimum(test.after[starts] + 1, settings.max_steps)
    terminated = test.rollouts.terminated[test.rows[starts + test.after[starts]]]
    lengths = np.where(terminated, lengths.max(), lengths)
    data = Transitions.of(test, model.history, model.device, padded=True)
    rows, rng = torch.from_numpy(starts).to(model.device), generator(0, "model return")
    steps, alive = Imagination(World(model, goal), data).take_over(actor, rows, lengths.max(), rng)
    rewards = torch.where(alive, steps.reward, 0.0).mean(dim=1).cpu().numpy()
    return rewards.sum(axis=0, dtype=float, where=np.arange(len(rewards))[:, None] < lengths)


def goal_returns(goal: Goal, timeline: Timeline) -> np.ndarray:
    """Each episode's sum of the reward that the policy aims for."""
    # Enough rows for the reward, since the evaluate stage does not read `history`.
    history = 1 + max([0, *(column.back for column in goal.settings.columns)])
    data = Transitions.of(timeline, history, torch.device("cpu"), padded=True)
    return np.bincount(timeline.rollouts.episode[data.rows], recorded_steps(data, goal).reward)
