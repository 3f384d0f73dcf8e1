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
SIMULATOR_FILE = "simulator.json"  # beside imported rollouts, so that no training depends on it
DATA = Path("data")
PRIVATE = Path(".rollcast")
RESUME = PRIVATE / "resume"
WATCHED = PRIVATE / "watched"


def real_root() -> Path:
    """The project itself, also when `dvc exp run --temp` or `--queue` runs a copy of it."""
    return Path(os.environ.get("DVC_ROOT") or Path.cwd())


def require_writable(project: Path) -> None:
    """Checked first, since DVC, MLflow and the file locks each fail in their own words."""
    for path in (project / name for name in ("", ".dvc", "dvc.lock", OUT, PRIVATE)):
        if path.exists() and not os.access(path, os.W_OK):
            raise RollcastError(
                f"{path.absolute()} is read-only, and this command writes there. Change its "
                "permissions, or work in a copy of the project."
            )


def find_newest(path: Path, name: str, first_stage: str) -> Path:
    """The folder that holds the file `name`: `path` itself, or the last stage's in a project."""
    first, online = (published(path / OUT / stage) for stage in (first_stage, "online"))
    for folder in (published(path), online, first):
        if published(folder / name).exists():
            return folder
    for note in (path / NOTE_FILE, first / NOTE_FILE):
        if note.exists():
            raise RollcastError(f"{path} holds no {name}. {note.read_text('utf-8').strip()}")
    if (path / "params.yaml").exists():
        raise unfinished(path, name, first_stage)
    raise RollcastError(
        f"{path} holds no {name}. Name a project's folder or its {OUT / first_stage}, "
        "and run `rollcast run` there first."
    )


def unfinished(project: Path, name: str, stage: str) -> RollcastError:
    """DVC removes a stage's output when the stage starts, so only checkpoints may be left."""
    written = {}
    for file in (project / RESUME).glob(f"{stage}-*/[0-9]*/{name}"):
        with suppress(FileNotFoundError):  # a running stage removes its older ones
            written[file.parent] = file.stat().st_mtime
    newest = max(written, key=written.__getitem__, default=None)
    hint = f" To load the half-trained one instead, name the folder {newest}." if newest else ""
    return RollcastError(
        f"{project.absolute()} holds no {name}, since its stage {stage} has not finished. Run "
        f"`rollcast run` there.{hint}"
    )
