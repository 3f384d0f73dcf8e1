"""The places that a policy has reached, as a bonus learns from them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rollcast.data.rollouts import Rollouts
from rollcast.data.timeline import Timeline
from rollcast.data.transitions import slide

ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Visits:
    """`count` rows, oldest first. The last `fresh` came with the newest collection."""

    count: int
    fresh: int
    rows: Callable[[Tensor], Tensor]  # from their numbers

    def fresh_rows(self) -> Iterator[Tensor]:
        if self.fresh:
            yield from map(self.rows, torch.arange(self.count)[-self.fresh :].split(ROWS_AT_ONCE))

    @classmethod
    def of(cls, recent: Rollouts, history: int, device: torch.device) -> "Visits":
        """The windows and images on which transitions arrive, read only when asked."""
        numbers = np.flatnonzero(recent.learnable)
        timeline = Timeline(recent, recent.learnable) if history > 1 else None
        positions = np.argsort(timeline.rows) if timeline else numbers

        def rows(chosen: Tensor) -> Tensor:
            picked = numbers[chosen.numpy()]
            row = torch.from_numpy(recent.next_observation[picked])
            if timeline:
                places = positions[chosen.numpy()]
                before = timeline.windows(places, history), timeline.actions(places)
                row = slide(torch.from_numpy(before[0]), torch.from_numpy(before[1]), row)
            if recent.next_image is not None:
                row = torch.cat([row, torch.from_numpy(recent.next_image[picked]).flatten(1)], 1)
            return row.to(device)

        return cls(len(numbers), recent.newest_round_size(), rows)
