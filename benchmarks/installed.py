"""Recovers the PI loops from the logs of drawn plants, and compares them with the true ones."""

import argparse
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from untidy_plants import PERIOD, UntidyPlant, draw_plant

import rollcast
from rollcast.cli.init import plan_project
from rollcast.plant.installed import recovered_loops
from rollcast.plant.log import PlantLog
from rollcast.plant.pid_forms import PidLoop
from rollcast.settings.trees import nest

TOLERANCE = 0.05


def recovery_errors(plant: UntidyPlant, path: Path) -> np.ndarray:
    """Of each loop, the larger relative error of its gain and its integral time.

    It is infinite if the loop is missed, or is given another action or a derivative.
    """
    plant.write_log(path)
    settings = plan_project([path], None, nest(plant.settings))[0]
    settings = replace(settings, data=replace(settings.data, files=(str(path),)))
    log = PlantLog(rollcast.collect(settings).for_delivery())
    record, errors = log.record(1), np.full(plant.loops, np.inf)
    of_states, of_actions = np.split(record.scales.deviation, 2)
    for loop, own in recovered_loops(log, record, settings.reward.track).items():
        found = PidLoop.of("", "", own.gains * [of_actions[loop] / of_states[loop], 1, 1], PERIOD)
        if own.action == loop and not found.derivative_time:
            ratios = np.divide([found.gain, found.integral_time / PERIOD], plant.tuning[:, loop])
            errors[loop] = np.abs(ratios - 1).max()
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--plants", type=int, default=50)
    given, found = parser.parse_args(), []
    with TemporaryDirectory() as scratch:
        for plant in map(draw_plant, range(given.first, given.first + given.plants)):
            found.append(recovery_errors(plant, Path(scratch, "log.csv")))
            print(plant.number, *(f"{error:.1%}" for error in found[-1]), plant.traits)
    logs, loops = np.array([errors.max() for errors in found]), np.concatenate(found)
    print(
        f"Within {TOLERANCE:.0%}: {(loops <= TOLERANCE).sum()} of {len(loops)} loops, and every "
        f"loop in {(logs <= TOLERANCE).sum()} of {len(logs)} logs. The median error is "
        f"{np.median(loops):.2%}."
    )


if __name__ == "__main__":
    main()
