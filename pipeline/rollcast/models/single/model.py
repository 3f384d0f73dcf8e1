"""What the single networks share: scaling, the noise that they leave, and the step."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rollcast.data.spec import Spec
from rollcast.data.transitions import Transitions, newest, slide
from rollcast.maths.gaussian import noise_like
from rollcast.models.base import Draw, Prediction, WorldModel
from rollcast.nets.scaler import INPUT_LIMIT, Scaler


class SingleModel(WorldModel):
    """The carry is the window. The targets are the states, then the reward if it learns one."""

    def __init__(
        self,
        spec: Spec,
        history: int,
        *,
        has_reward: bool,
        relative: bool = True,
        **sizes: Any,
    ) -> None:
        super().__init__(spec, history, has_reward=has_reward, relative=relative, **sizes)
        self.has_reward, self.relative = has_reward, relative
        self.row_size = len(spec.observed) + spec.action_size
        self.target_sizes = [len(spec.states), *[1] * has_reward]
        self.inputs, self.targets = Scaler(self.row_size), Scaler(sum(self.target_sizes))
        # The held-out error of each standardised target, which a sample adds.
        self.noise = nn.Buffer(torch.zeros(sum(self.target_sizes)))
        # False for a target that was constant, which the network would let drift.
        self.moves = nn.Buffer(torch.ones(sum(self.target_sizes), dtype=torch.bool))
        levels = [bool(action.levels) for action in spec.actions for _ in action.levels or [0]]
        is_level = torch.tensor([False] * len(spec.observed) + levels)
        self.is_level = nn.Buffer(is_level, persistent=False)
        self.build(**sizes)

    @abstractmethod
    def build(self, **sizes: Any) -> None:
        """Make the layers."""

    def guess(self, rows: Tensor, draw: Draw) -> Tensor:
        """Standardised rows [B, history, row_size] -> standardised targets."""
        return torch.cat(self(rows, rng=None), dim=-1)

    def by_output(self, targets: Tensor) -> Sequence[Tensor]:
        return targets.float().split(self.target_sizes, dim=-1)

    def read(self, window: Tensor, action: Tensor) -> Tensor:
        rows = torch.cat([window, action], dim=-1).reshape(-1, self.history, self.row_size)
        return self.inputs(rows).clamp(-INPUT_LIMIT, INPUT_LIMIT)

    def targets_of(self, data: Transitions) -> Tensor:
        """In the data's units."""
        states = data.next_observation - data.observation * self.relative
        columns = states[:, : len(self.spec.states)], data.reward[:, None][:, : self.has_reward]
        return torch.cat(columns, dim=1)

    def fit_scalers(self, data: Transitions) -> None:
        self.inputs.fit_inputs(torch.cat([data.observation, data.action], dim=1))
        self.inputs.mean[self.is_level], self.inputs.deviation[self.is_level] = 0.0, 1.0
        self.targets.fit_inputs(targets := self.targets_of(data))
        self.moves.copy_((targets != targets[0]).any(dim=0))

    def step(
        self, carry: Tensor, action: Tensor, outside: Tensor, draw: Draw
    ) -> tuple[Tensor, Prediction]:
        spec, count = self.spec, len(self.spec.states)
        target = self.guess(self.read(carry, action), draw)
        if draw.sample:
            target = torch.addcmul(target, self.noise, noise_like(target, draw.rng))
        target = self.targets.restore(target * self.moves).view(*carry.shape[:-1], -1)
        observation = target[..., :count]
        if self.relative:
            observation = observation + newest(carry, len(spec.observed))[..., :count]
        if spec.outside:
            observation = torch.cat([observation, outside.expand(*carry.shape[:-1], -1)], dim=-1)
        reward = target[..., count] if self.has_reward else None
        prediction = Prediction(observation, reward, self.termination_of(observation))
        return slide(carry, action, observation), prediction
