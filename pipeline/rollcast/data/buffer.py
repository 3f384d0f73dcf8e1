"""Rollouts that grow by rounds."""

from dataclasses import replace

import numpy as np

from rollcast.data.rollouts import Rollouts
from rollcast.storage.state import State


class RolloutBuffer:
    """Appending costs as much as the new rows, however many there are already."""

    count: int

    def __init__(self, first: Rollouts, limit: int | None) -> None:
        self.first = replace(first, source={})
        self.limit = limit
        self.load_state_dict({"arrays": first.arrays, "dropped": first.dropped})

    @property
    def rollouts(self) -> Rollouts:
        """A view, good until the next `append`."""
        arrays = {name: array[: self.count] for name, array in self.arrays.items()}
        return Rollouts.of(self.first.spec, arrays, dropped=self.dropped)

    def append(self, fresh: Rollouts, unfinished: list[int]) -> None:
        """Add rows, then drop the oldest episodes beyond the limit, but never `unfinished` ones."""
        end = self.count + len(fresh)
        for name, rows in fresh.arrays.items():
            if end > len(self.arrays[name]):
                larger = np.empty((end + end // 2, *rows.shape[1:]), rows.dtype)
                larger[: self.count] = self.arrays[name][: self.count]
                self.arrays[name] = larger
            self.arrays[name][self.count : end] = rows
        self.count = end
        self.env_steps += len(fresh)
        if self.limit is not None and self.count > self.limit:
            self._drop_oldest(self.limit, unfinished)

    def state_dict(self) -> State:
        return {"arrays": self.rollouts.arrays, "dropped": self.dropped}

    def load_state_dict(self, state: State) -> None:
        self.arrays: dict[str, np.ndarray] = {k: np.array(v) for k, v in state["arrays"].items()}
        self.count = len(self.arrays["reward"])
        self.dropped: int = state["dropped"]
        self.env_steps: int = self.rollouts.env_steps

    def _drop_oldest(self, limit: int, unfinished: list[int]) -> None:
        rollouts = self.rollouts
        # The test part neither counts nor goes, and the newest episode always stays.
        counted = rollouts.episode[rollouts.learnable]
        numbers, lengths = np.unique(counted, return_counts=True)
        can_go = ~np.isin(numbers, [*unfinished, numbers[-1]])
        freed_before = np.cumsum(lengths[can_go]) - lengths[can_go]
        going = numbers[can_go][freed_before < len(counted) - limit]
        kept = np.flatnonzero(~(np.isin(rollouts.episode, going) & rollouts.learnable))
        for array in self.arrays.values():
            array[: len(kept)] = array[kept]
        self.dropped += self.count - len(kept)
        self.count = len(kept)
