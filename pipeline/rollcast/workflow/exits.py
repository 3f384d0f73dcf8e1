"""How a command ends when the fault is not the program's."""

import ctypes
import errno
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rollcast.errors import RollcastError

CPU_ALLOCATOR = "DefaultCPUAllocator"  # torch has no exception of its own for its failures
PR_SET_PDEATHSIG = 1  # as prctl.h numbers it
# A terminal's Ctrl-C reaches a stage twice, since `rollcast run` passes on what it gets itself.
ECHO_SECONDS = 0.5

_last_interrupt = -math.inf


@contextmanager
def plain_errors(after_interrupt: str = "Stopped.") -> Iterator[None]:
    """Exit with a message instead of a traceback, unless ROLLCAST_DEBUG is set."""
    try:
        yield
    except KeyboardInterrupt:
        print(f"\n{after_interrupt}", file=sys.stderr)
        sys.exit(130)
    except (RollcastError, OSError, MemoryError, RuntimeError) as error:
        is_bug = isinstance(error, RuntimeError) and CPU_ALLOCATOR not in str(error)
        if is_bug or os.environ.get("ROLLCAST_DEBUG"):
            raise
        sys.exit(f"error: {_message(error)}")


def _message(error: Exception) -> str:
    if isinstance(error, MemoryError | RuntimeError):
        return (
            "out of memory. Lower the batch, the starts, history or the networks' sizes, use less "
            "data, or set online.max_rows."
        )
    if not isinstance(error, OSError):
        return str(error)
    place = f"{error.filename}: " if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"{place}the disk is full ({error.strerror}). Free some space and run it again."
    return f"{place}{error.strerror or error}. Check the path and its permissions."


@contextmanager
def on_interrupt(respond: Callable[[], None]) -> Iterator[None]:
    """Call `respond` once for each Ctrl-C."""

    def handle(*_: object) -> None:
        global _last_interrupt
        if time.monotonic() - _last_interrupt > ECHO_SECONDS:
            _last_interrupt = time.monotonic()
            respond()

    previous = signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def stop_now() -> None:
    raise KeyboardInterrupt


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """The first Ctrl-C only sets the event, so that work can reach a checkpoint."""
    wanted = threading.Event()

    def respond() -> None:
        if wanted.is_set():
            stop_now()
        wanted.set()
        os.write(2, b"\nStopping at the next checkpoint. Press Ctrl-C again to stop now.\n")

    with on_interrupt(respond):
        yield wanted


def end_with_parent(parent: int) -> None:
    """Have Linux end this process as soon as `parent` ends, in whatever way."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:  # it has ended already
        os._exit(1)
