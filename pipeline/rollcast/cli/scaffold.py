"""Makes a project that runs."""

import filecmp
import logging
import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

from rollcast.errors import RollcastError
from rollcast.recipes import SAMPLE_LOGS, write_sample_logs
from rollcast.settings.params import Settings
from rollcast.settings.writer import render
from rollcast.storage.files import publishing_file
from rollcast.workflow.pin import PIN_FILE, TEMPLATE, pipeline_files, write_pin
from rollcast.workflow.tools import DVC, run_quietly
from rollcast.workflow.watch import existing

log = logging.getLogger(__name__)

PIPELINE = ("dvc.yaml", "params.yaml", PIN_FILE)
OUTPUTS = ("/.rollcast/", "/out/", "/mlflow.db*", "/mlartifacts/", "/dvc_plots/")
IGNORED = {".gitignore": ("__pycache__/", *OUTPUTS), ".dvcignore": ("__pycache__",)}
DVC_CONFIG = "[core]\n    analytics = false\n    check_update = false\n"


def create_project(folder: Path, settings: Settings, data: Mapping[str, Path]) -> None:
    """Nothing is written unless all of it can be, and nothing that exists is replaced."""
    templates = [*TEMPLATE.glob("custom/*.py"), TEMPLATE / "data" / "README.md"]
    by_name = {path.relative_to(TEMPLATE).as_posix(): path for path in templates}
    # The user may have written these first, and empty templates add nothing to them.
    copies = {name: path for name, path in by_name.items() if not (folder / name).exists()}
    copies |= data
    scripts = {name: TEMPLATE / name for name in pipeline_files() if name != "dvc.yaml"}
    _require_room(folder, scripts | copies)
    if not shutil.which("git"):
        raise RollcastError("git is not installed, and DVC needs it. Install it and try again.")
    has_others = any(path.relative_to(folder).as_posix() not in copies for path in _data_in(folder))
    written = [name for name in (*copies, *scripts) if not (folder / name).exists()]
    samples = [name for name in settings.data.files if name in SAMPLE_LOGS]
    with _undone_on_failure(folder, [*written, *samples, *PIPELINE, *IGNORED, ".git", ".dvc"]):
        for name in copies.keys() & written:
            with publishing_file(folder / name) as draft:
                shutil.copyfile(copies[name], draft)
        write_sample_logs(folder, settings.data.files)
        (folder / "params.yaml").write_text(render(settings), encoding="utf-8")
        write_pin(folder)
        for name, lines in IGNORED.items():
            _add_lines(folder / name, lines)
        shared = _named_data(folder, settings, data) if has_others else ["data"]
        code = [name for name in written if not (name in data and name.startswith("data/"))]
        with _undone_on_failure(folder, _pointers(shared)):
            _start_versioning(folder, [*code, *_pointers(shared)], shared)
    if shared != ["data"]:
        log.info("Other files in data/ are not shared. To share one, run `dvc add` on it.")


@contextmanager
def _undone_on_failure(folder: Path, names: Sequence[str]) -> Iterator[None]:
    """Remove whichever of `names` are new, with their new folders, so that a retry is as clean."""
    new = [folder / name for name in names if not os.path.lexists(folder / name)]
    new_folders = {parent for path in new for parent in path.parents if not parent.exists()}
    sizes = {folder / n: (folder / n).stat().st_size for n in IGNORED if (folder / n).exists()}
    try:
        yield
    except BaseException:
        for path in new:
            with suppress(OSError):  # it was never made
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        for path in sorted(new_folders, reverse=True):
            with suppress(OSError):  # or something else has been put there
                path.rmdir()
        for path, size in sizes.items():
            os.truncate(path, size)
        raise


def _data_in(folder: Path) -> Iterator[Path]:
    return (path for path in folder.glob("data/**/*") if path.is_symlink() or not path.is_dir())


def _named_data(folder: Path, settings: Settings, copied: Iterable[str]) -> list[str]:
    """The files and folders of data/ that the project uses, none of them inside another."""
    patterns = [*settings.data.files, *settings.data.test_files, *copied]
    with chdir(folder):
        found = set(existing([*patterns, settings.collect.policy, settings.bonus.encoder]))
    tops = (p for p in found if p.is_relative_to("data") and found.isdisjoint(p.parents))
    return sorted(path.as_posix() for path in tops)


def _pointers(shared: Sequence[str]) -> list[str]:
    """What `dvc add` writes for git."""
    ignores = [Path(name).with_name(".gitignore").as_posix() for name in shared]
    return [*ignores, *(f"{name}.dvc" for name in shared)]


def _require_room(folder: Path, copies: Mapping[str, Path]) -> None:
    for path in (folder, folder / "data", folder / "stages", folder / "custom"):
        if path.exists() and not path.is_dir():
            raise RollcastError(f"{path} is a file, where init needs a folder. Choose another DIR.")
    clashes = [
        name
        for name in (*PIPELINE, "data.dvc", *copies)
        if ((folder / name).exists() or (folder / name).is_symlink())
        and not (name in copies and filecmp.cmp(folder / name, copies[name], shallow=False))
    ]
    if clashes:
        raise RollcastError(
            f"{folder} already has {', '.join(clashes)}, and init overwrites nothing. "
            "Choose another folder, or move those away."
        )


def _add_lines(path: Path, lines: Sequence[str]) -> None:
    present = path.read_bytes() if path.exists() else b""
    missing = [line for line in lines if line.encode() not in present.splitlines()]
    with path.open("a", encoding="utf-8") as file:
        file.write("\n" if missing and present and not present.endswith(b"\n") else "")
        file.writelines(f"{line}\n" for line in missing)


def _start_versioning(folder: Path, written: Sequence[str], shared: Sequence[str]) -> None:
    """Of the files that the user already had, git gets none, and DVC only the `shared`."""
    is_new_repository, ours = not (folder / ".git").exists(), [*PIPELINE, *IGNORED, *written]
    if is_new_repository:
        run_quietly("git", "init", "--quiet", folder=folder)
    if not (folder / ".dvc").exists():
        run_quietly(*DVC, "init", folder=folder)
        (folder / ".dvc" / "config").write_text(DVC_CONFIG)
        ours.append(".dvc/config")
    in_git = subprocess.run(["git", "ls-files", "data"], cwd=folder, capture_output=True).stdout
    # DVC refuses data that the user keeps in git, and a .dvc file that they have git ignore.
    cached = [name for name in shared if not (in_git or _is_ignored(folder, f"{name}.dvc"))]
    if cached:
        run_quietly(*DVC, "add", "--", *cached, folder=folder)
    if is_new_repository:  # `dvc exp` needs a commit
        ours = [name for name in ours if (folder / name).exists() and not _is_ignored(folder, name)]
        run_quietly("git", "--literal-pathspecs", "add", "--", *ours, folder=folder)
        known = subprocess.run(["git", "var", "GIT_AUTHOR_IDENT"], cwd=folder, capture_output=True)
        nobody = ["-c", "user.name=rollcast init", "-c", "user.email="]
        commit = ["commit", "--quiet", "--message", "Start a rollcast project"]
        run_quietly("git", *(nobody if known.returncode else []), *commit, folder=folder)


def _is_ignored(folder: Path, name: str) -> bool:
    return not subprocess.run(["git", "check-ignore", "--quiet", "--", name], cwd=folder).returncode
