"""`dvc repro` in this process, with each stage forked from it, so that imports are paid once.

DVC still decides what is stale and writes `dvc.lock`. A fork keeps whatever one stage does, to the
user's own modules too, from reaching the next.
"""

import ctypes
import gc
import os
import re
import runpy
import signal
import sys
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from rollcast.settings.params import Settings
from rollcast.storage.project import STAGES
from rollcast.workflow import watch
from rollcast.workflow.exits import end_with_parent, on_interrupt, stop_now
from rollcast.workflow.stage import reason_to_idle
from rollcast.workflow.tools import environment

COMMANDS = {f"python stages/{stage}.py": stage for stage in STAGES}


def reproduce(settings: Settings) -> int:
    """DVC's exit status."""
    os.environ.update(environment())
    watch.refresh()  # now, so that DVC reads dvc.yaml as it ought to be
    gc.disable()  # imports make many objects and no garbage
    from dvc.cli import main
    from dvc.stage import run

    # DVC has no hook for how a command is started. A user's own commands go its usual way.
    run._run = partial(_start, run._run, settings)
    status: int = main(["repro"])
    gc.freeze()
    return status


def _start(as_usual: Any, settings: Settings, program: str, command: str, **options: Any) -> None:
    from dvc.stage.exceptions import StageCmdFailedError

    if command not in (*COMMANDS, watch.COMMAND) or not Path().samefile(options["cwd"]):
        as_usual(program, command, preexec_fn=partial(end_with_parent, os.getpid()), **options)
        return
    if command == watch.COMMAND:  # its output persists, and `reproduce` has written it
        return
    script, parent = Path(command.removeprefix("python ")), os.getpid()
    if not reason_to_idle(COMMANDS[command], settings):
        for name in re.findall(r"rollcast\.(\w+)", script.read_text("utf-8", "replace")):
            getattr(import_module("rollcast"), name, None)  # which imports what the script uses
    gc.freeze()
    sys.stdout.flush()  # or the fork would print it again
    if (child := os.fork()) == 0:
        _run(script, options["env"], parent)
    # The stage decides when to end. An interrupt that is sent to this process alone must reach it.
    with on_interrupt(lambda: os.kill(child, signal.SIGINT)):
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status:
        raise StageCmdFailedError(command, status)


def _run(script: Path, variables: dict[str, str], parent: int) -> None:
    """It never returns."""
    status = 1
    try:
        end_with_parent(parent)
        gc.enable()
        os.environ.update(variables)
        sys.argv[:], sys.path[:0] = [str(script)], [str(script.parent.resolve())]
        with on_interrupt(stop_now):
            runpy.run_path(str(script), run_name="__main__")
        status = 0
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            status = stop.code or 0
        else:
            print(stop.code, file=sys.stderr)
    except BaseException as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        # As a script ends: threads are joined, `atexit` runs and files are flushed. `sys.exit`
        # would first unwind through DVC, which would give up the parent's locks.
        ctypes.pythonapi.Py_Exit(status)
