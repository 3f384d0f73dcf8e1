"""Model predictive control: plan in a model, take the first action, and plan again."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rollcast.actors.base import Rng
from rollcast.actors.network import NetworkActor
from rollcast.data.columns import as_matrix, require_known
from rollcast.data.spec import Spec
from rollcast.errors import RollcastError
from rollcast.goals.goal import Goal
from rollcast.goals.world import World
from rollcast.models.base import model_like
from rollcast.nets.device import generator
from rollcast.planning.guide import Guide
from rollcast.planning.optimizers import OPTIMIZERS
from rollcast.settings.mpc import MpcSettings
from rollcast.settings.reward import RewardSettings

ROWS_AT_ONCE = 4096  # roughly, so that a step's numbers stay in the processor's cache


class Planner(NetworkActor):
    """It holds its model and reward. To start warm, the carry ends with a 1 and the last plan."""

    plans = True
    # The scaled value [N] of the windows and the model's carry where plans end.
    terminal_value: Callable[[Tensor, Any], Tensor] | None = None

    def __init__(
        self,
        spec: Spec,
        *,
        model: dict[str, Any],
        reward: dict[str, Any],
        mpc: dict[str, Any],
        aim: dict[str, Any],
        guide: dict[str, Any] | None = None,
        refines: bool = True,
        averaged: bool = False,
        **window: Any,
    ) -> None:
        """`aim` holds `gamma`, `reward_scale`, `penalty` and `uncertainty`.

        Unless it `refines`, it draws all its plans at the full spread.
        """
        super().__init__(spec, **window, model=model, reward=reward, mpc=mpc, aim=aim)
        self.config |= {"guide": guide, "refines": refines, "averaged": averaged}
        self.guide = Guide(spec, **guide) if guide else None
        if self.guide:
            self.terminal_value = self.guide.value
        self.window, self.model = self.add_window(), model_like(model, "the planner")
        self.own, self.gamma = MpcSettings(**mpc), aim["gamma"]
        goal = Goal(RewardSettings(**reward), self.model.spec)
        pay = aim["reward_scale"], aim["penalty"], aim["uncertainty"]
        self.world = World(self.model, goal, *pay, self.own.sample, averaged=averaged)
        self.optimizer = OPTIMIZERS[self.own.method](self.own, self.limits, refines)
        # The same at every step unless it explores, so that it is repeatable.
        noise = self.optimizer.draw_noise(np.random.default_rng(0))
        self.noise = nn.Buffer(noise, persistent=False)
        if self.optimizer.starts_warm:
            self.carry_size += 1 + self.own.horizon * len(spec.actions)

    def act(
        self,
        observation: Any,
        carry: np.ndarray | None = None,
        forecast: Any = None,
        *,
        applied: Any = None,
    ) -> tuple[Any, np.ndarray]:
        """As for any policy. `forecast` holds the outside inputs of the rows to come.

        Beyond its end, or without one, they are taken to stay as they are.
        """
        if forecast is None:
            return super().act(observation, carry, applied=applied)
        if not self.spec.outside:
            raise RollcastError("forecast: this plant has no outside inputs. Leave it out.")
        rows = as_matrix(forecast, self.spec.outside, "forecast")
        require_known(rows, self.spec.outside, "forecast")
        ahead = torch.from_numpy(rows[np.arange(self.own.horizon).clip(max=len(rows) - 1), None])
        return self._act(observation, carry, applied, forecast=ahead.to(self.device))

    def forward(
        self, observation: Tensor, carry: Tensor, rng: Rng = None, forecast: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        window = self.window(observation, carry)
        plan, _ = self.plan(window, carry[:, self.window.recalled :], rng, forecast)
        kept = [self.window.recall(window, plan[0], carry)]
        if self.optimizer.starts_warm:
            rest = torch.cat([plan[1:], plan[-1:]]).transpose(0, 1).flatten(1)
            kept += [torch.ones_like(rest[:, :1]), rest]
        return plan[0], torch.cat(kept, dim=1)

    @torch.no_grad()
    def plan(
        self,
        window: Tensor,
        last: Tensor | None = None,
        rng: Rng = None,
        forecast: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """From windows [B, F] and the carry's end: the best plans [H, B, A] and their returns."""
        own, spec, count = self.own, self.spec, len(window)
        noise = self.noise if rng is None else self.optimizer.draw_noise(rng)
        if last is None:
            last = window.new_zeros(count, self.carry_size - self.window.recalled)
        if forecast is None:
            forecast = window[:, window.shape[1] - len(spec.outside) :]
        forecast, noise = forecast.expand(own.horizon, count, -1), noise.to(window)
        parts = max(round(count * own.candidates / ROWS_AT_ONCE), 1)
        found, size = [], math.ceil(count / parts)
        for some in (slice(first, first + size) for first in range(0, count, size)):
            score = partial(self.score, *self.starts(window[some]), forecast[:, some])
            found.append(self.optimizer.optimize(score, last[some], noise))
        plans, returns = zip(*found, strict=True)
        return torch.cat(plans, dim=1), torch.cat(returns) / self.world.reward_scale

    @property
    def read_columns(self) -> int:
        """How much of a window's end a plan must slide along. The model has its own carry."""
        rows = self.window.history if self.terminal_value else self.world.goal.history
        return self.spec.window_size(max(rows, 2))  # a limit on the rate reads the last action

    def starts(self, window: Tensor) -> tuple[Tensor, Any]:
        """The window and the model's carry for each candidate."""
        copied = partial(torch.repeat_interleave, repeats=self.own.candidates, dim=0)
        model = self.model
        carry = copied(model.start(window)) if model.has_row_carry else model.start(copied(window))
        return copied(window[:, -self.read_columns :]), carry

    def score(
        self, window: Tensor, carry: Any, forecast: Tensor, plans: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The discounted, scaled returns [B, N] of `plans` [H, B, N, A], and the limited plans."""
        shape, rng = plans.shape[1:3], generator(0, "plans", device=self.device)
        forecast, plans, taken = forecast.repeat_interleave(shape[1], 1), plans.flatten(1, 2), []
        total, weight = window.new_zeros(len(window)), window.new_ones(len(window))
        if self.limits.max_change is None:
            plans = self.limits.admit(plans, window)
        for action, outside in zip(plans, forecast, strict=True):
            if self.limits.max_change is not None:
                action = self.limits.admit(action, window)
            if self.guide:
                by_episode = window.unflatten(0, shape), action.unflatten(0, shape)
                action = self.guide.propose(*by_episode, rng).flatten(0, 1)
            taken.append(action)
            after = self.world.step(window, carry, self.limits.encode(action), outside, rng)
            window, carry = after.window, after.carry
            # What a model makes of a finished episode may be no number at all.
            total += (weight * after.reward).where(weight > 0, 0.0)
            weight = self.gamma * weight * (1 - after.terminated)
        if self.terminal_value:
            total += (weight * self.terminal_value(window, carry)).where(weight > 0, 0.0)
        return total.view(shape), torch.stack(taken).unflatten(1, shape)
