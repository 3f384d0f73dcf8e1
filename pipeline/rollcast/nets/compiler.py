"""`torch.compile` for an update, which is mostly small operations between its matrix products."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import torch

from rollcast.nets.mode import MODE

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """As `compute.compile` asks. Its noise then comes from torch's global generator."""
    return _compile(function) if MODE.compiles else function


@cache
def _compile(function: Any) -> Any:
    # On a CPU, the compiler's own normal noise takes nine times as long as torch's.
    return torch.compile(function, options={"compile_threads": 1, "fallback_random": True})
