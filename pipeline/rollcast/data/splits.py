"""Which rows train, which judge training, and which only test."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

GOLDEN_RATIO = (5**0.5 - 1) / 2
SILVER_RATIO = 2**0.5 - 1
# For cross-validation, a log is cut into blocks. Block b is held out in fold b % FOLDS.
FOLDS = 5
BLOCKS = 2 * FOLDS


class Split(IntEnum):
    TRAIN = 0
    HOLDOUT = 1
    TEST = 2
    SEAM = 3  # leads from a training row to the first test row, so it serves neither


class Holdout(NamedTuple):
    """How validation rows are spread among the training rows."""

    share: float
    block: int


def holdout_split(clock: np.ndarray, share: float, block: int) -> np.ndarray:
    """The split of the rows at times `clock`. It never depends on later rows, so it stays fixed.

    Multiples of the golden ratio spread the blocks evenly, but in step with no episode length.
    """
    is_held = (clock // block + 1) * GOLDEN_RATIO % 1.0 < share
    return np.where(is_held, np.uint8(Split.HOLDOUT), np.uint8(Split.TRAIN))


def is_test_episode(numbers: np.ndarray, share: float, phase: float) -> np.ndarray:
    """Spread evenly over one file's episodes, by another ratio than the holdout's."""
    return (phase + numbers * SILVER_RATIO) % 1.0 < share


def block_numbers(count: int) -> np.ndarray:
    """For each of `count` rows."""
    return np.arange(count) * min(BLOCKS, count) // count


def blocks_without(fold: int | None) -> np.ndarray:
    """A mask of the blocks that a fold trains on. None holds nothing out."""
    return np.arange(BLOCKS) % FOLDS != fold
