"""`dvc repro` in this process, with each stage forked from it, so that imports are paid once.

DVC still decides what is stale and writes `dvc.lock`. A fork keeps whatever one stage does, to the
user's own modules too, from reaching the next.
"""

import gc
import multiprocessing
import os
import re
import runpy
import signal
import sys
from contextlib import suppress
from copy import deepcopy
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

from rollcast.settings.params import Settings
from rollcast.storage.project import STAGES
from rollcast.workflow.stage import reason_to_idle
from rollcast.workflow.tools import environment

COMMANDS = {f"python stages/{stage}.py": stage for stage in STAGES}


def reproduce(settings: Settings) -> int:
    """DVC's exit status."""
    os.environ.update(environment())
    gc.disable()  # imports make many objects and no garbage
    from dvc.cli import main
    from dvc.stage import run
    from dvc.utils.serialize import _yaml

    _yaml.parse_yaml = partial(_parse_once, _yaml.parse_yaml, cache(_yaml.parse_yaml))
    # DVC has no hook for how a command is started. A user's own commands go its usual way.
    run._run = partial(_start, run._run, settings)
    status: int = main(["repro"])
    gc.freeze()
    return status


def _parse_once(as_usual: Any, cached: Any, text: str, path: str, typ: str = "safe") -> Any:
    """DVC reads the same params.yaml dozens of times. What it means to rewrite is read afresh."""
    return deepcopy(cached(text, path)) if typ == "safe" else as_usual(text, path, typ)


def _start(as_usual: Any, settings: Settings, program: str, command: str, **options: Any) -> None:
    from dvc.stage.exceptions import StageCmdFailedError

    stage, script = COMMANDS.get(command), Path(command.removeprefix("python "))
    if stage is None or not Path().samefile(options["cwd"]):
        as_usual(program, command, **options)
        return
    if not reason_to_idle(stage, settings):
        for name in re.findall(r"rollcast\.(\w+)", script.read_text("utf-8", "replace")):
            getattr(import_module("rollcast"), name, None)  # which imports what the script uses
    gc.freeze()
    child = multiprocessing.get_context("fork").Process(target=_run, args=(script, options["env"]))
    child.start()
    # Ctrl-C reaches the stage through the terminal, and it decides when to end.
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    child.join()
    signal.signal(signal.SIGINT, before)
    if child.exitcode:
        raise StageCmdFailedError(command, child.exitcode)


def _run(script: Path, variables: dict[str, str]) -> None:
    gc.enable()
    os.environ.update(variables)
    sys.argv[:], sys.path[:0] = [str(script)], [str(script.parent.resolve())]
    with suppress(OSError):  # multiprocessing has put the null device in its place
        sys.stdin = os.fdopen(0, closefd=False)
    runpy.run_path(str(script), run_name="__main__")
