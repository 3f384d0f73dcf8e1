"""Makes a project that runs."""

import filecmp
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from rollcast.errors import RollcastError
from rollcast.recipes import write_sample_logs
from rollcast.settings.params import Settings
from rollcast.settings.writer import render
from rollcast.workflow.pin import PIN_FILE, TEMPLATE, pipeline_files, write_pin
from rollcast.workflow.tools import DVC, run_quietly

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
    for name, source in copies.items():
        if not (folder / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, folder / name)
    write_sample_logs(folder, settings.data.files)
    (folder / "params.yaml").write_text(render(settings), encoding="utf-8")
    write_pin(folder)
    for name, lines in IGNORED.items():
        _add_lines(folder / name, lines)
    _start_versioning(folder, [name for name in data if not name.startswith("data/")])


def _require_room(folder: Path, copies: Mapping[str, Path]) -> None:
    for path in (folder, folder / "data", folder / "stages", folder / "custom"):
        if path.exists() and not path.is_dir():
            raise RollcastError(f"{path} is a file, where init needs a folder. Choose another DIR.")
    clashes = [
        name
        for name in ("dvc.yaml", "params.yaml", PIN_FILE, "data.dvc", *copies)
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


def _start_versioning(folder: Path, code: Sequence[str]) -> None:
    is_new_repository = not (folder / ".git").exists()
    if is_new_repository:
        run_quietly("git", "init", "--quiet", folder=folder)
    if not (folder / ".dvc").exists():
        run_quietly(*DVC, "init", "--quiet", folder=folder)
        (folder / ".dvc" / "config").write_text(DVC_CONFIG)
    in_git = subprocess.run(["git", "ls-files", "data"], cwd=folder, capture_output=True).stdout
    if not in_git:  # else the user keeps their data in git, and DVC would refuse it
        run_quietly(*DVC, "add", "--quiet", "data", folder=folder)
    if is_new_repository:
        # `dvc exp` needs a commit. Files that the user already had stay out of it.
        ours = ["dvc.yaml", "params.yaml", "data.dvc", "stages", "custom", ".dvc", PIN_FILE]
        run_quietly("git", "add", "--", *ours, *code, *IGNORED, folder=folder)
        known = subprocess.run(["git", "var", "GIT_AUTHOR_IDENT"], cwd=folder, capture_output=True)
        nobody = ["-c", "user.name=rollcast init", "-c", "user.email="]
        commit = ["commit", "--quiet", "--message", "Start a rollcast project"]
        run_quietly("git", *(nobody if known.returncode else []), *commit, folder=folder)
