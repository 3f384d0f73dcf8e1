"""Turns rows with ending flags into transitions, none of which crosses an episode's end."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from rollcast.data.rollouts import IMAGES, Rollouts, require_finite
from rollcast.data.spec import Action, Part, Spec
from rollcast.errors import RollcastError
from rollcast.importers.notes import JOIN_ADVICE, counted, guessed, problem


@dataclass(frozen=True, kw_only=True, eq=False)
class Recording:
    """N rows as a file holds them. A row's action and reward lead to the next row."""

    spec: Spec
    observation: np.ndarray  # [N, O + pixels]
    action: np.ndarray  # [N, A]
    reward: np.ndarray  # [N]
    terminated: np.ndarray  # [N]
    ends: np.ndarray  # [N]: the last row of each episode, however it ended
    next_observation: np.ndarray | None = None
    # Whether a flag belongs to the step into its row, which then loses no reward by moving.
    flags_mark_arrival: bool = False
    setpoints: Mapping[str, np.ndarray] = field(default_factory=dict)  # each [N]
    seconds: np.ndarray | None = None  # [N]


@dataclass(frozen=True, eq=False)
class Imported:
    """What one file gave."""

    path: Path
    rollouts: Rollouts
    is_test: bool
    is_log: bool = False
    span: tuple[float, float] | None = None  # in seconds since 1970, if the file tells dates
    # For each row that a log has kept: its line, and its seconds after the first row.
    lines: np.ndarray | None = None
    seconds: np.ndarray | None = None
    extra_lines: np.ndarray | None = None  # of rows that are no time step of their own
    marks_episodes: bool = True  # unlike a log that only its gaps divide
    units: Mapping[str, str] = field(default_factory=dict)
    zone: str | None = None  # if its dates tell it

    def place(self, transition: int, ahead: int = 0) -> dict[str, Any]:
        """Where in the file the row is that stands `ahead` of the one that starts `transition`."""
        row, episode = transition + ahead, self.rollouts.episode
        if self.lines is None:
            return {"row": row + 1}
        if len(self.lines) > len(episode):  # each episode's last row starts no transition
            row += int(episode[min(transition, len(episode) - 1)])
        row = min(row, len(self.lines) - 1)
        time = {} if self.seconds is None else {"seconds": float(self.seconds[row])}
        return {"line": int(self.lines[row])} | time


def to_rollouts(recording: Recording, path: Path) -> Rollouts:
    ends, terminated = recording.ends | recording.terminated, recording.terminated.copy()
    ends[-1] = True
    if recording.next_observation is not None:
        ends |= _breaks(recording.next_observation, recording.observation, ends, path)
    first_rows = np.flatnonzero(np.append(True, ends[:-1]))
    episode = np.cumsum(ends) - ends
    source: dict[str, Any] = {"rows": len(ends), "episodes": len(first_rows)}
    if recording.next_observation is None:
        # An episode's last row has no successor, so its ending moves to the row before.
        rows = np.flatnonzero(~ends)
        following = _take(recording.observation, rows + 1)
        if terminated.any() and not recording.flags_mark_arrival:
            problem(
                path,
                "it has no next observations, so the last row of each episode starts no "
                f"transition. {terminated.sum()} terminations now stand one row earlier, without "
                "their last reward.",
            )
        ends, terminated = ends[rows + 1], terminated[rows + 1]
    else:
        rows, following = np.arange(len(ends)), recording.next_observation
    if not len(rows):
        raise RollcastError(f"{path} holds no transition. An episode needs at least two rows.")
    arrays = {
        "observation": _take(recording.observation, rows),
        "action": _take(recording.action, rows),
        "reward": recording.reward[rows],
        "next_observation": following,
        "terminated": terminated,
        "truncated": ends & ~terminated,
        "episode": episode[rows],
        "step": rows - first_rows[episode[rows]],
        "round": np.zeros(len(rows), np.int32),
        "split": np.zeros(len(rows), np.uint8),
    }
    spec, count = recording.spec, len(recording.spec.observed)
    for name, image in zip(("observation", "next_observation"), IMAGES, strict=True):
        if spec.images:
            arrays[image] = arrays[name][:, count:].astype(np.uint8).reshape(-1, *spec.image_shape)
            arrays[name] = arrays[name][:, :count].copy()
    total = float(recording.reward.sum(dtype=np.float64))
    mean_return = total / len(first_rows) if spec.has_reward else None
    setpoints = {name: values[rows] for name, values in recording.setpoints.items()}
    seconds = None if recording.seconds is None else _take(recording.seconds, rows)
    source["mean_return"] = mean_return
    return Rollouts.of(spec, arrays, source=source, setpoints=setpoints, seconds=seconds)


def join(parts: Sequence[Rollouts], paths: Sequence[Path]) -> Rollouts:
    """Several files as one, with episodes numbered on and action limits that cover them all."""
    if len(parts) == 1:
        return parts[0]
    first, logged = parts[0].spec, parts[0].setpoints.keys()
    columns_of = attrgetter("observed", "image_shape", "action_names", "is_discrete", "has_reward")
    for part, path in zip(parts, paths, strict=True):
        if columns_of(part.spec) != columns_of(first) or part.setpoints.keys() != logged:
            raise RollcastError(
                f"{path} has other columns than {paths[0]}. List only files of one plant in "
                "data.files."
            )
        periods = (first.period_s, part.spec.period_s)
        if periods[0] and periods[1] and abs(periods[1] / periods[0] - 1) > 0.1:
            raise RollcastError(
                f"{path} has a period of {periods[1]:g} s, and {paths[0]} of {periods[0]:g} s. "
                f"Bring them to one with data.resample_s. {JOIN_ADVICE}"
            )
    counts = [part.source["episodes"] for part in parts]
    arrays = {name: np.concatenate([p.arrays[name] for p in parts]) for name in parts[0].arrays}
    arrays["episode"] += np.repeat(np.cumsum([0, *counts[:-1]]), [len(part) for part in parts])
    source = {"rows": sum(part.source["rows"] for part in parts), "episodes": sum(counts)}
    if first.has_reward:
        returns = [part.source["mean_return"] for part in parts]
        source["mean_return"] = float(np.average(returns, weights=counts))
    actions = tuple(
        Action(
            same[0].name,
            min(action.low for action in same),
            max(action.high for action in same),
            tuple(sorted({level for action in same for level in action.levels})),
        )
        for same in zip(*(part.spec.actions for part in parts), strict=True)
    )
    setpoints = {name: np.concatenate([part.setpoints[name] for part in parts]) for name in logged}
    rest: dict[str, Any] = {"source": source, "setpoints": setpoints}
    if len(times := [part.seconds for part in parts if part.seconds is not None]) == len(parts):
        rest["seconds"] = np.concatenate(times)
    if all(part.removed is not None for part in parts):
        rest["removed"] = tuple(removal for part in parts for removal in part.removed or ())
    return Rollouts.of(replace(first, actions=actions), arrays, **rest)


def recorded_action(name: str, values: np.ndarray, is_discrete: bool) -> Action:
    levels = tuple(np.unique(values).tolist()) if is_discrete else ()
    return Action(name, float(values.min()), float(values.max()), levels)


def guess_done(path: Path, done: np.ndarray) -> str:
    lengths = np.diff(np.flatnonzero(done), prepend=-1)
    means = "truncated" if len(lengths) > 1 and np.ptp(lengths) == 0 else "terminated"
    why = "all episodes are equally long, so " if means == "truncated" else ""
    guessed(path, f"{why}done means {means}", "done_means")
    return means


def image_in(values: np.ndarray, path: tuple[str | int, ...] = ()) -> Part | None:
    """The image of which `values` holds one for each row, if it does."""
    return Part(path, values.shape[1:]).as_image(values.dtype)


def read_array(arrays: Mapping[str, Any], name: str, path: Path) -> np.ndarray:
    """Only what is asked for is read, so pickled `infos` beside the data do no harm."""
    try:
        return np.asarray(arrays[name])
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise RollcastError(
            f"{path}, array {name!r} holds pickled objects, which could run code when read. Join "
            "its episodes into one array of numbers, and add episode_lengths."
        ) from None


def as_rows(values: np.ndarray, place: str) -> np.ndarray:
    """Any array of numbers as finite float32 [N, D]."""
    if values.dtype.kind not in "biuf" or not values.ndim or not values.size:
        raise RollcastError(
            f"{place} holds {values.dtype} of shape {values.shape}. It needs a row of numbers "
            "for each step."
        )
    with np.errstate(over="ignore"):
        rows = values.reshape(len(values), -1).astype(np.float32, copy=False)
    require_finite(rows, place)
    return rows


def _breaks(
    following: np.ndarray, observed: np.ndarray, ends: np.ndarray, path: Path
) -> np.ndarray:
    """[N]: the episodes' ends that no flag marks. If most rows are such, the file is shuffled."""
    breaks = np.append((following[:-1] != observed[1:]).any(axis=1), False) & ~ends
    rows = np.flatnonzero(breaks)
    breaks[rows] = ~np.isclose(following[rows], observed[rows + 1], atol=1e-7).all(axis=1)
    are_ends = 2 * breaks.sum() <= len(ends)
    if breaks.any():
        problem(
            path,
            f"in {counted(int(breaks.sum()), 'row')}, first in row {breaks.argmax()} (counted from "
            "0), the next observation is not the following row's. "
            + ("An episode ends at each." if are_ends else "If it is shuffled, keep history at 1."),
        )
    return breaks & are_ends


def _take(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """A view if the rising `rows` are unbroken, so that a long log is in memory only once."""
    is_unbroken = len(rows) and rows[-1] - rows[0] == len(rows) - 1
    return array[rows[0] : rows[-1] + 1] if is_unbroken else array.take(rows, axis=0)
