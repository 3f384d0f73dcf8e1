"""What a controller says of itself, and of each of its signals."""

from enum import IntEnum
from typing import NamedTuple

import torch
from torch import Tensor


class Status(IntEnum):
    """Exported code returns these numbers, so a new one goes at the end."""

    OK = 0
    OUTSIDE_ITS_DATA = 1
    BRIDGING = 2
    HOLDING = 3
    DEGRADED = 4
    BEYOND_A_LIMIT = 5
    AT_ITS_LOGGED_RANGE = 6
    MANUAL = 7
    LOST = 8
    BAD = 9
    FROZEN = 10
    OFF = 11

    def __str__(self) -> str:
        return self.name.lower().replace("_", " ")


def first_of(conditions: dict[Status, Tensor]) -> Tensor:
    """The number of the first status whose condition holds, or else that of `OK`."""
    found = torch.zeros_like(next(iter(conditions.values())), dtype=torch.float32)
    for status, holds in reversed(conditions.items()):
        found = torch.where(holds, float(status), found)
    return found


class ReadingFindings(NamedTuple):
    """Each is [B, O]."""

    fault: Tensor  # a `Status`
    is_lost: Tensor  # the fault has lasted too long to bridge
    is_beyond: Tensor
    is_unusual: Tensor
    is_off: Tensor


class ActionFindings(NamedTuple):
    """Each is [B, A]."""

    is_declared: Tensor  # the operator has put it in manual
    is_ignored: Tensor
    is_held: Tensor
    is_pinned: Tensor


def statuses(readings: ReadingFindings, actions: ActionFindings) -> Tensor:
    """[B, 1 + O + A]: the controller's, and each signal's. An operator's choice is no alarm."""
    is_good, is_own = readings.fault == float(Status.OK), ~actions.is_declared
    whole = {
        Status.HOLDING: actions.is_held.all(dim=1, keepdim=True),
        Status.BEYOND_A_LIMIT: readings.is_beyond & is_good,
        Status.DEGRADED: readings.is_lost,
        Status.BRIDGING: ~is_good,
        Status.MANUAL: actions.is_ignored & is_own,
        Status.AT_ITS_LOGGED_RANGE: actions.is_pinned & is_own,
        Status.OUTSIDE_ITS_DATA: readings.is_unusual,
    }
    of_readings = {
        Status.BEYOND_A_LIMIT: readings.is_beyond,
        Status.OFF: readings.is_off,
        Status.OUTSIDE_ITS_DATA: readings.is_unusual,
    }
    of_actions = {
        Status.HOLDING: actions.is_held & is_own,
        Status.MANUAL: actions.is_ignored | ~is_own,
        Status.AT_ITS_LOGGED_RANGE: actions.is_pinned,
    }
    parts = [
        first_of({word: some.any(dim=1, keepdim=True) for word, some in whole.items()}),
        first_of(of_readings).where(is_good, readings.fault),
        first_of(of_actions),
    ]
    return torch.cat(parts, dim=1)
