"""The actor of a Q-learner, and how it explores."""

from typing import Any
from zlib import crc32

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from rollcast.actors.base import Acted, Actor, RandomActor, Rng
from rollcast.actors.limits import ROUNDING
from rollcast.actors.network import NetworkActor
from rollcast.actors.ppo import INPUT_LIMIT
from rollcast.data.spec import Spec
from rollcast.nets.qnetwork import DuelingHead, Encoder
from rollcast.nets.scaler import RunningScaler

BOX_LEVELS = 7  # evenly spaced, among which it chooses for a continuous action
EPSILON = 0.05  # of a saved policy that explores
MAX_HOLD = 100
LOOP_STEPS = 8  # an observation that comes a third time within these shows a loop


class GreedyActor(NetworkActor):
    """It takes the level of highest value in each column. A row is a window, then the pixels."""

    inputs: RunningScaler

    def __init__(self, spec: Spec, *, width: int, **window: Any) -> None:
        super().__init__(spec, **window, width=width)
        self.window = self.add_window(RunningScaler)
        self.pixels = RunningScaler(spec.pixels)
        each = [a.levels or np.linspace(a.low, a.high, BOX_LEVELS).tolist() for a in spec.actions]
        grid = pad_sequence([torch.tensor(levels).float() for levels in each], True, torch.nan)
        self.is_level = nn.Buffer(~grid.isnan(), persistent=False)
        self.grid = nn.Buffer(grid.where(self.is_level, grid[:, :1]), persistent=False)
        self.is_uneven = not self.is_level.all()
        self.encoder = Encoder(self.window.size, spec.image_shape, width)
        self.head = DuelingHead(width, self.is_level)

    def observe(self, rows: Tensor) -> None:
        """All pixels share one deviation, or those that hardly change would drown the rest."""
        self.inputs.observe(rows[:, : self.window.size])
        self.pixels.observe(rows[:, self.window.size :])
        if self.spec.images:
            self.pixels.deviation.fill_(self.pixels.moments[1].mean().sqrt().item() or 255)

    def scale(self, rows: Tensor) -> Tensor:
        size = self.window.size
        if not size:
            return self.pixels(rows)
        window = self.inputs(rows[:, :size]).clamp(-INPUT_LIMIT, INPUT_LIMIT)
        return torch.cat([window, self.pixels(rows[:, size:])], 1) if self.spec.images else window

    def embed(self, rows: Tensor) -> Tensor:
        return self.encoder(self.scale(rows.flatten(0, -2))).view(*rows.shape[:-1], -1)

    def allowed(self, values: Tensor, window: Tensor) -> Tensor:
        """`values` [..., columns, levels], with -inf for the levels that may not be taken."""
        if self.limits.is_narrowed:
            low, high = (bound[..., None] for bound in self.limits.bounds(window))
            distance = (low - self.grid).maximum(self.grid - high).clamp(min=0)
            # If a continuous action may reach none, it moves towards one of the nearest.
            slack = distance.amin(dim=-1, keepdim=True) + ROUNDING * self.grid.abs().max()
            return values.where(self.is_level & (distance <= slack), -torch.inf)
        return values.where(self.is_level, -torch.inf) if self.is_uneven else values

    def nearest_levels(self, action: Tensor) -> Tensor:
        """[..., columns] in the data's units -> the number of each level."""
        return (action[..., None] - self.grid).abs().argmin(dim=-1)

    def forward(self, observation: Tensor, carry: Tensor, rng: Rng = None) -> tuple[Tensor, Tensor]:
        window = self.window(observation, carry)
        values = self.head(self.encoder(self.scale(window)))
        if rng is not None:
            is_random = torch.from_numpy(rng.random((len(values), 1, 1)) < EPSILON).to(self.device)
            values = torch.from_numpy(rng.random(values.shape)).to(values).where(is_random, values)
        best = self.allowed(values, window).argmax(dim=-1)
        action = self.grid.T.gather(0, best)
        action = self.limits.admit(action, window) if self.limits.is_narrowed else action
        return action, self.window.recall(window, action, carry)


class EzGreedy(Actor):
    """With a chance of `epsilon`, it holds a random action for n steps, with odds of 1 / n^2.

    With `lowest`, the chance falls towards it from one copy of the environment to the next.
    Where its values are flat, a greedy actor goes in circles, and there the chance is `in_loops`.
    The carry is the steps still to hold, the held action, checksums of the last observations, and
    the greedy actor's own carry.
    """

    def __init__(
        self, greedy: GreedyActor, epsilon: float, lowest: float | None = None, in_loops: float = 0
    ) -> None:
        self.greedy, self.epsilon, self.spec = greedy, epsilon, greedy.spec
        self.lowest, self.in_loops = epsilon if lowest is None else lowest, in_loops
        self.random = RandomActor(greedy.spec)
        self.edges = np.cumsum([1, len(greedy.spec.actions), LOOP_STEPS])
        self.carry_size = int(self.edges[-1]) + greedy.carry_size

    def step(self, observation: np.ndarray, carry: np.ndarray, rng: Rng) -> Acted:
        left, held, recent, before = np.split(carry.copy(), self.edges, axis=1)
        mark = np.array([[1 + crc32(row.tobytes()) % 2**23] for row in observation], np.float32)
        action, following = self.greedy.step(observation, before, None)
        if rng is not None:
            chance = self.lowest + (self.epsilon - self.lowest) * 0.25 ** np.arange(len(left))
            draw, is_looping = rng.random(len(left)), (recent == mark).sum(axis=1) > 1
            begins = (left[:, 0] == 0) & (draw < np.maximum(chance, self.in_loops * is_looping))
            if begins.any():
                holds = rng.zipf(2, begins.sum()).clip(max=MAX_HOLD)
                left[begins, 0] = np.where((draw < chance)[begins], holds, 1)
                held[begins] = self._nearest_levels(self.random.step(left[begins], before, rng)[0])
        if left.any():
            action = np.where(left > 0, self._admitted(held, observation, before), action)
            if self.greedy.carry_size:
                following = self.greedy.with_applied(observation, following, action)
        return action, np.hstack([np.maximum(left - 1, 0), held, recent[:, 1:], mark, following])

    def _nearest_levels(self, action: np.ndarray) -> np.ndarray:
        greedy = self.greedy
        chosen = greedy.nearest_levels(torch.from_numpy(action).to(greedy.device))
        return greedy.grid.T.gather(0, chosen).numpy(force=True)

    def _admitted(self, held: np.ndarray, observation: np.ndarray, carry: np.ndarray) -> np.ndarray:
        greedy = self.greedy
        if not greedy.limits.is_narrowed:
            return held
        action, *seen = (torch.tensor(a, device=greedy.device) for a in (held, observation, carry))
        return greedy.limits.admit(action, greedy.window(*seen)).numpy(force=True)
