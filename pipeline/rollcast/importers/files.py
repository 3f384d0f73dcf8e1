"""Imports the files that `data.files` lists, and fixes their split."""

import glob
from dataclasses import replace
from pathlib import Path

import numpy as np

from rollcast.data.rollouts import Rollouts
from rollcast.data.spec import Spec
from rollcast.data.splits import Split, holdout_split
from rollcast.errors import RollcastError
from rollcast.importers.episodes import join, to_rollouts
from rollcast.importers.hdf5 import read_hdf5
from rollcast.settings.collect import CollectSettings
from rollcast.settings.data import DataSettings

# With this many episodes, the test part begins with a whole one.
MANY_EPISODES = 10


def import_files(data: DataSettings, collect: CollectSettings) -> Rollouts:
    paths = find_files(data.files)
    rollouts = join([to_rollouts(read_hdf5(path), path) for path in paths], paths)
    split = holdout_split(np.arange(len(rollouts)), collect.holdout_share, collect.holdout_block)
    _mark_test_part(rollouts, split, data.test_share)
    return replace(rollouts, split=split, spec=_with_limits(rollouts.spec, data))


def find_files(patterns: tuple[str, ...]) -> list[Path]:
    paths: list[Path] = []
    for pattern in patterns:
        found = [pattern] if Path(pattern).exists() else sorted(glob.glob(pattern))  # noqa: PTH207
        if not found:
            raise RollcastError(
                f"data.files: there is no {pattern}. Copy it into data/ and list it as "
                f"data/{Path(pattern).name}, or fetch it with `dvc pull`."
            )
        paths += map(Path, found)
    return list(dict.fromkeys(paths))


def _mark_test_part(rollouts: Rollouts, split: np.ndarray, share: float) -> None:
    """The last `share` of the observations, counting each episode's final one."""
    if not share:
        return
    opens = rollouts.step == 0
    row_number = np.arange(len(rollouts)) + np.cumsum(opens) - 1
    first_test_row = int((row_number[-1] + 2) * (1 - share) + 1e-6)
    first = int(np.searchsorted(row_number, first_test_row))
    if opens.sum() >= MANY_EPISODES:
        starts = np.flatnonzero(opens)[1:]
        first = int(starts[np.abs(starts - first).argmin()])
    split[first:] = Split.TEST
    if 0 < first < len(split) and not opens[first]:
        split[first - 1] = Split.SEAM


def _with_limits(spec: Spec, data: DataSettings) -> Spec:
    if not data.action_low:
        return spec
    if len(data.action_low) != len(spec.actions):
        raise RollcastError(
            f"data.action_low has {len(data.action_low)} numbers. Give {len(spec.actions)}, one "
            f"for each of {', '.join(spec.action_names)}."
        )
    limits = zip(spec.actions, data.action_low, data.action_high, strict=True)
    return replace(spec, actions=tuple(replace(a, low=low, high=high) for a, low, high in limits))
