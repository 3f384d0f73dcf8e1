"""Lays a log out as runs of one length, so that filters can work on all of them at once."""

from dataclasses import dataclass

import numpy as np
import scipy

from rollcast.plant.identify.process.likelihood import Likelihood

MIN_RUN, MAX_ROWS = 12, 60_000
FIRST_WEIGHT = 10.0  # as if the errors were a tenth of the state's deviation, until they are known
SHORTEST_SHARE = 0.05  # of the usual run; the padding of a shorter one is not worth its rows


@dataclass(frozen=True, eq=False)
class Runs:
    places: np.ndarray  # [R, T]: positions in the record. A short run repeats its last.
    is_own: np.ndarray  # [R, T]: not such a repeat

    @classmethod
    def of(cls, before: np.ndarray, first: int = 0, count: int = MAX_ROWS) -> "Runs":
        """`before` counts the rows before each in its run. Longer runs than usual are cut up."""
        before = before[: first + count]
        starts = np.union1d(first, first + np.flatnonzero(before[first:] == 0))
        lengths = np.diff(starts, append=len(before))
        usual = int(np.median(lengths.repeat(lengths)))
        width = min(2 * usual, lengths.max())
        is_kept = lengths >= min(max(MIN_RUN, SHORTEST_SHARE * usual), usual)
        pieces = [
            (piece[0], len(piece))
            for start, length in zip(starts[is_kept], lengths[is_kept], strict=True)
            for piece in np.array_split(start + np.arange(length), -(-length // width))
        ]
        starts, lengths = np.transpose(pieces)[..., None]
        steps = np.arange(lengths.max())
        return cls(starts + np.minimum(steps, lengths - 1), steps < lengths)

    def likelihood(
        self, inputs: np.ndarray, state: np.ndarray, is_read: np.ndarray, period: int
    ) -> Likelihood:
        """From the record's [N, columns] and two [N]. Readings are averaged over `period` rows."""
        runs, rows = np.nonzero(is_read[self.places] & self.is_own)
        is_first = np.diff(runs * self.places.size + rows // period, prepend=-1) > 0
        group, counts = (
            is_first.cumsum() - 1,
            np.bincount(runs[is_first], minlength=len(self.places)),
        )
        numbers = group - (counts.cumsum() - counts)[runs]
        shape = len(self.places), max(counts.max(), 1)
        entries = runs * shape[1] + numbers, runs * self.places.shape[1] + rows
        reader = scipy.sparse.csr_array(
            (1 / np.bincount(group)[group], entries), (np.prod(shape), self.places.size)
        )
        weights = FIRST_WEIGHT * (np.arange(shape[1]) < counts[:, None])
        given = inputs.T[:, self.places], state[self.places], self.places
        return Likelihood(
            *given, reader, weights, np.ones(self.places.shape), np.ones((1, *shape)), period
        )
