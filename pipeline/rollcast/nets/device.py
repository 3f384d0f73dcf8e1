"""Where tensors live, and random streams for them."""

import ctypes
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from itertools import chain
from typing import Any

import torch

from rollcast.errors import RollcastError
from rollcast.machine import free_memory
from rollcast.nets.compiler import has_compiler
from rollcast.nets.mode import MODE
from rollcast.nets.precision import has_fast_bfloat16
from rollcast.seeds import derive
from rollcast.settings.compute import ComputeSettings

log = logging.getLogger(__name__)

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # as malloc.h numbers them


@contextmanager
def computing(compute: ComputeSettings) -> Iterator[torch.device]:
    """Fix the threads and keep a GPU's products exact, and give the caller's choices back."""
    device = pick_device(compute)
    _keep_freed_memory()
    with ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(compute.threads)
        with suppress(ImportError):  # a bare GPU host may lack it, and has no need of it
            undo.enter_context(_thread_pools().limit(limits=compute.threads, user_api="blas"))
        undo.enter_context(tf32(False, device))
        yield device


@contextmanager
def tf32(is_allowed: bool, device: torch.device) -> Iterator[None]:
    """Whether a GPU may round the inputs of its products to 10 bits."""
    if not is_gpu(device):
        yield
        return
    # torch has an old switch and a new one, and reading the old raises whenever they disagree.
    backends: Any = torch.backends
    matmul, cudnn = backends.cuda.matmul, backends.cudnn
    operations = [matmul, cudnn.conv, cudnn.rnn]
    with ExitStack() as undo:
        for operation in operations:
            undo.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
        for backend, before in ((matmul, False), (cudnn, True)):  # torch's defaults
            with suppress(RuntimeError):
                before = backend.allow_tf32
            undo.callback(setattr, backend, "allow_tf32", before)
            backend.allow_tf32 = is_allowed
        for operation in operations:
            operation.fp32_precision = "tf32" if is_allowed else "ieee"
        yield


def pick_device(compute: ComputeSettings) -> torch.device:
    if compute.device != "cpu" and torch.cuda.is_available():
        return torch.device("cuda")
    if compute.device == "cuda":
        raise RollcastError(
            f"compute.device is 'cuda', but torch {torch.__version__} finds no GPU. "
            "Set it to auto or cpu, or install a CUDA build of torch and its driver."
        )
    return torch.device("cpu")


@contextmanager
def training(compute: ComputeSettings, device: torch.device, pace: float = 1.0) -> Iterator[None]:
    """Within it, networks and steps compute in the mode that `compute` asks for."""
    if compute.precision == "bfloat16":
        _warn_if_slow(device)
    before, is_fast = dict(vars(MODE)), compute.precision == "auto" and has_fast_bfloat16(device)
    MODE.is_reduced = is_fast or compute.precision == "bfloat16"
    MODE.uses_graphs = compute.cuda_graphs and is_gpu(device)
    MODE.compiles = compute.compile and has_compiler()
    MODE.pace = pace
    try:
        with tf32(compute.tf32, device):
            yield
    except torch.OutOfMemoryError as error:
        raise RollcastError(
            "the GPU is out of memory. Lower the batch, the starts or the networks' sizes, set "
            "compute.precision to bfloat16 or online.max_rows, or set compute.device to cpu."
        ) from error
    finally:
        vars(MODE).update(before)


def device_of(net: torch.nn.Module) -> torch.device:
    tensors = chain(net.parameters(), net.buffers())
    return next((tensor.device for tensor in tensors), torch.device("cpu"))


def is_gpu(device: torch.device) -> bool:
    return device.type == "cuda"


@cache
def _warn_if_slow(device: torch.device) -> None:
    if not has_fast_bfloat16(device):
        log.warning(
            "This processor has no bfloat16 instructions, so compute.precision bfloat16 is slower "
            "here than float32."
        )


@cache
def _keep_freed_memory() -> None:
    """Or else glibc hands each step's tensors back, and the next step faults them in again."""
    with suppress(OSError, AttributeError, TypeError):  # another C library
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(TRIM_THRESHOLD, 2**28)
        mallopt(MMAP_THRESHOLD, 2**25)


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def generator(seed: int, *names: str | int, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(derive(seed, *names))


def free_bytes(device: torch.device) -> float:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else free_memory()
