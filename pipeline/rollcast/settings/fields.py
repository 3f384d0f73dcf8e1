"""How a setting is declared. Plain dataclasses, so that training code needs no pydantic."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, TypeVar, dataclass_transform

REFERENCE = r"[A-Za-z_][\w.]*:[A-Za-z_]\w*"
LARGEST_ACTION = 1e19  # whose square is still finite in float32
CHECKS = {"extra": "forbid", "strict": True, "allow_inf_nan": False}
Section = TypeVar("Section")


def setting(default: Any, description: str, *, shown: bool = False, **limits: Any) -> Any:
    """A key of `params.yaml`.

    `limits` are pydantic's (`ge`, `gt`, `le`, `lt`, `pattern`). A new project's `params.yaml`
    spells out the keys that are `shown`.
    """
    return field(
        default_factory=lambda: deepcopy(default),
        metadata={"description": description, "shown": shown, **limits},
    )


@dataclass_transform(frozen_default=True, kw_only_default=True)
def section(cls: type[Section]) -> type[Section]:
    """A mapping in `params.yaml`. `__post_init__` raises ValueError for keys that disagree."""
    cls.__pydantic_config__ = CHECKS  # type: ignore[attr-defined]
    return dataclass(frozen=True, kw_only=True)(cls)


def kind_setting(default: str, kinds: Iterable[str]) -> Any:
    return setting(default, f"{', '.join(kinds)} or module:Class", shown=True)


def require_bounds(low: tuple[float | None, ...], high: tuple[float | None, ...]) -> None:
    given = [ends for ends in zip(low, high, strict=False) if ends != (None, None)]
    if len(low) != len(high) or any(a is None or b is None or a >= b for a, b in given):
        raise ValueError(
            f"action_low is {list(low)} and action_high is {list(high)}. "
            "Give both one number per action, each low below its high."
        )


def require_sizes(key: str, sizes: tuple[int, ...], minimum: int = 1) -> None:
    if len(sizes) < minimum or not all(1 <= size <= 8192 for size in sizes):
        raise ValueError(f"{key} is {list(sizes)}; list at least {minimum}, each from 1 to 8,192.")
