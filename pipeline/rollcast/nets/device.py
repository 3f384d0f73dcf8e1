"""Where tensors live, and random streams for them."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch

from rollcast.errors import RollcastError
from rollcast.seeds import derive
from rollcast.settings.compute import ComputeSettings


def prepare(compute: ComputeSettings) -> torch.device:
    """Fix the number of threads and pick the device."""
    torch.set_num_threads(compute.threads)
    with suppress(ImportError):  # a bare GPU host may lack it, and has no need of it
        _thread_pools().limit(limits=compute.threads, user_api="blas")
    if compute.device != "cpu" and torch.cuda.is_available():
        return torch.device("cuda")
    if compute.device == "cuda":
        raise RollcastError(
            f"compute.device is 'cuda', but torch {torch.__version__} finds no GPU. "
            "Set it to auto or cpu, or install a CUDA build of torch and its driver."
        )
    return torch.device("cpu")


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def generator(seed: int, *names: str | int, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(derive(seed, *names))


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with suppress(OSError, ValueError, IndexError):  # only Linux says
        free = 1024 * int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0])
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return free
