"""Learns from the logs of drawn, untidy plants, and tries the results on the true plants.

python benchmarks/untidy.py [--first 0] [--plants 150] [--loops N] [--into FILE]

Nothing is set but the roles, the goal and the actuators' ranges. Each plant's figures are added to
the file as a line of JSON, so that a stopped run can go on. The defaults were tuned on the plants
from 1000 up.
"""

import argparse
import json
import logging
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from untidy_plants import PERIOD, UntidyPlant, draw_plant

import rollcast
from rollcast.cli.init import plan_project
from rollcast.settings.trees import nest


def gain_over_truth(plant: UntidyPlant, coupling, metrics: dict) -> list[float] | None:
    """The estimate and its interval. For an integrator, those of the ramp rate."""
    found = metrics["responses"][f"pv{coupling.state + 1}"][f"op{coupling.action + 1}"]
    name, unit = ("ramp_rate", PERIOD) if coupling.form == "integrating" else ("gain", 1)
    if name not in found:
        return None
    value, *ends = (
        found[name + end] * unit / plant.present_gain(coupling) for end in ("", "_low", "_high")
    )
    return [value, *sorted(ends)]


def try_plant(plant: UntidyPlant, folder: Path) -> dict:
    plant.write_log(path := folder / "log.csv")
    settings = plan_project([path], None, nest(plant.settings))[0]
    settings = replace(settings, data=replace(settings.data, files=(str(path),)))
    clock = [time.process_time()]
    rollouts = rollcast.collect(settings)
    fit = rollcast.fit_model(settings, rollouts)
    clock.append(time.process_time())
    policy = rollcast.fit_policy(settings, rollouts, fit.model()).actor
    clock.append(time.process_time())
    metrics = rollcast.evaluate(settings, rollouts, fit.model(), policy, judge=fit.judge()).metrics
    clock.append(time.process_time())
    logged, ours = plant.trial(), plant.trial(policy)
    return {
        "number": plant.number,
        "loops": plant.loops,
        "traits": plant.traits,
        "model": metrics["chosen_model"],
        "law": type(policy.law).__name__,
        "verdict": metrics["verdict"],
        "reasons": metrics["verdict_reasons"],
        "error": ours.error / logged.error,
        "travel": ours.travel / logged.travel,
        "gains": [gain_over_truth(plant, coupling, metrics) for coupling in plant.couplings],
        "seconds": np.diff(clock).round(1).tolist(),
    }


def summary(plants: list[dict]) -> dict[str, object]:
    better = [plant for plant in plants if plant["verdict"] == "better"]
    moved = [plant for plant in plants if "still setpoints" not in plant["traits"]]
    gains = [gain for plant in moved for gain in plant["gains"][: plant["loops"]]]
    couplings = [gain for plant in moved for gain in plant["gains"][plant["loops"] :]]
    halves = [(gain[2] - gain[1]) / 2 if gain else np.inf for gain in gains]
    winners = [plant for plant in plants if plant["error"] <= 0.75]

    def held(some: list) -> str:
        return f"{sum(bool(gain and gain[1] <= 1 <= gain[2]) for gain in some)} of {len(some)}"

    return {
        "Plants": len(plants),
        "Called `better`": len(better),
        "Of those, with more error than the PI": [
            round(plant["error"], 2) for plant in better if plant["error"] > 1
        ],
        "Their median error and travel over the PI's": [
            round(float(np.median([plant[key] for plant in better])), 2)
            for key in ("error", "travel")
        ],
        "The largest errors over the PI's": sorted(round(p["error"], 2) for p in plants)[-4:],
        "Called `better`, of those that gain a quarter": (
            f"{sum(plant in better for plant in winners)} of {len(winners)}"
        ),
        "Intervals that hold a loop's present gain": held(gains),
        "Their median half-width": f"{np.median(halves):.0%}",
        "Intervals that hold a coupling's gain": held(couplings),
        "Median and longest processor seconds": np.quantile(
            [sum(plant["seconds"]) for plant in plants], [0.5, 1]
        ).round(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--plants", type=int, default=150)
    parser.add_argument("--loops", type=int)
    parser.add_argument("--into", type=Path, default=Path(__file__).parent / "runs/untidy.jsonl")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    arguments.into.parent.mkdir(parents=True, exist_ok=True)
    arguments.into.touch()

    def finished() -> list[dict]:
        return [json.loads(line) for line in arguments.into.read_text().splitlines()]

    numbers = range(arguments.first, arguments.first + arguments.plants)
    for number in sorted({*numbers} - {plant["number"] for plant in finished()}):
        with tempfile.TemporaryDirectory() as folder:
            found = try_plant(draw_plant(number, arguments.loops), Path(folder))
        with arguments.into.open("a") as file:
            print(json.dumps(found), file=file)
    for name, figure in summary(
        [plant for plant in finished() if plant["number"] in numbers]
    ).items():
        print(f"| {name} | {figure} |")


if __name__ == "__main__":
    main()
