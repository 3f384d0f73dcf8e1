"""A stage that is forked ends as a script does, and never outlives its command."""

import os
import signal
import sys
import time

import psutil
import pytest

from support import Project

TIDY = """
import atexit, threading, time
notes = open("notes.txt", "w")
notes.write("buffered")
atexit.register(lambda: open("farewell.txt", "w").close())
threading.Thread(target=lambda: (time.sleep(0.2), open("late.txt", "w").close())).start()
"""
ENDLESS = """
import os, time
try:
    os.symlink(str(os.getpid()), "pid")
    time.sleep(120)
except KeyboardInterrupt:
    time.sleep(0.3)  # a second interrupt would end this in a traceback
    raise SystemExit("interrupted once")
"""


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "project")
    project.start_git()
    return project


def test_a_forked_stage_runs_atexit_joins_threads_and_flushes_files(project):
    (project.path / "custom/tidy.py").write_text(TIDY)
    script = "import sys; sys.path.append('.'); import custom.tidy; sys.exit('enough')"
    (project.path / "stages/collect.py").write_text(script)
    assert "enough" in project.rollcast("run", succeeds=False)
    assert (project.path / "notes.txt").read_text() == "buffered"
    assert (project.path / "farewell.txt").exists() and (project.path / "late.txt").exists()


@pytest.mark.parametrize("sent", ["SIGTERM", "SIGKILL", "SIGINT", "Ctrl-C"])
def test_ending_the_command_ends_its_stage(project, sent):
    (project.path / "stages/collect.py").write_text(ENDLESS)
    command = project.start(sys.executable, "-m", "rollcast.cli", "run")
    while not (project.path / "pid").is_symlink():
        assert command.poll() is None, command.stdout.read()
        time.sleep(0.05)
    stage = psutil.Process(int((project.path / "pid").readlink().name))
    try:
        if sent == "Ctrl-C":  # which a terminal sends to both
            stage.send_signal(signal.SIGINT)
        os.kill(command.pid, getattr(signal, sent, signal.SIGINT))
        output = command.communicate(timeout=20)[0]  # which ends when neither holds the pipe
    finally:
        command.kill()
        if stage.is_running():
            stage.kill()
    assert command.returncode and "Traceback" not in output
    assert ("interrupted once" in output) == (sent in ("SIGINT", "Ctrl-C"))
