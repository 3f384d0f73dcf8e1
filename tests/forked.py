"""Runs a script in a process of its own, which finds the heavy libraries already imported.

Nothing of rollcast is imported here, so that the script gets its own project's copy.
"""

import multiprocessing
import os
import runpy
import sys
import tempfile
from pathlib import Path

HEAVY = ["torch", "zarr", "gymnasium", "matplotlib.figure", "scipy.spatial", "pydantic.main"]
HEAVY += ["dvc.repo", "dvc.scm", "networkx", "rich.progress", "typer"]
TESTS = Path(__file__).parent

SERVER = multiprocessing.get_context("forkserver")
SERVER.set_forkserver_preload(HEAVY)


def run_script(script, arguments, folder, variables):
    """The exit status and the output."""
    with tempfile.NamedTemporaryFile("r") as output:
        child = SERVER.Process(
            target=_run, args=(script, arguments, folder, variables, output.name)
        )
        child.start()
        child.join()
        return child.exitcode, output.read()


def _run(script, arguments, folder, variables, output):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    file = os.open(output, os.O_WRONLY | os.O_APPEND)
    for stream in (1, 2):
        os.dup2(file, stream)
    own = [entry for entry in variables.get("PYTHONPATH", "").split(os.pathsep) if entry]
    sys.path[:] = own + [entry for entry in sys.path if Path(entry) not in (TESTS, TESTS.parent)]
    sys.argv[:] = script, *arguments
    runpy.run_path(script, run_name="__main__")
