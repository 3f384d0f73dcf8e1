"""The one test of leaving the data. It asks what the judge knows, and not how far a step lies.

Networks that were fitted to the same data part where that data ends, though by less than they err.
A linear judge's members part by just what is unknown, so the interval already allows for it.
"""

from dataclasses import dataclass

import numpy as np
import torch

from rollcast.data.timeline import Timeline
from rollcast.data.transitions import Transitions
from rollcast.goals.goal import Goal
from rollcast.models.base import Draw, WorldModel
from rollcast.models.reward import RewardNet
from rollcast.nets.device import generator
from rollcast.off_policy.rollout import Run

SAMPLED_ROWS = 2000
NEGLIGIBLE = 0.1  # in deviations of the states' change in a step, like every disagreement
# Contacts cause brief disagreements. A run leaves the data in lasting or huge ones.
RECENT_STEPS, HUGE = 20, 10.0


@dataclass(frozen=True)
class Support:
    """The data supports a step on which the members disagree by no more than `tolerance`."""

    tolerance: float

    @classmethod
    @torch.no_grad()
    def of(cls, judge: WorldModel, goal: Goal, trained: Timeline) -> "Support":
        """As a rule, they may disagree twice as much as on 99% of the data."""
        has_network = any(isinstance(part, RewardNet) for part in judge.modules())
        shares_reward = has_network and not goal.settings.is_given
        if judge.is_linear and not shares_reward:
            return cls(np.inf)
        positions = trained.sample(judge.history, SAMPLED_ROWS)
        data = Transitions.at(trained, positions, judge.history, judge.device)
        outside = data.next_observation[:, len(judge.spec.states) :]
        draw = Draw(generator(0), uncertainty="disagreement")
        spread = judge.step(judge.start(data.window), data.action, outside, draw)[1].uncertainty
        usual = 0.0 if spread is None else spread.quantile(0.99).item()
        # If all share a reward network, even a slight disagreement is the sign of new ground.
        return cls(max(2 * usual, 0 if shares_reward else NEGLIGIBLE))

    def is_exceeded(self, run: Run) -> np.ndarray:
        """[T, E, N]."""
        return ~(run.disagreement <= self.tolerance)

    def is_outside(self, run: Run) -> np.ndarray:
        """[T, E, N]: true from the step at which a run leaves the data to its end."""
        recent = self.is_exceeded(run).cumsum(axis=0)
        recent[RECENT_STEPS:] -= recent[:-RECENT_STEPS].copy()
        leaves = (recent >= RECENT_STEPS / 2) | ~(run.disagreement <= HUGE * self.tolerance)
        return np.maximum.accumulate(leaves, axis=0)


def worst_reward(recorded: np.ndarray, can_terminate: bool) -> float:
    """What a step outside the data is taken to earn. An episode that has ended earns 0."""
    worst = float(np.quantile(recorded, 0.01))
    return min(worst, 0.0) if can_terminate else worst
