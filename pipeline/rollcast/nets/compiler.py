"""`torch.compile` for an update, which is mostly small operations between its matrix products."""

import logging
import os
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from rollcast.nets.mode import MODE

log = logging.getLogger(__name__)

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


def affine(bias: Tensor, rows: Tensor, weight: Tensor) -> Tensor:
    """`torch.baddbmm`. When compiled, a single output is a sum, which fuses with its neighbours."""
    if torch.compiler.is_compiling() and weight.shape[-1] == 1:
        return bias + (rows * weight.mT).sum(dim=-1, keepdim=True)
    return torch.baddbmm(bias, rows, weight)


@cache
def has_compiler() -> bool:
    """Whether the one compiler that Inductor tries takes its C++ standard and finds Python.h."""
    compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    headers = f"-I{sysconfig.get_path('include')}"
    command = [compiler, "-std=c++20", headers, "-E", "-x", "c++", "-"]
    try:
        subprocess.run(command, input=b"#include <Python.h>", capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        log.warning(
            "Training runs uncompiled, since %r cannot compile C++20 with Python.h. To train "
            "faster, install g++ or set CXX, and install Python's headers (python3-dev).",
            compiler,
        )
        return False
    return True


@cache
def _compile(function: Any) -> Any:
    options: dict[str, Any] = {
        "compile_threads": 1,
        "fallback_random": True,  # on a CPU, its own normal noise takes nine times as long
        "cpp_wrapper": not torch.cuda.is_available(),  # faster, but needs a toolkit on a GPU
    }
    return torch.compile(function, dynamic=False, options=options)
