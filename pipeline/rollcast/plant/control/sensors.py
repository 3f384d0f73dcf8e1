"""The guard on the readings: which of them to believe."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rollcast.actors.limits import constant
from rollcast.plant.angles import nearest_turn
from rollcast.plant.control.profiles import MIN_REPEATS, NEVER, SensorProfile
from rollcast.plant.control.status import Status, first_of

# How far beyond its logged range a reading lies, in spans of that range, if it is:
NEARBY = 0.25  # so that a jump there may be as large as any within it
UNUSUAL = 0.5
IMPLAUSIBLE = 3.0, 10.0  # the least and the most; between them, a quarter of its usual value
ABSURD = 100.0
DEAD = 0.02  # of the logged value that is nearest to zero
LIVE_STEPS = 3  # after a jump, before it is believed
ACTIVITY_RATE, MIN_ACTIVITY = 1 / 8, 0.4
PINNED_PATIENCE = 5.0  # a factor; far from its data, a resting sensor is more likely saturated


class SensorMemory(NamedTuple):
    """Each is [B, O], and starts at zero."""

    is_known: Tensor  # a reading has been believed
    good: Tensor  # the last one
    raw: Tensor  # the last number, believed or not
    streak: Tensor  # the live steps since a jump
    repeats: Tensor  # rows since the reading changed
    activity: Tensor  # the share of its recent changes that were as large as its noise
    unexplained: Tensor  # the observer's summed errors over those rows


class Screened(NamedTuple):
    """Each is [B, O]."""

    good: Tensor  # the last reading that was believed, or else the middle of the logged range
    is_good: Tensor  # it is this row's
    has_jumped: Tensor  # and it is believed only because it moves like a live signal
    innovation: Tensor  # what the observer may learn from it
    fault: Tensor  # a `Status`


class SensorGuard(nn.Module):
    """The states come first among the readings. Only they have an expected value."""

    def __init__(self, profile: Sequence[np.ndarray], states: int) -> None:
        super().__init__()
        own = SensorProfile(*profile)
        self.table = constant(own)
        span, middle, is_angle = own.high - own.low, (own.low + own.high) / 2, own.period > 0
        self.middle, self.span = constant(middle), constant(np.where(is_angle, NEVER, span))
        self.implausible = constant(np.clip(np.abs(middle) / span / 4, *IMPLAUSIBLE))
        nearest = np.minimum(np.abs(own.low), np.abs(own.high))
        self.dead = constant(np.where((own.low * own.high > 0) & ~is_angle, DEAD * nearest, -1))
        self.can_rest = constant((own.max_repeats >= NEVER) | (own.interval > 1))
        self.is_state = constant(np.arange(len(span)) < states)
        self.has_angles, self.memory_size = is_angle.any(), len(SensorMemory._fields) * len(span)

    @property
    def profile(self) -> SensorProfile:
        return SensorProfile(*self.table)

    def parts(self, memory: Tensor) -> SensorMemory:
        last = SensorMemory(*memory.split(len(self.span), dim=1))
        return last._replace(good=last.good.where(last.is_known > 0, self.middle))

    def forward(
        self, reading: Tensor, last: SensorMemory, expected: Tensor, is_driven: Tensor
    ) -> tuple[Screened, SensorMemory]:
        """An operator may keep a coarse reading still, so only one that `is_driven` must move."""
        own, is_known = self.profile, last.is_known > 0
        is_number = reading.abs() < NEVER
        reading = self.turned(reading, last.good).where(is_number, last.raw)
        step, beyond = (reading - last.raw).abs(), self.beyond(reading)
        has_changed = step > 0
        repeats = torch.where(has_changed | ~is_known, 0.0, last.repeats + 1)
        # Between two samples of a lab value, no number is as good as the last one.
        is_given = is_number | (is_known & (own.interval > 1) & (repeats < 2 * own.interval))

        distance = (reading - last.good).abs().minimum((reading - expected).abs())
        distance = distance.where(is_known, NEVER)
        is_dead = (reading.abs() <= self.dead) & (distance > 3 * own.tolerance)
        is_plausible = beyond <= self.implausible
        is_near = distance <= own.jump.where(beyond <= NEARBY, own.jump.minimum(self.span))
        is_suspect = ~(is_near & is_known | is_plausible & ~(is_known & (self.is_state > 0)))
        is_live = has_changed | ((self.can_rest > 0) & is_plausible)
        streak = (last.streak + is_live).where(is_given & is_suspect & (step <= self.span), 0.0)
        has_jumped = (streak >= LIVE_STEPS) & (beyond <= ABSURD)
        is_bad = is_dead | (is_suspect & ~has_jumped)

        is_lively = (step > own.lively_step).float()
        activity = last.activity + has_changed * ACTIVITY_RATE * (is_lively - last.activity)
        unexplained = last.unexplained.where(repeats > 0, 0.0)
        is_high, is_low = reading >= own.ceiling, reading <= own.floor
        is_frozen = self._is_frozen(repeats, activity, unexplained, beyond) & ~(is_high | is_low)

        is_good = is_given & ~is_bad & ~is_frozen
        # A saturated sensor only bounds the truth, and a held sample is no news.
        error = reading - expected
        is_censored = (is_high & (error < 0)) | (is_low & (error > 0))
        is_sample = repeats == own.interval * (repeats / own.interval).round()
        innovation = error.where(is_good & is_sample & ~is_censored, 0.0)
        good = reading.where(is_good, last.good)
        fault = first_of({Status.LOST: ~is_given, Status.BAD: is_bad, Status.FROZEN: is_frozen})
        unexplained = unexplained + innovation * ((repeats > 0) & is_driven)
        kept = (is_known | is_good).float(), good, reading, streak, repeats, activity, unexplained
        return Screened(good, is_good, has_jumped & is_good, innovation, fault), SensorMemory(*kept)

    def beyond(self, reading: Tensor) -> Tensor:
        """By how many spans of its logged range a reading lies outside it."""
        return (reading - self.middle).abs() / self.span - 0.5

    def is_credible(self, reading: Tensor) -> Tensor:
        """For a value with no past, such as one of a forecast."""
        return (self.beyond(reading) <= self.implausible) & (reading.abs() > self.dead)

    def turned(self, values: Tensor, reference: Tensor) -> Tensor:
        """The first columns, with each angle on the turn that is nearest to `reference`.

        All that follows can then subtract them as it would any other numbers.
        """
        period = self.profile.period[: values.shape[-1]]
        return nearest_turn(values, reference, period) if self.has_angles else values

    def _is_frozen(
        self, repeats: Tensor, activity: Tensor, unexplained: Tensor, beyond: Tensor
    ) -> Tensor:
        """Its noise stopped all at once, or it does not show a move that it could not miss."""
        own, is_usual = self.profile, beyond <= UNUSUAL
        is_silent = (repeats > own.max_repeats) & (activity > MIN_ACTIVITY) & is_usual
        patience = own.max_unexplained * torch.where(is_usual, 1.0, PINNED_PATIENCE)
        return is_silent | (repeats > MIN_REPEATS * own.interval) & (unexplained.abs() > patience)
