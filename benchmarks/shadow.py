"""Times each step of `rollcast shadow` on a plant of ten loops, and watches its memory.

The rows come on standard input. A step is all from one read to the next: decoding, advice,
recording and printing. Times are of the processor, and the model's score has a thread of its own.
"""

import argparse
import io
import os
import sys
import time
from contextlib import chdir, redirect_stdout
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from untidy_plants import PERIOD, draw_plant

import rollcast
from rollcast.cli.init import plan_project
from rollcast.cli.shadow import STANDARD_INPUT, ShadowOptions, run_shadow
from rollcast.plant.control.design import Design
from rollcast.plant.control.mpc import MpcLaw
from rollcast.plant.control.tracking import Tracking
from rollcast.settings.trees import nest
from rollcast.settings.writer import render

LINEAR = {"model.statespace.units": 0, "model.judge": False}
MOVE_WEIGHT = 30.0  # a tuning would take minutes, and make no step quicker or slower
OUTAGE = 100  # periods, after which the plant's log begins again


def learn(number: int) -> None:
    plant = draw_plant(number, loops=10, traits=[])
    plant.write_log(Path("log.csv"))
    settings = plan_project([Path("log.csv")], None, nest(plant.settings | LINEAR))[0]
    settings = replace(settings, data=replace(settings.data, files=("log.csv",)))
    (rollouts := rollcast.collect(settings)).save(Path("out/collect"))
    (fit := rollcast.fit_model(settings, rollouts)).save(Path("out/model"))
    tracking = Tracking.of(settings.reward, whole := rollouts.for_delivery())
    limited = tracking.spec.with_limits(settings.policy.action_low, settings.policy.action_high)
    design = Design(tracking, whole, fit.model(), limited, ())
    sizes = {"horizon": design.horizon, "dead_steps": design.dead_steps}
    law = MpcLaw(design.problem, design.linear, **sizes, move_weight=MOVE_WEIGHT)
    design.controller(law, design.linear, settings.policy.bridge_steps).save(Path("out/policy"))
    Path("params.yaml").write_text(render(settings))


class Feed(io.RawIOBase):
    """Gives one line to each read, and times what the reader does in between."""

    def __init__(self, steps: int) -> None:
        self.spent, self.lines = np.full(steps, np.nan), self._lines()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer) -> int:
        line = next(self.lines, "").encode()
        buffer[: len(line)] = line
        return len(line)

    def _lines(self):
        header, *rows = Path("log.csv").read_text().splitlines(keepends=True)
        yield header
        for step in range(len(self.spent)):
            tick, start = step + OUTAGE * (step // len(rows)), time.thread_time()
            yield f"{tick * PERIOD},{rows[step % len(rows)].partition(',')[2]}"
            self.spent[step] = 1000 * (time.thread_time() - start)
            if (step + 1) % (len(self.spent) // 10) == 0:
                self._report(step + 1)

    def _report(self, steps: int) -> None:
        spent, memory = self.spent[:steps], psutil.Process().memory_info().rss / 1e6
        usual, slow, slowest = np.quantile(spent, [0.5, 0.99, 1])
        print(
            f"{steps:,} steps: {memory:.1f} MB, median {usual:.1f} ms, 99% {slow:.1f} ms, slowest "
            f"{slowest:.1f} ms (step {spent.argmax()}), {(spent > 20).sum()} over 20 ms, "
            f"{time.process_time() - time.thread_time():.0f} s in other threads",
            file=sys.stderr,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--plant", type=int, default=0)
    parser.add_argument("--project", help="a folder in which to keep what is learned")
    given = parser.parse_args()
    with TemporaryDirectory() as scratch, chdir(given.project or scratch):
        if not Path("params.yaml").exists():
            learn(given.plant)
        sys.stdin = io.TextIOWrapper(io.BufferedReader(Feed(given.steps)))
        with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
            run_shadow(ShadowOptions(source=STANDARD_INPUT, log=Path(scratch, "shadow.csv")))


if __name__ == "__main__":
    main()
