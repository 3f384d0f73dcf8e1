"""`torch.compile` for an update, which is mostly small operations between its matrix products."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from rollcast.nets.mode import MODE

Function = TypeVar("Function", bound=Callable[..., Any])
Limit = TypeVar("Limit", Tensor, float)


def compiled(function: Function) -> Function:
    """As `compute.compile` asks. Its noise then comes from torch's global generator."""
    return _compile(function) if MODE.compiles else function


def clamp(values: Tensor, low: Limit, high: Limit) -> Tensor:
    """When compiled, torch's saves a mask for its gradient, which a CPU recomputes far faster."""
    if torch.compiler.is_compiling() and values.requires_grad:
        return checkpoint(torch.clamp, values, low, high, use_reentrant=False)
    return torch.clamp(values, low, high)


@cache
def _compile(function: Any) -> Any:
    # On a CPU, the compiler's own normal noise takes nine times as long as torch's.
    return torch.compile(function, options={"compile_threads": 1, "fallback_random": True})
