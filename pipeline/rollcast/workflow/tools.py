"""Runs DVC, MLflow and git with this installation first on PATH and telemetry off."""

import os
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

from rollcast.errors import RollcastError
from rollcast.storage.project import require_writable
from rollcast.workflow.tracking.target import mlflow_environment

DVC = (sys.executable, "-P", "-m", "dvc")
MLFLOW = (sys.executable, "-P", "-m", "mlflow")


def environment() -> dict[str, str]:
    # Unresolved, since a virtual environment's python is a link to the system's.
    ours = [str(Path(sys.executable).parent), sysconfig.get_path("scripts")]
    path = os.pathsep.join([*ours, os.environ.get("PATH", os.defpath)])
    return mlflow_environment() | {"PATH": path, "DVC_NO_ANALYTICS": "1"}


def run_quietly(*command: str, folder: Path) -> None:
    done = subprocess.run(command, cwd=folder, env=environment(), capture_output=True, text=True)
    if done.returncode:
        name = "dvc" if command[: len(DVC)] == DVC else command[0]
        raise RollcastError(f"{name} failed in {folder}: {(done.stderr or done.stdout).strip()}")


def run_openly(*command: str, extra: dict[str, str], edit: Callable[[str], str]) -> int:
    """Print each line through `edit`. Ctrl-C reaches the child, which decides when to end."""
    variables = environment() | extra
    with subprocess.Popen(
        command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ) as process:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        try:
            for line in process.stdout or ():
                print(edit(line), end="", flush=True)
            return process.wait()
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def enter_project(writes: bool = False) -> None:
    """Change to the project's folder, from wherever inside it the command was typed."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (folder / "dvc.yaml").exists() and (folder / "params.yaml").exists():
            os.chdir(folder)
            if writes:
                require_writable(folder)
            return
    raise RollcastError(
        f"{Path.cwd()} is not in a project: it has no dvc.yaml and params.yaml. Change into one, "
        "or make one with `rollcast init DIR`."
    )
