"""A trial's steps: each row gets its advice and is recorded, once."""

import logging
from collections.abc import Iterable, Iterator

import numpy as np

from rollcast.shadow.adviser import Advice, Adviser
from rollcast.shadow.log import ShadowLog
from rollcast.shadow.signals import Sample, Signals, format_time

log = logging.getLogger(__name__)

WARM_UP_ROWS = 300  # of an earlier log, from which the policy's memory is made again


class Trial:
    def __init__(
        self, adviser: Adviser, signals: Signals, bridge_steps: int, record: ShadowLog | None
    ) -> None:
        self.adviser, self.spacing, self.record = adviser, signals.spacing, record
        self.bridge_steps, self.last_time = bridge_steps, -np.inf
        for sample in record.earlier[-WARM_UP_ROWS:] if record else ():
            self._advise(sample)

    def steps(self, samples: Iterable[Sample]) -> Iterator[tuple[Sample, Advice]]:
        """A step is in the log before it is yielded."""
        is_behind = False
        for sample in samples:
            if self.record:
                self.record.require_same_clock(sample.time)
            was_behind, is_behind = is_behind, sample.time < self.last_time + self.spacing / 2
            if not is_behind:
                advice = self._advise(sample)
                if self.record:
                    self.record.append(sample, advice)
                yield sample, advice
            elif not was_behind:
                log.warning(
                    "The row at %s is left out, as is any other up to %s, which the trial has had.",
                    *map(format_time, (sample.time, self.last_time)),
                )

    def _advise(self, sample: Sample) -> Advice:
        """The policy bridges a short gap as in service, and starts anew after a long one."""
        missed = np.rint((sample.time - self.last_time) / self.spacing) - 1
        if missed > self.bridge_steps:
            self.adviser.restart()
        else:
            for _ in range(int(missed)):
                self.adviser.advise(np.full_like(sample.values, np.nan))
        self.last_time = sample.time
        return self.adviser.advise(sample.values)
