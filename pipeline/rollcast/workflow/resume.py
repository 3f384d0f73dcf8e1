"""Checkpoints: a side cache that lets a stage end with the bytes of an unbroken run."""

import logging
import math
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from rollcast.errors import RollcastError
from rollcast.progress import Resumable
from rollcast.storage.files import digest, publishing, remove_folder
from rollcast.storage.tables import Curves

log = logging.getLogger(__name__)

DIGEST_FILE = "sha256"
KEPT = 2
# A checkpoint waits this many times as long as the last one took, so they cost 2% at most.
PATIENCE = 50


class Checkpoints:
    """The numbered checkpoints of one key. If another process holds the key, there are none."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.lock = _lock_of(folder)
        self.interval = _from_environment("ROLLCAST_CHECKPOINT_SECONDS")
        self.due = math.inf

    def __enter__(self) -> "Checkpoints":
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        try:
            self.lock.acquire(blocking=False)
        except Timeout:
            log.warning("Another process is doing the same work, so this one takes no checkpoints.")
        else:
            self.folder.mkdir(exist_ok=True)
            self.folder.touch()
            self._wait(0.0)
        return self

    def __exit__(self, *_: object) -> None:
        if self.lock.is_locked:
            gigabytes = _from_environment("ROLLCAST_RESUME_GB")
            trim(self.folder.parent, (5 if gigabytes is None else gigabytes) * 1e9)
            self.lock.release()

    def restore(self, work: Resumable, curves: Curves, limit: int) -> int | None:
        """Load the newest whole checkpoint within `limit`, and say how far it had come."""
        from rollcast.storage.tensors import read_state

        for folder in reversed(self._numbered() if self.lock.is_locked else []):
            if not _is_whole(folder):
                log.warning("The checkpoint %s is damaged, so an earlier state is used.", folder)
                shutil.rmtree(folder)
                continue
            state = read_state(folder, "checkpoint")
            if not limit or state["done"] <= limit:
                work.load_state_dict(state["work"])
                curves.load_state_dict(state["curves"])
                return int(state["done"])
        return None

    def save(self, work: Resumable, curves: Curves, done: int) -> None:
        from rollcast.storage.tensors import write_state

        if not self.lock.is_locked:
            return
        started, earlier = time.monotonic(), self._numbered()
        state = {"done": done, "work": work.state_dict(), "curves": curves.state_dict()}
        with publishing(self.folder / f"{int(earlier[-1].name) + 1 if earlier else 1:08}") as draft:
            write_state(draft, "checkpoint", state)
            work.preview(draft)
            (draft / DIGEST_FILE).write_text(digest(draft))
        for folder in earlier[: 1 - KEPT]:
            remove_folder(folder)
        self._wait(time.monotonic() - started)

    def discard(self) -> None:
        if self.lock.is_locked:
            remove_folder(self.folder)

    def _numbered(self) -> list[Path]:
        return sorted(folder for folder in self.folder.iterdir() if folder.name.isdecimal())

    def _wait(self, last_cost: float) -> None:
        pause = max(5.0, PATIENCE * last_cost) if self.interval is None else self.interval
        self.due = time.monotonic() + pause


def trim(root: Path, max_bytes: float) -> int:
    """Remove the oldest keys until the rest fit, sparing those in use. Returns the bytes freed."""
    keys = []
    for folder in root.glob("*/"):
        with suppress(FileNotFoundError):  # its stage has just tidied up
            size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
            keys.append((folder.stat().st_mtime, size, folder))
    total, freed = sum(size for _, size, _ in keys), 0
    for _, size, folder in sorted(keys):
        if max_bytes and total - freed <= max_bytes:
            break
        with suppress(Timeout), _lock_of(folder).acquire(blocking=False):
            shutil.rmtree(folder, ignore_errors=True)
            freed += size
    return freed


def _lock_of(folder: Path) -> FileLock:
    return FileLock(folder.with_name(f"{folder.name}.lock"))


def _is_whole(folder: Path) -> bool:
    try:
        return (folder / DIGEST_FILE).read_bytes() == digest(folder, (DIGEST_FILE,)).encode()
    except OSError:
        return False


def _from_environment(name: str) -> float | None:
    text = os.environ.get(name)
    try:
        return float(text) if text else None
    except ValueError:
        raise RollcastError(f"{name} is {text!r}. Set it to a number, or unset it.") from None
