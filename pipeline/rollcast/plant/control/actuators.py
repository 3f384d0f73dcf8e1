"""The guard on the actions: whether they reach the plant, and where they may go next."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rollcast.actors.limits import Limits, constant
from rollcast.data.spec import Spec
from rollcast.plant.control.profiles import NEVER, ActuatorProfile

SAME, NEAR = 1e-5, 0.02  # as shares of an action's range
IGNORED_MOVES = 10  # before an actuator is taken to be in manual
MIN_RESPONSE = 0.1  # as a share of the move that was asked for
READBACK = 0.25  # its error, as a share of the usual move


class ActuatorMemory(NamedTuple):
    """Each is [B, A], and starts at zero."""

    chosen: Tensor  # the last action
    applied: Tensor  # what became of it
    origin: Tensor  # where the actuator stood before
    was_kept: Tensor  # it was kept there, whatever the law chose
    ignored: Tensor  # the moves that it did not follow, less twice those that it did
    pinned: Tensor  # the rows for which its logged range has cost a setpoint or a limit


class ActuatorGuard(nn.Module):
    def __init__(
        self, profile: Sequence[np.ndarray], spec: Spec, max_change: Sequence[float | None]
    ) -> None:
        super().__init__()
        own, self.count = ActuatorProfile(*profile), len(spec.actions)
        self.limits, self.memory_size = Limits(spec), len(ActuatorMemory._fields) * self.count
        rates = np.resize([rate or NEVER for rate in max_change or [None]], self.count)
        spans = np.array([action.high - action.low for action in spec.actions])
        self.max_change, self.span = constant(rates), constant(spans)
        self.return_rate = constant(np.where(rates < NEVER, rates, own.usual_move))
        self.min_request = constant(np.maximum(SAME * spans, own.resolution / 2))
        self.logged_ends, self.credible = constant(own.logged_ends), constant(own.credible)
        self.usual_move, self.settling = constant(own.usual_move), constant(own.settling)

    def parts(self, memory: Tensor) -> ActuatorMemory:
        return ActuatorMemory(*memory.split(self.count, dim=1))

    def is_credible(self, applied: Tensor, low: Tensor, high: Tensor) -> Tensor:
        least, most = self.credible
        return (applied >= least.minimum(low)) & (applied <= most.maximum(high))

    def is_overridden(self, last: ActuatorMemory) -> Tensor:
        return (last.applied - last.chosen).abs() > SAME * self.span

    def ignored_moves(self, last: ActuatorMemory) -> Tensor:
        """Even a slow or noisy actuator goes the way that it is asked to, unless in manual."""
        request, response = last.chosen - last.origin, last.applied - last.origin
        size, along = request.abs(), response.where(request > 0, -response)
        follows = (along > (MIN_RESPONSE * size).minimum(self.usual_move)) & (along < 2 * size)
        # A readback's own noise hides a very small move, but one in manual shows none at all.
        follows = follows | (response != 0) & (
            (response - request).abs() < READBACK * self.usual_move
        )
        count = (last.ignored + torch.where(follows, -2.0, 1.0)).clamp(0, 2 * IGNORED_MOVES)
        count = count.where(self.is_overridden(last), 0.0)
        is_telling = (size > self.min_request) | (response.abs() > self.usual_move)
        return count.where(is_telling, last.ignored)

    def reach(
        self, applied: Tensor, low: Tensor, high: Tensor, is_kept: Tensor, is_overridden: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The ends of the range, or the one value for an action that is kept or on its way back."""
        inside = applied.clamp(low, high)
        back = inside.clamp(applied - self.return_rate, applied + self.return_rate)
        # A position that reads a little beyond the end of its range must not keep it there.
        is_far = (applied - inside).abs() > NEAR * self.span * is_overridden
        is_fixed, fixed = is_kept | is_far, applied.where(is_kept, back)
        return fixed.where(is_fixed, low.minimum(back)), fixed.where(is_fixed, high.maximum(back))

    def admit(self, action: Tensor, applied: Tensor, low: Tensor, high: Tensor) -> Tensor:
        ends = low.maximum(applied - self.max_change), high.minimum(applied + self.max_change)
        return self.limits.within(action, *ends)

    def pinned_rows(
        self, last: ActuatorMemory, action: Tensor, low: Tensor, high: Tensor, is_needed: Tensor
    ) -> Tensor:
        """A transient may well touch the range, so this counts up to the plant's settling time."""
        least, most = self.logged_ends
        is_low, is_high = action <= low + SAME * self.span, action >= high - SAME * self.span
        is_at_end = (is_low & (low == least)) | (is_high & (high == most))
        change = torch.where(is_at_end & is_needed, 1.0, -1.0)
        return (last.pinned + change).clamp(min=0).minimum(self.settling + IGNORED_MOVES)
