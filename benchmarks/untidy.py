"""Learns from the logs of drawn, untidy plants, and tries the results on the true plants.

python benchmarks/untidy.py [PASS...] [--first 300] [--plants 150] [--loops N] [--into FILE]

The passes are rollcast, the oracle that knows the true plant, and the peer SIPPY. For rollcast,
nothing is set but the roles, the goal and the actuators' ranges. Each pass adds a line of JSON for
each plant to a file of its own, so that a stopped run can go on. The summary takes all that the
files hold of these plants. The defaults were tuned on plants below 300 and from 1000 up.
"""

import argparse
import json
import logging
import resource
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from untidy_oracle import oracle_trial
from untidy_peer import METHODS, peer_trial
from untidy_plants import PERIOD, Run, UntidyPlant, draw_plant

import rollcast
from rollcast.cli.init import plan_project
from rollcast.errors import NothingToDo
from rollcast.settings.trees import nest

PASSES = "rollcast", "oracle", "sippy"
QUARTER_GAINED, RUNAWAY = 0.75, 2.0  # errors over the PI's

Results = dict[int, dict]  # of one pass, by the plant's number
Rows = Iterator[tuple[str, object]]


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


def over_the_pi(plant: UntidyPlant, run: Run) -> dict[str, float]:
    logged = plant.trial()
    return {"error": run.error / logged.error, "travel": run.travel / logged.travel}


def try_rollcast(plant: UntidyPlant, path: Path) -> dict:
    settings = plan_project([path], None, nest(plant.settings))[0]
    settings = replace(settings, data=replace(settings.data, files=(str(path),)))
    clock = [time.process_time()]
    rollouts = rollcast.collect(settings)
    fit = rollcast.fit_model(settings, rollouts)
    clock.append(time.process_time())
    policy = None  # and then the installed PI stays
    with suppress(NothingToDo):
        policy = rollcast.fit_policy(settings, rollouts, fit.model()).actor
    clock.append(time.process_time())
    metrics = rollcast.evaluate(settings, rollouts, fit.model(), policy, judge=fit.judge()).metrics
    clock.append(time.process_time())
    return {
        "model": metrics["chosen_model"],
        "law": policy and type(policy.law).__name__,
        "verdict": metrics.get("verdict", "no controller"),
        "reasons": metrics.get("verdict_reasons"),
        **over_the_pi(plant, plant.trial(policy)),
        "gains": [gain_over_truth(plant, coupling, metrics) for coupling in plant.couplings],
        "seconds": np.diff(clock).round(1).tolist(),
        "peak_gigabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
    }


def try_plant(name: str, plant: UntidyPlant, method: str) -> dict:
    found = {"number": plant.number, "loops": plant.loops, "traits": plant.traits}
    if name == "oracle":
        return found | over_the_pi(plant, oracle_trial(plant))
    with tempfile.TemporaryDirectory() as folder:
        plant.write_log(path := Path(folder) / "log.csv")
        if name == "rollcast":
            return found | try_rollcast(plant, path)
        gains, run = peer_trial(plant, path, method)
    return found | over_the_pi(plant, run) | {"gains": gains}


def rows_of_rollcast(ours: Results) -> Rows:
    plants = list(ours.values())
    words = [plant["verdict"] for plant in plants]
    better = [plant for plant in plants if plant["verdict"] == "better"]
    moved = [plant for plant in plants if _has_moved(plant)]
    gains = [gain for plant in moved for gain in plant["gains"][: plant["loops"]]]
    couplings = [gain for plant in moved for gain in plant["gains"][plant["loops"] :]]
    halves = [(gain[2] - gain[1]) / 2 if gain else np.inf for gain in gains]
    seconds = [sum(plant["seconds"]) for plant in plants]

    def held(some: list) -> str:
        found = _share([bool(gain and gain[1] <= 1 <= gain[2]) for gain in some])
        return f"{found}, where {some.count(None)} get none"

    yield "Verdicts", ", ".join(f"{words.count(word)} `{word}`" for word in sorted({*words}))
    yield "`better` with more error than the PI", _errors_above(1, better)
    yield "Unstable, or over twice the PI's error", _errors_above(RUNAWAY, plants)
    yield "The largest errors over the PI's", sorted(round(p["error"], 2) for p in plants)[-4:]
    yield "95% intervals that hold a loop's present gain", held(gains)
    yield "Their median half-width", f"{_median(halves):.0%}"
    yield "95% intervals that hold a coupling's gain", held(couplings)
    yield "Median error and travel over the PI's, of those called `better`", _medians(better)
    yield "Called `better`, of the policies that gain a quarter", _called("better", ours, ours)
    yield "Median and longest processor seconds", f"{_median(seconds):.0f}, {max(seconds):.0f}"


def rows_of_oracle(oracle: Results, ours: Results) -> Rows:
    yield "The oracle's median error and travel over the PI's", _medians(list(oracle.values()))
    yield "Called `better`, where the oracle gains a quarter", _called("better", ours, oracle)
    yield "Called `as good` there", _called("as good", ours, oracle)


def rows_of_peer(peer: Results, ours: Results) -> Rows:
    """Side by side, on the plants that both have had. A missing gain counts as the worst."""
    numbers = [number for number in peer if number in ours or not ours]
    for name, results in {"SIPPY with SIMC": peer, "rollcast": ours}.items():
        plants = [results[number] for number in numbers if number in results]
        gains = [g for p in plants if _has_moved(p) for g in p["gains"][: p["loops"]]]
        misses = [abs(np.ravel(gain)[0] - 1) if gain else np.inf for gain in gains]
        yield f"{name}: median error in a loop's gain", f"{_median(misses):.1%}"
        yield f"{name}: gains within a quarter", _share([miss <= 0.25 for miss in misses])
        yield f"{name}: median error and travel over the PI's, of all", _medians(plants)
        yield f"{name}: over twice the PI's error", _share([p["error"] > RUNAWAY for p in plants])


def _has_moved(plant: dict) -> bool:
    return "still setpoints" not in plant["traits"]


def _share(flags: list[bool]) -> str:
    return f"{sum(flags)} of {len(flags)} ({sum(flags) / max(len(flags), 1):.0%})"


def _median(values: list[float]) -> float:
    return float(np.median(values)) if values else np.nan


def _medians(plants: list[dict]) -> str:
    return ", ".join(f"{_median([p[key] for p in plants]):.2f}" for key in ("error", "travel"))


def _errors_above(limit: float, plants: list[dict]) -> str:
    errors = [f"{plant['error']:.2f}" for plant in plants if not plant["error"] <= limit]
    return f"{len(errors)} of {len(plants)}" + (f": {', '.join(errors)}" if errors else "")


def _called(word: str, ours: Results, measure: Results) -> str:
    won = [number for number, plant in measure.items() if plant["error"] <= QUARTER_GAINED]
    return _share([ours[number]["verdict"] == word for number in won if number in ours])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("passes", nargs="*", metavar="PASS", default=PASSES)
    parser.add_argument("--first", type=int, default=300)
    parser.add_argument("--plants", type=int, default=150)
    parser.add_argument("--loops", type=int)
    parser.add_argument("--method", choices=METHODS, default=METHODS[0], help="SIPPY's")
    parser.add_argument("--into", type=Path, default=Path(__file__).parent / "runs/untidy.jsonl")
    arguments = parser.parse_args()
    if unknown := {*arguments.passes} - {*PASSES}:
        parser.error(f"there is no pass {unknown.pop()}. Choose from {', '.join(PASSES)}.")
    logging.disable(logging.WARNING)
    into, numbers = arguments.into, range(arguments.first, arguments.first + arguments.plants)
    into.parent.mkdir(parents=True, exist_ok=True)
    endings = "", "-oracle", f"-sippy-{arguments.method}"
    files = {n: into.with_stem(into.stem + end) for n, end in zip(PASSES, endings, strict=True)}

    def finished(name: str) -> Results:
        files[name].touch()
        plants = map(json.loads, files[name].read_text().splitlines())
        return {plant["number"]: plant for plant in plants if plant["number"] in numbers}

    for name in arguments.passes:
        for number in sorted({*numbers} - finished(name).keys()):
            found = try_plant(name, draw_plant(number, arguments.loops), arguments.method)
            with files[name].open("a") as file:
                print(json.dumps(found), file=file)
    ours, oracle, peer = map(finished, PASSES)
    for name, figure in (
        *(rows_of_rollcast(ours) if ours else ()),
        *(rows_of_oracle(oracle, ours) if oracle else ()),
        *(rows_of_peer(peer, ours) if peer else ()),
    ):
        print(f"| {name} | {figure} |")


if __name__ == "__main__":
    main()
