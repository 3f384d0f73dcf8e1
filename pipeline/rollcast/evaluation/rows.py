"""Which rows trained which model."""

import numpy as np

from rollcast.data.rollouts import Rollouts
from rollcast.data.splits import Split

MAX_FILES = 20


def count_rows(rollouts: Rollouts) -> dict[str, int]:
    return {name: int(mask.sum()) for name, mask in _uses(rollouts).items()}


def rows_by_file(rollouts: Rollouts) -> list[tuple[str, dict[str, int]]]:
    """The newest files by name, after one line for any others."""
    older, newest = rollouts.files[:-MAX_FILES], rollouts.files[-MAX_FILES:]
    rest = f"{len(older):,} earlier files", sum(file.transitions for file in older)
    lines = [*[rest] * bool(older), *((file.name, file.transitions) for file in newest)]
    uses = _uses(rollouts)
    ends = np.cumsum([count for _, count in lines])
    return [
        (name, {use: int(mask[end - count : end].sum()) for use, mask in uses.items()})
        for (name, count), end in zip(lines, ends, strict=True)
    ]


def _uses(rollouts: Rollouts) -> dict[str, np.ndarray]:
    return {
        "delivered": rollouts.for_delivery().learnable,
        "tested": rollouts.learnable,
        "test": rollouts.split == Split.TEST,
    }
