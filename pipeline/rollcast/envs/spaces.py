"""Gymnasium's spaces as a `Spec`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from rollcast.data.spec import Action, ActionLayout, Part, Spec, numbered
from rollcast.envs.factory import Env
from rollcast.errors import RollcastError, require_one_each
from rollcast.settings.env import EnvSettings
from rollcast.settings.fields import LARGEST_ACTION

MAX_LEVELS = 100_000
MAX_EXACT = 2**24  # of the whole numbers in float32

Space = spaces.Space[Any]
Keys = tuple[str | int, ...]


def spec_of(env: Env, settings: EnvSettings) -> Spec:
    leaves = list(_leaves(env.observation_space))
    images = tuple(image for leaf in leaves if (image := _image(*leaf)))
    parts = tuple(_part(*leaf) for leaf in leaves if not _image(*leaf))
    if len({tuple(part.shape[axis] for axis in part.picture_axes) for part in images}) > 1:
        raise RollcastError(
            f"env.id {settings.id!r}: its images differ in height or width. Resize or drop one "
            "with a wrapper in env.wrappers."
        )
    states = tuple(column for part in parts for column in part.columns())
    if not (states or images) or len(set(states)) < len(states):
        raise RollcastError(
            f"env.id {settings.id!r}: the observation is empty, or two of its keys give one "
            "column name. Rename a key, or add the wrapper FlattenObservation."
        )
    period, space = getattr(env.unwrapped, "dt", None), env.action_space
    is_plain = isinstance(space, spaces.Discrete) or _holds_floats(space)
    return Spec(
        states=states,
        actions=_actions(space, settings),
        parts=parts,
        images=images,
        action_shape=space.shape if is_plain else None,
        action_layout=None if is_plain else _layout(space),
        period_s=float(period) if isinstance(period, int | float) else None,
    )


def _members(space: Space) -> dict[Any, Space] | None:
    """Keys are sorted, so that the layout does not depend on the order in which they were added."""
    if isinstance(space, spaces.Dict):
        return {key: space[key] for key in sorted(space.spaces, key=str)}
    return dict(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else None


def _leaves(space: Space, path: Keys = ()) -> Iterator[tuple[Keys, Space]]:
    if (members := _members(space)) is None:
        yield path, space
    for key, member in (members or {}).items():
        yield from _leaves(member, (*path, key))


def _part(path: Keys, space: Space) -> Part:
    match space:
        case spaces.Box() | spaces.MultiBinary():
            return Part(path, tuple(map(int, space.shape)))
        case spaces.Discrete():
            return Part(path, (), (int(space.n),), (int(space.start),))
        case spaces.MultiDiscrete():
            classes, first = (tuple(a.ravel().tolist()) for a in (space.nvec, space.start))
            return Part(path, tuple(space.shape), classes, first)
    raise RollcastError(
        f"env.id: {Part(path, ()).name} is a {type(space).__name__} space, which has no fixed "
        "size. Drop or convert it with a wrapper in env.wrappers."
    )


def _image(path: Keys, space: Space) -> Part | None:
    if isinstance(space, spaces.MultiBinary):
        return _part(path, space).as_image(np.bool_)
    return _part(path, space).as_image(space.dtype) if isinstance(space, spaces.Box) else None


def _holds_floats(space: Space) -> bool:
    return isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating)


def _layout(space: Space) -> ActionLayout:
    if (members := _members(space)) is not None:
        keys = tuple(members) if isinstance(space, spaces.Dict) else None
        return ActionLayout(members=tuple(map(_layout, members.values())), keys=keys)
    dtype = "int" if isinstance(space, spaces.Discrete) else str(space.dtype)
    return ActionLayout(dtype, tuple(map(int, space.shape or ())))


def _actions(space: Space, settings: EnvSettings) -> tuple[Action, ...]:
    actions = [action for leaf in _leaves(space) for action in _columns(*leaf, settings.id)]
    if not actions or len({action.name for action in actions}) < len(actions):
        raise RollcastError(
            f"env.id {settings.id!r}: the action is empty, or two of its keys give one column "
            "name. Give it an entry, or rename a key."
        )
    if settings.action_low and not all(action.levels for action in actions):
        require_one_each("env.action_low", settings.action_low, [a.name for a in actions])
        actions = [
            a if a.levels else Action(a.name, max(a.low, low), min(a.high, high))
            for a, low, high in zip(actions, settings.action_low, settings.action_high, strict=True)
        ]
    largest = LARGEST_ACTION if settings.action_low else np.inf
    for index, action in enumerate(actions):
        if not -largest < action.low <= action.high < largest:
            raise RollcastError(
                f"env.id {settings.id!r}: action dimension {index} has the limits [{action.low}, "
                f"{action.high}]. Give finite ones, inside the environment's own, as "
                f"env.action_low and env.action_high, and keep them well below "
                f"{LARGEST_ACTION:g} in size."
            )
    return tuple(actions)


def _columns(path: Keys, space: Space, env_id: str | None) -> Iterator[Action]:
    """Entries that hold whole numbers are discrete."""
    stem = "_".join(map(str, ("action", *path)))
    ends: tuple[Any, Any]
    match space:
        case spaces.Discrete():
            ends = space.start, space.start + space.n - 1
        case spaces.MultiDiscrete():
            ends = space.start, space.start + space.nvec - 1
        case spaces.MultiBinary():
            ends = np.zeros(space.shape, int), np.ones(space.shape, int)
        case spaces.Box():
            ends = space.low, space.high
        case _:
            raise RollcastError(
                f"env.id {env_id!r}: {stem} is a {type(space).__name__} space, which has no fixed "
                "size. Convert it with a wrapper in env.wrappers."
            )
    lows, highs = (np.ravel(end).astype(float).tolist() for end in ends)
    is_single = isinstance(space, spaces.Discrete) or (path and not space.shape)
    names = [stem] if is_single else numbered(stem, len(lows))
    for name, low, high in zip(names, lows, highs, strict=True):
        if _holds_floats(space):
            yield Action(name, low, high)
        elif high - low < MAX_LEVELS and max(-low, high) <= MAX_EXACT:
            yield Action(name, low, high, tuple(np.arange(low, high + 1).tolist()))
        else:
            raise RollcastError(
                f"env.id {env_id!r}: {name} is a whole number from {low:,.0f} to {high:,.0f}, "
                f"and may have at most {MAX_LEVELS:,} values within ±{MAX_EXACT:,}. Make it a "
                "float or narrow it, with a wrapper in env.wrappers."
            )
