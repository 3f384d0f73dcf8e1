"""Rows in the order of time, so that windows never cross an episode's end or a split."""

import numpy as np

from rollcast.data.rollouts import Rollouts
from rollcast.errors import RollcastError

# Windows [N, F], then encoded actions and outside inputs [steps, N, .].
Plan = tuple[np.ndarray, np.ndarray, np.ndarray]


class Timeline:
    """The rows that `mask` selects, as unbroken runs.

    Position p stands for row `rows[p]`, which has `before[p]` rows before it in its run and
    `after[p]` rows after it.
    """

    def __init__(self, rollouts: Rollouts, mask: np.ndarray) -> None:
        self.rollouts = rollouts
        rows = np.flatnonzero(mask).astype(np.int32)
        self.rows = rows[np.argsort(rollouts.episode[rows], kind="stable")]
        opens = np.ones(len(rows), dtype=bool)
        opens[1:] = np.diff(rollouts.episode[self.rows]) != 0
        opens[1:] |= np.diff(rollouts.step[self.rows]) != 1
        edges = np.append(np.flatnonzero(opens), len(rows)).astype(np.int32)
        lengths = np.diff(edges)
        self.before = np.arange(len(rows), dtype=np.int32) - edges[:-1].repeat(lengths)
        self.after = (lengths - 1).repeat(lengths) - self.before

    def positions(self, history: int = 1) -> np.ndarray:
        """Those with `history` observations up to them."""
        return np.flatnonzero(self.before >= history - 1).astype(np.int32)

    def sample(self, history: int, count: int) -> np.ndarray:
        """Up to `count` evenly spaced `positions`. Their windows are whole, unless none is."""
        positions = self.positions(min(history, self.before.max(initial=0) + 1))
        return positions[:: 1 + len(positions) // count]

    def require_positions(self, history: int, minimum: int = 1) -> np.ndarray:
        positions = self.positions(history)
        if len(self.rows) and not len(positions):
            raise RollcastError(
                f"history is {history}, but no episode has more than {self.before.max() + 1} "
                "training rows in a row. Lower history, or record longer episodes."
            )
        if len(positions) < minimum:
            for_files = "Record more, bridge gaps (data.fill_rows)"
            more = for_files if self.rollouts.source else "Raise collect.steps"
            remedy = ", or lower history" if history > 1 else ""
            raise RollcastError(
                f"training needs at least {minimum} rows with a history of {history}, and the data "
                f"has {len(positions)}. {more}{remedy}."
            )
        return positions

    def windows(self, positions: np.ndarray, history: int) -> np.ndarray:
        """[N, window_size]: observation, action, observation, ..., ending on the current one.

        Where a run is too young for that, its first row is repeated.
        """
        rollouts, columns = self.rollouts, []
        for back in range(history - 1, 0, -1):
            rows = self.rows[positions - np.minimum(back, self.before[positions])]
            columns += [rollouts.observation[rows], rollouts.spec.encode(rollouts.action[rows])]
        current = rollouts.observation[self.rows[positions]]
        return np.concatenate([*columns, current], axis=1) if columns else current

    def actions(self, positions: np.ndarray) -> np.ndarray:
        return self.rollouts.spec.encode(self.rollouts.action[self.rows[positions]])

    def plan(self, positions: np.ndarray, history: int, steps: int) -> Plan:
        """The inputs of a forecast from each of `positions`."""
        ahead, rollouts = self.ahead(positions, steps), self.rollouts
        outside = rollouts.next_observation[self.rows[ahead], len(rollouts.spec.states) :]
        return self.windows(positions, history), self.actions(ahead), outside

    def truth(self, positions: np.ndarray, steps: int) -> np.ndarray:
        """[steps, N, S]: the recorded states that the forecasts of `plan` should match."""
        rows = self.rows[self.ahead(positions, steps)]
        return self.rollouts.next_observation[rows, : len(self.rollouts.spec.states)]

    def ahead(self, positions: np.ndarray, steps: int) -> np.ndarray:
        """[steps, N]: each position and those after it, standing still at the end of its run."""
        return positions + np.minimum(np.arange(steps)[:, None], self.after[positions])
