"""Offline-RL sets that hold one long array per quantity, in HDF5 or NPZ."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rollcast.data.spec import Spec, numbered
from rollcast.errors import RollcastError
from rollcast.importers.datasets.boundaries import find_ends
from rollcast.importers.episodes import (
    Recording,
    as_rows,
    guess_done,
    image_in,
    read_array,
    recorded_action,
)
from rollcast.importers.notes import guessed, problem
from rollcast.settings.data import DataSettings

NAMES = {
    "observation": ("observations", "obs", "observation", "states", "state"),
    "action": ("actions", "acts", "action", "act"),
    "reward": ("rewards", "rews", "reward", "rew"),
    "next_observation": (
        *("next_observations", "next_obs", "next_observation", "next_states", "next_state"),
        *("obs_next", "obs2", "new_obs"),
    ),
    "terminated": ("terminals", "terminations", "terminated", "terminal", "is_terminal"),
    "ends": ("timeouts", "episode_terminals", "truncations", "truncated", "timeout", "is_last"),
    "done": ("dones", "done"),
}
FLAGS = ("terminated", "ends", "done")


def read_flat_arrays(arrays: Mapping[str, Any], path: Path, data: DataSettings) -> Recording:
    arrays = _join_episodes(arrays) if "num_episodes" in arrays else arrays
    keys = {role: name for role, names in NAMES.items() for name in names[::-1] if name in arrays}
    for role in ("observation", "action"):
        if role not in keys:
            raise RollcastError(
                f"{path} has no array {NAMES[role][0]!r}; it holds {', '.join(list(arrays)[:20])}. "
                "Save it as D4RL or d3rlpy do."
            )
    raw = {role: read_array(arrays, key, path) for role, key in keys.items()}
    shapes = {role: array.shape for role, array in raw.items()}
    length = _unstack(raw)
    image = image_in(raw["observation"])
    for role in ("observation", "next_observation"):
        if image and role in raw and raw[role].shape[1:] == image.shape:
            raw[role] = image.pictures(raw[role])
    rows = {role: as_rows(raw[role], f"{path}, array {key!r}") for role, key in keys.items()}
    count, width = len(rows["action"]), rows["observation"].shape[1]
    ends = find_ends(arrays, count, path)
    if length:
        ends[length - 1 :: length] = True
    if len(rows.get("terminated", ())) == ends.sum() < count:  # one flag for each episode
        flags, rows["terminated"] = rows["terminated"], np.zeros((count, 1))
        rows["terminated"][ends] = flags[:, :1]
    for role, values in rows.items():
        columns = {"action": values.shape[1], "next_observation": width}
        if role != "observation" and values.shape != (count, columns.get(role, 1)):
            raise _misfit(path, keys[role], shapes[role], count)
    terminated, truncated, done = (rows.get(f, np.zeros((count, 1)))[:, 0] != 0 for f in FLAGS)
    if keys.get("ends") == "episode_terminals" and (terminated & truncated).any():
        terminated &= ends | truncated  # d3rlpy 1 flags the row before the last one too
    ends |= terminated | truncated | done
    if "done" in rows and "terminated" not in rows:
        means = data.done_means or ("terminated" if "ends" in rows else guess_done(path, done))
        terminated = done & ~truncated & (means == "terminated")
    observation, following = rows["observation"], rows.get("next_observation")
    if following is None and len(observation) == count + ends.sum():  # each with its final one
        places = np.arange(count) + np.cumsum(ends) - ends
        observation, following = observation[places], observation[places + 1]
    if len(observation) != count:
        raise _misfit(path, keys["observation"], shapes["observation"], count)
    action, reward = rows["action"], rows.get("reward", np.zeros((count, 1)))[:, 0]
    is_shifted, starts = data.acts_on == "own_row", np.append(True, ends[:-1])
    if not (data.acts_on or following is not None or action[starts].any() or reward[starts].any()):
        # ExORL and Dreamer begin each episode with a row that no action led to.
        signs = "discount" in arrays or "is_first" in arrays, bool(action[~starts].any(1).all())
        if is_shifted := all(signs):
            guessed(path, "first rows hold placeholders, so actions act on own_row", "acts_on")
        elif any(signs):
            problem(path, "first rows may hold placeholders. If so, set data.acts_on to own_row.")
    if is_shifted:
        action, reward = action[np.arange(count) + ~ends], np.where(ends, 0, np.roll(reward, -1))
    is_discrete = raw["action"].dtype.kind != "f" or bool(np.all(arrays.get("discrete_action", 0)))
    named = zip(numbered("action", action.shape[1]), action.T, strict=True)
    actions = tuple(recorded_action(name, values, is_discrete) for name, values in named)
    states, images = ((), (image,)) if image else (numbered("obs", width), ())
    return Recording(
        spec=Spec(states=states, images=images, actions=actions, has_reward="reward" in rows),
        observation=observation,
        action=action,
        reward=reward,
        terminated=terminated,
        ends=ends,
        next_observation=following,
        flags_mark_arrival=is_shifted,
    )


def _join_episodes(file: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """d3rlpy 2 numbers its arrays by episode, and flags each episode as a whole."""
    numbers = range(int(file["num_episodes"][()]))
    arrays = {
        name: np.concatenate([np.atleast_1d(file[f"{name}_{number}"][()]) for number in numbers])
        for name in ("observations", "actions", "rewards", "terminated")
    }
    return arrays | {"lengths": np.array([len(file[f"rewards_{number}"]) for number in numbers])}


def _unstack(raw: dict[str, np.ndarray]) -> int | None:
    """Join arrays of [episodes, steps, ...] end to end. Returns the steps, if they were such."""
    scalars = [raw[role] for role in ("reward", *FLAGS) if role in raw]
    shape = scalars[0].shape if scalars else raw["action"].shape[:-1]
    if len(shape) < 2 or shape[1] < 2 or raw["action"].shape[:2] != shape[:2]:
        return None
    for role, array in raw.items():
        raw[role] = array.reshape(-1, *array.shape[2:])
    return int(shape[1])


def _misfit(path: Path, name: str, shape: tuple[int, ...], count: int) -> RollcastError:
    return RollcastError(
        f"{path}: array {name!r} has shape {shape}, which does not go with the other arrays and "
        f"their {count} actions. Save one row per step in every array."
    )
