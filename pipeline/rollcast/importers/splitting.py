"""Joins imported files, and says which of their rows are the test part."""

import zlib
from dataclasses import replace

import numpy as np

from rollcast.data.rollouts import Rollouts, SourceFile
from rollcast.data.spec import Spec
from rollcast.data.splits import Holdout, Split, holdout_split, is_test_episode
from rollcast.errors import require_one_each
from rollcast.importers.episodes import Imported, join
from rollcast.settings.collect import CollectSettings
from rollcast.settings.data import DataSettings

# With this many episodes, a log's test part begins with a whole one, if one begins nearby.
MANY_EPISODES = 10


def split_parts(parts: list[Imported], data: DataSettings, collect: CollectSettings) -> Rollouts:
    rollouts = join([part.rollouts for part in parts], [part.path for part in parts])
    holdout = Holdout(collect.holdout_share, collect.holdout_block)
    split = holdout_split(np.arange(len(rollouts)), *holdout)
    if named := sum(len(part.rollouts) for part in parts if part.is_test):
        split[-named:] = Split.TEST
    elif (is_test := _test_episodes(parts, data.test_share)) is not None:
        split[is_test] = Split.TEST
    elif data.test_share:
        _mark_newest_rows(rollouts, split, data.test_share)
    rejoins = holdout if not named and (split > Split.HOLDOUT).any() else None
    files = tuple(_source_file(part, data.time_zone) for part in parts)
    rollouts = replace(rollouts, split=split, rejoins=rejoins, files=files)
    spec = _with_training_range(rollouts.for_delivery()) if parts[0].is_log else rollouts.spec
    require_one_each("data.action_low", data.action_low, spec.action_names)
    return replace(rollouts, spec=spec.with_limits(data.action_low, data.action_high))


def _source_file(part: Imported, zone: str | None) -> SourceFile:
    start = part.span[0] if part.span else None
    return SourceFile(
        part.path.name, len(part.rollouts), start, zone or part.zone, dict(part.units)
    )


def _test_episodes(parts: list[Imported], share: float) -> np.ndarray | None:
    """A mask of rows. None if the episodes follow each other in time, or are too few to split."""
    if not all(part.marks_episodes and not part.span for part in parts):
        return None
    files = [part.rollouts for part in parts]
    is_test = np.concatenate([is_test_episode(own.episode, share, _phase(own)) for own in files])
    return is_test if share / 3 < is_test.mean() < (1 + share) / 2 else None


def _phase(rollouts: Rollouts) -> float:
    """From a file's first episode, so that no other file, name or later episode changes it."""
    count = np.searchsorted(rollouts.episode, rollouts.episode[0], side="right")
    first = np.hstack([rollouts.observation[:count], rollouts.action[:count]])
    return zlib.crc32(first.tobytes()) / 2**32


def _mark_newest_rows(rollouts: Rollouts, split: np.ndarray, share: float) -> None:
    """The last `share` of the observations, counting each episode's final one."""
    opens = rollouts.step == 0
    row_number = np.arange(len(rollouts)) + np.cumsum(opens) - 1
    first_test_row = int((row_number[-1] + 2) * (1 - share) + 1e-6)
    first = int(np.searchsorted(row_number, first_test_row))
    if opens.sum() >= MANY_EPISODES:
        starts = np.flatnonzero(opens)[1:]
        nearest = int(starts[np.abs(starts - first).argmin()])
        first = nearest if abs(nearest - first) <= len(split) / MANY_EPISODES / 2 else first
    split[first:] = Split.TEST
    if 0 < first < len(split) and not opens[first]:
        split[first - 1] = Split.SEAM


def _with_training_range(rollouts: Rollouts) -> Spec:
    """A log that is named as the test serves nothing but the test, so it sets no limits either."""
    count = max(int(rollouts.learnable.sum()), 1)
    actions = (
        action if action.levels else replace(action, low=float(v.min()), high=float(v.max()))
        for action, v in zip(rollouts.spec.actions, rollouts.action[:count].T, strict=True)
    )
    return replace(rollouts.spec, actions=tuple(actions))
