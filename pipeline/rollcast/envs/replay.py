"""Replays the start of an episode, to see whether its seed and actions alone decide it."""

import logging
from collections.abc import Callable
from contextlib import closing, suppress

import numpy as np

from rollcast.envs.copies import Copy, Outcome
from rollcast.errors import RollcastError

log = logging.getLogger(__name__)

MAX_STEPS = 20  # they are real steps, which may be dear


class RecordedCopy:
    """A copy that remembers how its first episode began."""

    def __init__(self, copy: Copy) -> None:
        self.copy = copy
        self.commands: list[int | np.ndarray] = []
        self.outcomes: list[int] = []
        self.is_recording = True

    def send(self, command: int | np.ndarray) -> None:
        is_next_episode = isinstance(command, int) and bool(self.commands)
        self.is_recording &= not is_next_episode and len(self.commands) <= MAX_STEPS
        if self.is_recording:
            self.commands.append(command)
        self.copy.send(command)

    def receive(self) -> Outcome:
        outcome = self.copy.receive()
        if self.is_recording:
            self.outcomes.append(_hash(outcome))
        return outcome

    def close(self) -> None:
        self.copy.close()

    def warn_unless_repeatable(self, name: str | None, new_copy: Callable[[], Copy]) -> None:
        """A new copy replays it twice. If that fails outright, nothing is known."""
        if not self.commands:
            return
        with suppress(RollcastError), closing(new_copy()) as copy:
            if not self._repeats_in(copy):
                log.warning(
                    "env.id %r ignores its seed: the same seed and actions gave another episode, "
                    "so two runs will differ. Draw its random numbers from `self.np_random`, "
                    "after `super().reset(seed=seed)`.",
                    name,
                )
            elif not self._repeats_in(copy):
                log.warning(
                    "env.id %r or one of its wrappers carries state from one episode to the next. "
                    "That state starts afresh in every stage and on resuming, and no policy is "
                    "saved with it. Let `reset` clear it and heed the seed.",
                    name,
                )

    def _repeats_in(self, copy: Copy) -> bool:
        for command, recorded in zip(self.commands, self.outcomes, strict=True):
            copy.send(command)
            if _hash(copy.receive()) != recorded:
                return False
        return True


def _hash(outcome: Outcome) -> int:
    return hash((outcome.observation.tobytes(), *outcome[1:]))
