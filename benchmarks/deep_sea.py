"""Deep Sea, after Osband et al. (2020), a task whose one reward random play hardly ever finds."""

import gymnasium
import numpy as np
from gymnasium import spaces


class DeepSea(gymnasium.Env):
    """A diver sinks through `size` rows, and earns 1 only by going right in every one.

    Which action goes right differs from cell to cell, so holding one does not help.
    """

    def __init__(self, size: int = 14) -> None:
        self.size, self.right = size, np.random.default_rng(0).integers(2, size=(size, size))
        self.observation_space = spaces.Discrete((size + 1) ** 2)
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.row = self.column = 0
        return 0, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict]:
        move = 1 if action == self.right[self.row, self.column] else -1
        self.row, self.column = self.row + 1, max(self.column + move, 0)
        cell = self.row * (self.size + 1) + self.column
        return cell, float(self.column == self.size), self.row == self.size, False, {}
