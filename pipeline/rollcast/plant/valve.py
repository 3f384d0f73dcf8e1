"""A valve that sticks, in the two parameters of Choudhury, Thornhill and Shah (2005)."""

from typing import Any, NamedTuple

import numpy as np


class Stiction(NamedTuple):
    """The stem stays until the action is `band` away, and then jumps that `share` of the way.

    With a share of 0 it is backlash, and with a band of 0 a sound valve.
    """

    band: Any = 0.0
    share: Any = 0.0

    def moved(self, stem: Any, action: Any) -> Any:
        """One step, on arrays or tensors."""
        gap = action - stem
        side = 1.0 * (gap > self.band) - 1.0 * (gap < -self.band)
        return stem + abs(side) * gap - side * self.band * (1 - self.share)

    def stems_of(self, actions: np.ndarray) -> np.ndarray:
        """Over a run [T, A], for a valve on each action."""
        valves = (Stiction(*pair) for pair in zip(*self, strict=True))
        return np.column_stack([v.stems(own) for v, own in zip(valves, actions.T, strict=True)])

    def each_stem(self, actions: np.ndarray) -> np.ndarray:
        """Of V valves over one run [T] -> [V, T]."""
        found = np.empty((len(actions), len(self.band)), np.float32)
        valves, stem = Stiction(*np.array(self, np.float32)), np.float32(actions[0])
        for row, action in enumerate(actions.astype(np.float32)):
            found[row] = stem = valves.moved(stem, action)
        return found.T

    def stems(self, actions: np.ndarray) -> np.ndarray:
        """Over runs [..., T] of one action. Plain floats are fifty times as quick as `moved`."""
        if not self.band:
            return actions
        band, left, found = float(self.band), float(self.band * (1 - self.share)), []
        for run in actions.reshape(-1, actions.shape[-1]).tolist():
            stem = run[0]
            for action in run:
                if action - stem > band:
                    stem = action - left
                elif stem - action > band:
                    stem = action + left
                found.append(stem)
        return np.reshape(found, actions.shape)
