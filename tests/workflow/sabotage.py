"""Runs a stage, but sabotages the nth call of a function."""

import errno
import importlib
import os
import runpy
import signal
import sys

stage, module, name, nth, action = sys.argv[1:]
owner = importlib.import_module(module)
*path, name = name.split(".")
for part in path:
    owner = getattr(owner, part)
real, calls = getattr(owner, name), []


def sabotaged(*arguments, **keywords):
    calls.append(1)
    if len(calls) == int(nth):
        if action == "full":
            raise OSError(errno.ENOSPC, "No space left on device")
        os.kill(os.getpid(), getattr(signal, action))
    return real(*arguments, **keywords)


setattr(owner, name, sabotaged)
runpy.run_path(f"stages/{stage}.py", run_name="__main__")
