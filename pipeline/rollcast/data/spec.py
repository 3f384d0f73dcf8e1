"""What the columns of rollouts mean. Every store, model and policy carries one."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, reduce
from itertools import accumulate
from operator import getitem
from typing import Any

import numpy as np

from rollcast.errors import RollcastError

SMALLEST_IMAGE = 8
# Left out of a store, so that the usual ones keep their bytes.
UNSTATED = (("acts_on", "next_row"), ("action_layout", None), ("is_boolean", False))


@dataclass(frozen=True)
class Action:
    """One column of the action. It is discrete if it has `levels`."""

    name: str
    low: float
    high: float
    levels: tuple[float, ...] = ()


@dataclass(frozen=True)
class ActionLayout:
    """How columns become an environment's action: an array, or a dict or tuple of `members`."""

    dtype: str | None = None
    shape: tuple[int, ...] = ()
    members: tuple["ActionLayout", ...] = ()
    keys: tuple[str | int, ...] | None = None  # of a dict

    def fill(self, values: Iterator[float]) -> Any:
        if self.dtype == "int":  # a Discrete's, which environments use as a key
            return int(next(values))
        if self.dtype:
            return np.fromiter(values, self.dtype, math.prod(self.shape)).reshape(self.shape)
        members = tuple(member.fill(values) for member in self.members)
        return members if self.keys is None else dict(zip(self.keys, members, strict=True))

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "ActionLayout":
        return cls(**_with_tuples({**saved, "members": [*map(cls.from_dict, saved["members"])]}))


@dataclass(frozen=True)
class Part:
    """One leaf of an environment's observation, found by following `path`.

    With `classes`, entry i is a category from `first[i]` up, and takes `classes[i]` columns.
    """

    path: tuple[str | int, ...]
    shape: tuple[int, ...]
    classes: tuple[int, ...] = ()
    first: tuple[int, ...] = ()
    is_boolean: bool = False  # an image of True and False, which become 255 and 0

    @property
    def name(self) -> str:
        return "_".join(map(str, ("obs", *self.path)))

    @property
    def picture_axes(self) -> tuple[int, int]:
        """An image's height and width: the largest two axes in a row. The rest are channels."""
        first = max(range(len(self.shape) - 1), key=lambda axis: min(self.shape[axis : axis + 2]))
        return first, first + 1

    @property
    def looks_like_image(self) -> bool:
        shape = self.shape
        return len(shape) > 1 and min(shape[axis] for axis in self.picture_axes) >= SMALLEST_IMAGE

    def as_image(self, dtype: Any) -> "Part | None":
        """The same as an image, if values of that type and its shape make one."""
        is_image = self.looks_like_image and dtype in (np.uint8, np.bool_)
        return replace(self, is_boolean=bool(dtype == np.bool_)) if is_image else None

    def picture(self, observation: Any) -> np.ndarray:
        """[H, W, C]."""
        values = self.flatten(observation).reshape(self.shape)
        if (given := np.shape(reduce(getitem, self.path, observation))) != self.shape:
            raise RollcastError(f"{self.name} has shape {given}. Give it as {self.shape}.")
        if not (values == values.clip(0, 255).round()).all():
            raise RollcastError(
                f"{self.name} is an image, and holds other than whole numbers from 0 to 255. "
                "Give it as uint8."
            )
        return self.pictures(values[None])[0]

    def pictures(self, values: np.ndarray) -> np.ndarray:
        """[N, *shape] -> [N, H, W, C]."""
        moved = np.moveaxis(values, [axis + 1 for axis in self.picture_axes], (1, 2))
        pictures = moved.reshape(*moved.shape[:3], -1)
        return (pictures != 0) * np.uint8(255) if self.is_boolean else pictures

    def columns(self) -> list[str]:
        size = math.prod(self.shape)
        names = [f"{self.name}_{i}" for i in range(size)] if self.shape else [self.name]
        if not self.classes:
            return names
        entries = zip(names, self.first, self.classes, strict=True)
        return [f"{name}_is_{first + i}" for name, first, count in entries for i in range(count)]

    def flatten(self, observation: Any) -> np.ndarray:
        try:
            leaf = reduce(getitem, self.path, observation)
            values = np.asarray(leaf, dtype=np.float32).reshape(math.prod(self.shape))
        except (LookupError, TypeError, ValueError):
            where = "".join(f"[{key!r}]" for key in self.path)
            raise RollcastError(
                f"observation{where} is missing or does not hold numbers of shape {self.shape}. "
                "Give the observation as the environment's space describes it."
            ) from None
        if not self.classes:
            return values
        entries = zip(values, self.first, self.classes, strict=True)
        hot = np.concatenate([np.arange(first, first + n) == v for v, first, n in entries])
        if hot.sum() != len(values):
            raise RollcastError(f"{self.name} is {values.tolist()}, outside its space.")
        return hot.astype(np.float32)


@dataclass(frozen=True, kw_only=True)
class Spec:
    """An observation is the states, then the outside inputs, which are never predicted."""

    states: tuple[str, ...]
    actions: tuple[Action, ...]
    outside: tuple[str, ...] = ()
    parts: tuple[Part, ...] = ()
    images: tuple[Part, ...] = ()  # of one height and width; they join by channel
    action_shape: tuple[int, ...] | None = None  # of a Box of floats, or () for a Discrete
    action_layout: ActionLayout | None = None  # of any other space
    has_reward: bool = True
    period_s: float | None = None
    acts_on: str = "next_row"  # of the user's rows. Stored actions always lead to the next row.

    @cached_property
    def observed(self) -> tuple[str, ...]:
        return self.states + self.outside

    @property
    def action_names(self) -> tuple[str, ...]:
        return tuple(action.name for action in self.actions)

    @cached_property
    def is_discrete(self) -> bool:
        return any(action.levels for action in self.actions)

    @cached_property
    def action_size(self) -> int:
        """Columns of an encoded action."""
        return sum(len(action.levels) or 1 for action in self.actions)

    @property
    def input_columns(self) -> dict[str, slice]:
        """Of each action and outside input, in an observation followed by an encoded action."""
        sizes = [len(action.levels) or 1 for action in self.actions]
        edges = list(accumulate(sizes, initial=len(self.observed)))
        actions = dict(zip(self.action_names, map(slice, edges, edges[1:]), strict=True))
        first = len(self.states)
        return actions | {name: slice(i, i + 1) for i, name in enumerate(self.outside, first)}

    @property
    def encoded_limits(self) -> list[tuple[float, float]]:
        return [
            (-1.0, 1.0) if action.levels else (action.low, action.high)
            for action in self.actions
            for _ in range(len(action.levels) or 1)
        ]

    @property
    def pixels(self) -> int:
        return sum(math.prod(part.shape) for part in self.images)

    @property
    def image_shape(self) -> tuple[int, ...]:
        """[H, W, C], or () without images."""
        if not self.images:
            return ()
        height, width = (self.images[0].shape[axis] for axis in self.images[0].picture_axes)
        return height, width, self.pixels // (height * width)

    def window_size(self, history: int) -> int:
        """Columns of `history` observations with the encoded actions between them."""
        return history * (len(self.observed) + self.action_size) - self.action_size

    def last_states(self, count: int, history: int = 1) -> list[int]:
        """Their columns, in each row of a window."""
        row, states = len(self.observed) + self.action_size, len(self.states)
        return [
            row * i + column for i in range(history) for column in range(states - count, states)
        ]

    @cached_property
    def _plain_shape(self) -> tuple[int, ...] | None:
        """Of an observation that is a row already, as most are."""
        row = Part((), (len(self.observed),))
        return row.shape if self.parts == (row,) and not self.images else None

    def flatten(self, observation: Any) -> np.ndarray:
        """An environment's observation as one float32 row, with the pixels last."""
        if self._plain_shape and getattr(observation, "shape", None) == self._plain_shape:
            return np.array(observation, np.float32)
        pieces = [part.flatten(observation) for part in self.parts]
        if self.images:
            pieces.append(np.dstack([part.picture(observation) for part in self.images]).ravel())
        return np.concatenate(pieces, dtype=np.float32)

    def encode(self, actions: np.ndarray) -> np.ndarray:
        """[..., A] -> [..., action_size]: the data's units, with discrete columns one-hot."""
        if not self.is_discrete:
            return actions
        columns = [
            actions[..., [i]] == np.array(a.levels, np.float32) if a.levels else actions[..., [i]]
            for i, a in enumerate(self.actions)
        ]
        return np.concatenate(columns, axis=-1, dtype=np.float32)

    def native_action(self, row: np.ndarray) -> Any:
        """One row [A] in the form that the environment takes."""
        if self.action_layout:
            return self.action_layout.fill(iter(row.tolist()))
        if self.action_shape is None:
            return row
        is_choice = self.is_discrete and self.action_shape == ()
        return int(row[0]) if is_choice else row.reshape(self.action_shape)

    def with_limits(self, low: Sequence[float | None], high: Sequence[float | None]) -> "Spec":
        """The same with other action limits, where they are given."""
        if not low:
            return self
        limits = zip(self.actions, low, high, strict=True)
        actions = (
            a if lo is None or hi is None else replace(a, low=lo, high=hi) for a, lo, hi in limits
        )
        return replace(self, actions=tuple(actions))

    def speaking_to(self, simulator: "Spec") -> "Spec":
        """The same columns, with observations and actions in the forms that a simulator uses."""
        forms = ("parts", "images", "action_shape", "action_layout")
        return replace(self, **{name: getattr(simulator, name) for name in forms})

    def to_dict(self) -> dict[str, Any]:
        return asdict(self, dict_factory=lambda pairs: dict(p for p in pairs if p not in UNSTATED))

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Spec":
        values = _with_tuples(saved)
        values["actions"] = tuple(Action(**_with_tuples(action)) for action in saved["actions"])
        for key in ("parts", "images"):
            values[key] = tuple(Part(**_with_tuples(part)) for part in saved.get(key, ()))
        if "action_layout" in saved:
            values["action_layout"] = ActionLayout.from_dict(saved["action_layout"])
        return cls(**values)

    def require_fit(self, other: "Spec", mine: str, theirs: str) -> None:
        """Refuse unless rows of this spec could be rows of `other`."""
        for what, here, there in (
            ("observation columns", len(self.observed), len(other.observed)),
            ("as the shape of its images", self.image_shape, other.image_shape),
            ("action columns", len(self.actions), len(other.actions)),
        ):
            if here != there:
                raise RollcastError(
                    f"{mine} has {here} {what}, but {theirs} has {there}. "
                    "Name an environment of the same task, or set env.id to null."
                )


def _with_tuples(saved: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in saved.items()}


def numbered(stem: str, count: int) -> tuple[str, ...]:
    return tuple(f"{stem}_{index}" for index in range(count))
