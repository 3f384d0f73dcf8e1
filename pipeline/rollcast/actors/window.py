"""The last few rows, for an actor that reads them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from rollcast.actors.limits import Limits
from rollcast.data.spec import Spec
from rollcast.nets.scaler import Scaler


class Window:
    """It fills the first `recalled` columns of a carry: earlier rows, then how many are real."""

    def __init__(
        self, spec: Spec, history: int, max_change: Sequence[float | None], inputs: Scaler
    ) -> None:
        self.spec, self.history, self.size = spec, history, spec.window_size(history)
        self.recalled = self.size - len(spec.observed) + 1 if history > 1 else 0
        self.inputs, self.limits = inputs, Limits(spec, max_change)

    def __call__(self, observation: Tensor, carry: Tensor) -> Tensor:
        """[B, O] -> [B, window_size]."""
        if self.history == 1:
            return observation
        # Before the first row, the plant is taken to have stood still under the usual action.
        observed = observation.shape[1]
        usual = self.inputs.mean[observed : observed + self.spec.action_size]
        still = torch.cat([observation, usual.expand(observation.shape[0], -1)], dim=1)
        earlier = carry[:, : self.recalled - 1]
        earlier = earlier.where(self.real_rows(carry) > 0, still.repeat(1, self.history - 1))
        return torch.cat([earlier, observation], dim=1)

    def real_rows(self, carry: Tensor) -> Tensor:
        """[B, 1]: how many of the earlier rows were seen, up to `history - 1`."""
        return carry[:, self.recalled - 1 : self.recalled]

    def recall(self, window: Tensor, action: Tensor, carry: Tensor) -> Tensor:
        """The window's part of the next carry."""
        if self.history == 1:
            return carry[:, :0]
        oldest = len(self.spec.observed) + self.spec.action_size
        count = (self.real_rows(carry) + 1).clamp(max=self.history - 1)
        return torch.cat([window[:, oldest:], self.limits.encode(action), count], dim=1)

    def told(self, observation: Tensor, carry: Tensor, applied: Tensor) -> Tensor:
        """With `applied` as the last action. At the start, the plant has stood still under it."""
        if self.history == 1:
            return carry
        action, real, end = self.limits.encode(applied), self.real_rows(carry), self.recalled - 1
        still = torch.cat([observation, action], dim=1).repeat(1, self.history - 1)
        earlier = torch.cat([carry[:, : end - action.shape[1]], action], dim=1).where(
            real > 0, still
        )
        told = torch.cat([earlier, real.clamp(min=1), carry[:, self.recalled :]], dim=1)
        return told.where(applied.isfinite().all(dim=1, keepdim=True), carry)

    def eased(self, action: Tensor, carry: Tensor) -> Tensor:
        """After an action outside the range, the way back to it at the rate limit."""
        limits, end = self.limits, self.recalled - 1
        if limits.max_change is None or not self.recalled:
            return action
        last = limits.decode(carry[:, end - self.spec.action_size : end])
        # A value that is further out than this is a code, and no position.
        reach = (2 * (limits.high - limits.low)).maximum((limits.low + limits.high).abs() / 2)
        excess = (last - last.clamp(limits.low, limits.high)).abs()
        is_outside = (excess > 0) & (excess <= reach) & (self.real_rows(carry) > 0)
        back = limits.within(action, last - limits.max_change, last + limits.max_change)
        return back.where(is_outside, action)

    def fill(self, carry: Tensor, window: Tensor) -> None:
        """As if `window` [B, F] had just been seen. A model's may be longer than the policy's."""
        if self.history > 1:
            past = window[:, : -len(self.spec.observed)]
            carry[:, : self.recalled - 1] = past[:, 1 - self.recalled :]
            carry[:, self.recalled - 1] = self.history - 1

    def in_units(self, standardised: np.ndarray) -> np.ndarray:
        """Observations [B, O] in the data's units."""
        newest = slice(self.size - standardised.shape[1], None)
        mean, std = (p[newest].cpu().numpy() for p in (self.inputs.mean, self.inputs.deviation))
        return mean + np.nan_to_num(std, posinf=1.0) * standardised  # a column may be unread
