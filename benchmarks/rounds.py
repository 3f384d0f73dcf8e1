"""Runs the online stage for many rounds, and prints its time outside the four steps, and memory.

python benchmarks/rounds.py [--rounds 200] [--recipe sac-pendulum]
"""

import argparse
import contextlib
import resource
import runpy
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from learning import init

import rollcast
from rollcast.progress import Progress
from rollcast.workflow.tools import DVC, environment


class TimedStage(rollcast.Stage):
    """The real stage, with its checkpoints and tracking."""

    def __init__(self) -> None:
        super().__init__("online")
        self.readings: list[tuple[float, float, float]] = []  # clock, seconds in the steps, peak MB

    def report(self, progress: Progress) -> None:
        super().report(progress)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        self.readings.append((time.perf_counter(), sum(progress.timings.values()), peak))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=200)
    parser.add_argument("--recipe", default="sac-pendulum")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        changes = [f"online.rounds={arguments.rounds}", "online.max_rows=4000"]
        init(Path(), [f"--recipe={arguments.recipe}"], changes)
        subprocess.run([*DVC, "repro", "--quiet", "policy"], env=environment(), check=True)
        stage, started = TimedStage(), time.perf_counter()
        stage.run(runpy.run_path("stages/online.py")["main"])
        whole = time.perf_counter() - started
    clock, inside, peak = np.array(stage.readings).T
    outside = np.diff(clock) - inside[1:]
    print(f"The stage took {whole:.0f} s, {1 - inside.sum() / whole:.1%} of it outside the steps.")
    for rounds in np.array_split(np.arange(len(outside)), 4):
        print(
            f"Up to round {rounds[-1] + 2}: {1000 * outside[rounds].mean():.1f} ms a round outside "
            f"them, and a peak of {peak[rounds[-1] + 1]:.0f} MB."
        )


if __name__ == "__main__":
    main()
