"""Which rows train, which judge training, and which only test."""

from enum import IntEnum

import numpy as np

GOLDEN_RATIO = (5**0.5 - 1) / 2


class Split(IntEnum):
    TRAIN = 0
    HOLDOUT = 1
    TEST = 2
    SEAM = 3  # leads from a training row to the first test row, so it serves neither


def holdout_split(clock: np.ndarray, share: float, block: int) -> np.ndarray:
    """The split of the rows at times `clock`. It never depends on later rows, so it stays fixed.

    Multiples of the golden ratio spread the blocks evenly, but in step with no episode length.
    """
    is_held = (clock // block + 1) * GOLDEN_RATIO % 1.0 < share
    return np.where(is_held, np.uint8(Split.HOLDOUT), np.uint8(Split.TRAIN))
