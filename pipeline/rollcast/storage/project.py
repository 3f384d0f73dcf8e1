"""Where things are in a project's folder."""

import os
from contextlib import suppress
from pathlib import Path

from rollcast.errors import RollcastError
from rollcast.storage.files import published

STAGES = ("collect", "neighbors", "model", "policy", "online", "evaluate")
OUT = Path("out")
NOTE_FILE = "note.txt"
EPISODE_FILE = "plots/actions.csv"  # of the first evaluation episode, if it can be filmed
JUDGE_FOLDER = "judge"
PRIVATE = Path(".rollcast")
RESUME = PRIVATE / "resume"


def real_root() -> Path:
    """The project itself, also when `dvc exp run --temp` or `--queue` runs a copy of it."""
    return Path(os.environ.get("DVC_ROOT") or Path.cwd())


def find_newest(path: Path, name: str, first_stage: str) -> Path:
    """The folder that holds the file `name`: `path` itself, or the newest in a project there."""
    first, online = (published(path / OUT / stage) for stage in (first_stage, "online"))
    folders = [published(path), online, first]
    if not online.exists():
        # DVC removes a stage's outputs while it runs, so a checkpoint may be the newest.
        since = first.stat().st_mtime if first.exists() else 0.0
        folders[2:2] = _checkpoints(path, newer_than=since)
    for folder in folders:
        if published(folder / name).exists():
            return folder
    for note in (path / NOTE_FILE, first / NOTE_FILE):
        if note.exists():
            raise RollcastError(f"{path} holds no {name}. {note.read_text('utf-8').strip()}")
    raise RollcastError(
        f"{path} holds no {name}. Name a project's folder or its {OUT / first_stage}, "
        "and run `dvc repro` there first."
    )


def _checkpoints(project: Path, newer_than: float) -> list[Path]:
    """Whole checkpoints of every key, newest first."""
    written = {}
    for folder in (project / RESUME).glob("*/[0-9]*"):
        with suppress(FileNotFoundError):  # a running stage removes its older ones
            written[folder] = folder.stat().st_mtime
    newer = [folder for folder in written if written[folder] > newer_than]
    return sorted(newer, key=written.__getitem__, reverse=True)
