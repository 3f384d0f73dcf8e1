"""The range, the rate and the levels that an action must keep to."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rollcast.data.spec import Spec

ROUNDING = 1e-6


def constant(values: Any) -> Tensor:
    """A buffer that the config holds already."""
    return nn.Buffer(torch.tensor(np.asarray(values), dtype=torch.float32), persistent=False)


def decoded(encoded: Tensor, decoder: Tensor) -> Tensor:
    """`encoded @ decoder`, but exact: a GPU's matrix product would round the levels to TF32."""
    return (encoded[..., None] * decoder).sum(dim=-2)


class Limits(nn.Module):
    """Actions are [..., A] in the data's units. It all follows from the spec, so none is saved."""

    def __init__(self, spec: Spec, max_change: Sequence[float | None] = ()) -> None:
        super().__init__()
        self.spec = spec
        changes = [math.inf if change is None else float(change) for change in max_change]
        columns = [torch.tensor(a.levels or (1.0,)).float()[:, None] for a in spec.actions]
        self.owners = [i for i, action in enumerate(spec.actions) for _ in action.levels or [0]]
        buffer = partial(nn.Buffer, persistent=False)
        self.low = buffer(torch.tensor([float(action.low) for action in spec.actions]))
        self.high = buffer(torch.tensor([float(action.high) for action in spec.actions]))
        self.max_change = buffer(torch.tensor(changes)) if changes else None
        # [action_size, A]: an encoded action times this is the action.
        self.decoder = buffer(torch.block_diag(*columns))
        self.is_level = buffer(torch.tensor([bool(spec.actions[i].levels) for i in self.owners]))
        self.is_narrowed = bool(changes) or any(
            a.levels and (a.low, a.high) != (min(a.levels), max(a.levels)) for a in spec.actions
        )
        # Where each discrete action's levels are among the encoded columns.
        self.places = {
            index: slice(self.owners.index(index), self.owners.index(index) + len(action.levels))
            for index, action in enumerate(spec.actions)
            if action.levels
        }

    def levels(self, index: int) -> Tensor:
        return self.decoder[self.places[index], index]

    def bounds(self, window: Tensor) -> tuple[Tensor, Tensor]:
        """The lowest and the highest action that may follow `window`."""
        if self.max_change is None:
            return self.low, self.high
        observed = len(self.spec.observed)
        last = window[..., -observed - len(self.decoder) : -observed]
        last = self.decode(last)
        # A policy learns within its range. In service, `Window.eased` keeps the rate from outside.
        low, high = ((last + sign * self.max_change).clamp(self.low, self.high) for sign in (-1, 1))
        return low, high

    def admit(self, action: Tensor, window: Tensor) -> Tensor:
        """The nearest action that is allowed."""
        return self.within(action, *self.bounds(window))

    def within(self, action: Tensor, low: Tensor, high: Tensor) -> Tensor:
        action = torch.minimum(torch.maximum(action, low), high)
        if not self.places:
            return action
        columns = list(action.split(1, dim=-1))
        for index in self.places:
            levels = self.levels(index)
            slack = ROUNDING * levels.abs().max()  # 0.3 - 0.1 is a little over 0.2 in float32
            least, most = low[..., index, None], high[..., index, None]
            is_barred = (levels + slack < least) | (levels - slack > most)
            distance = (levels - columns[index]).abs()
            distance = distance + is_barred * (distance.amax(dim=-1, keepdim=True) + 1)
            columns[index] = levels[distance.argmin(dim=-1, keepdim=True)]
        return torch.cat(columns, dim=-1)

    def decode(self, encoded: Tensor) -> Tensor:
        return decoded(encoded, self.decoder) if self.places else encoded

    def encode(self, action: Tensor) -> Tensor:
        """`Spec.encode` on tensors."""
        if not self.places:
            return action
        spread = action[..., self.owners]
        return torch.where(self.is_level, (spread == self.decoder.sum(dim=1)).to(action), spread)
