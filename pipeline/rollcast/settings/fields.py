"""How a setting is declared. Plain dataclasses, so that training code needs no pydantic."""

from copy import deepcopy
from dataclasses import field
from typing import Any, ClassVar

REFERENCE = r"[A-Za-z_][\w.]*:[A-Za-z_]\w*"


def setting(default: Any, description: str, *, shown: bool = False, **limits: Any) -> Any:
    """A key of `params.yaml`.

    `limits` are pydantic's (`ge`, `gt`, `le`, `lt`, `pattern`). A new project's `params.yaml`
    spells out the keys that are `shown`.
    """
    return field(
        default_factory=lambda: deepcopy(default),
        metadata={"description": description, "shown": shown, **limits},
    )


class Section:
    """A mapping in `params.yaml`. `__post_init__` raises ValueError for keys that disagree."""

    __pydantic_config__: ClassVar = {"extra": "forbid", "strict": True, "allow_inf_nan": False}


def require_bounds(low: tuple[float, ...], high: tuple[float, ...]) -> None:
    if len(low) != len(high) or any(a >= b for a, b in zip(low, high, strict=True)):
        raise ValueError(
            f"action_low is {list(low)} and action_high is {list(high)}. "
            "Give both one number per action, each low below its high."
        )


def require_sizes(key: str, sizes: tuple[int, ...], least: int = 1) -> None:
    if len(sizes) < least or not all(1 <= size <= 8192 for size in sizes):
        raise ValueError(f"{key} is {list(sizes)}; list at least {least}, each from 1 to 8,192.")
