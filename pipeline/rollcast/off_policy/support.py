"""The one test of leaving the data. It asks what the judge knows, and not how far a step lies.

Members that were fitted to the same data part where that data says little. For networks this is
soon beyond the data. For a linear plant it is the further out the better the plant is identified.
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
        states, positions = len(judge.spec.states), trained.sample(judge.history, SAMPLED_ROWS)
        data = Transitions.at(trained, positions, judge.history, judge.device)
        after, outside = data.next_observation.tensor_split([states], dim=-1)
        draw = Draw(generator(0), uncertainty="disagreement")
        predicted = judge.step(judge.start(data.window), data.action, outside, draw)[1]
        spread = predicted.uncertainty
        usual = 0.0 if spread is None else spread.quantile(0.99).item()
        is_learned = goal.settings.expression is None and not goal.settings.function
        if is_learned and any(isinstance(part, RewardNet) for part in judge.modules()):
            return cls(usual)  # the members share that network, so none shows where it fails
        # A linear judge's spread is the whole of its ignorance, which may be as large as the noise.
        change = (after - data.observation[:, :states]).std(dim=0, correction=0)
        errors = ((predicted.observation[:, :states] - after) / change)[:, change > 0].norm(dim=-1)
        return cls(max(NEGLIGIBLE, 2 * usual, errors.median().item() * judge.is_linear))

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
