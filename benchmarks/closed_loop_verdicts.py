"""Sets the verdict on closed-loop logs against the truth, and follows `experiment` where it doubts.

python benchmarks/closed_loop_verdicts.py [--first 10] [--logs 15]

Each log is of a random plant under PI control. It is rich in setpoint changes, thin, or held at one
setpoint. Four policies are judged on it: the default MPC, the PID, a sluggish MPC, and an MPC that
was designed for a plant of a quarter of the gain.
"""

import argparse
import logging
import tempfile
from collections import Counter
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

import rollcast
from rollcast.cli.experiment import write_experiment
from rollcast.cli.init import plan_project
from rollcast.envs.processes import Process, ProcessRun
from rollcast.plant.control.tracking import MOVE_COST, Tracking
from rollcast.settings.trees import nest
from rollcast.settings.writer import render

KINDS = {"rich": 3000, "thin": 400, "still": 3000}
ORDER = "rich", "rich", "still", "rich", "thin"
LEVEL = 50.0


def random_process(rng: np.random.Generator) -> Process:
    """One or two loops with two lags, a dead time and a bent valve. A single one may integrate."""
    loops, dead = rng.integers(1, 3), int(rng.integers(0, 8))
    slow, fast = rng.uniform(8, 40, loops), rng.uniform(1, 6, loops)
    size, bend = (
        rng.choice([-1, 1], loops) * 10 ** rng.uniform(-0.5, 0.5, loops),
        rng.uniform(0, 0.04),
    )
    mixing = np.where(np.eye(loops), 1, rng.uniform(-0.6, 0.6, (loops, loops)))
    leak = float(loops == 2 or rng.random() < 0.75)

    def rates(state: np.ndarray, action: np.ndarray, load: float) -> np.ndarray:
        level, flow = np.split(state - LEVEL, 2)
        push = size * (action - LEVEL)
        push = mixing @ (push + bend * np.abs(push) * np.tanh(push / 5) * 5) + load
        return np.concatenate([(flow - leak * level) / slow, (push - flow) / fast])

    lateness = dead + fast + 1
    answer = rng.uniform(1.5, 5) * lateness  # Skogestad's rules, from tight to detuned
    return Process(
        states=("y1", "y2")[:loops],
        actions=("u1", "u2")[:loops],
        rates=rates,
        period=1.0,
        rest=np.full(2 * loops, LEVEL),
        resting_action=np.full(loops, LEVEL),
        action_range=(0.0, 100.0),
        noise=np.full(loops, rng.uniform(0.02, 0.12)),
        setpoint_range=2.0,
        held_rows=(80, 200),
        gains=slow / size / (answer + lateness),
        integral_times=np.minimum(slow if leak else np.inf, 4 * (answer + lateness)),
        dead_rows=dead,
    )


class Case:
    def __init__(self, number: int) -> None:
        self.number, self.rng = number, np.random.default_rng([1, number])
        self.process, self.kind = random_process(self.rng), ORDER[number % len(ORDER)]
        self.drift = self.rng.choice([0, 0.03])

    def run(self, control, setpoints: np.ndarray, seed: int) -> ProcessRun:
        rng, load = np.random.default_rng([2, self.number, seed]), np.zeros(len(setpoints))
        for row in range(1, len(load)):
            load[row] = 0.99 * load[row - 1] + self.drift * rng.standard_normal()
        return self.process.run(control, setpoints, rng, load)

    def setpoints(self, rows: int) -> np.ndarray:
        drawn = self.process.setpoints(rows, self.rng)
        return np.full_like(drawn, LEVEL) if self.kind == "still" else drawn

    def learn(self, files: list[str], changes: dict) -> tuple:
        chosen = nest(self.process.settings | {"seed": self.number} | changes)
        settings = plan_project([*map(Path, files)], None, chosen)[0]
        settings = replace(settings, data=replace(settings.data, files=tuple(files)))
        rollouts = rollcast.collect(settings)
        return settings, rollouts, rollcast.fit_model(settings, rollouts)

    def judged(self, settings, rollouts, fit, policy, setpoints: np.ndarray) -> tuple[str, str]:
        """The verdict, and the truth by the goal on these setpoints."""
        found = rollcast.evaluate(settings, rollouts, fit.model(), policy, judge=fit.judge())
        deviations, costs = Tracking.of(settings.reward, rollouts).deviations, []
        for control in (self.process.control_by(policy), self.process.pi()):
            run = self.run(control, setpoints, seed=9)
            errors = (run.reading - run.setpoint) / [deviations[n] for n in self.process.states]
            moves = np.diff(run.action, axis=0) / [deviations[n] for n in self.process.actions]
            costs.append(np.abs(errors).sum() + MOVE_COST * np.abs(moves).sum())
        return found.verdict.word, f"{'better' if costs[0] < costs[1] else 'worse'}"


def policies(settings, rollouts, model) -> dict:
    def fitted(kind: str, speed: float = 1.0):
        own = replace(settings, policy=replace(settings.policy, kind=kind))
        own = replace(own, reward=replace(own.reward, speed=speed))
        return rollcast.fit_policy(own, rollouts, model).actor

    misled = fitted("mpc")
    misled.deviation[-len(model.spec.actions) :] *= 4
    misled.law.action_deviation *= 4
    return {
        "mpc": fitted("mpc"),
        "pid": fitted("pid"),
        "sluggish": fitted("mpc", 0.02),
        "misled": misled,
    }


def try_log(number: int, tally: Counter) -> None:
    case, words = Case(number), {}
    process, rows = case.process, KINDS[case.kind]
    process.write(Path("log.csv"), case.run(process.pi(), case.setpoints(rows), seed=0))
    settings, rollouts, fit = case.learn(["log.csv"], {})
    fresh = case.setpoints(2000)
    for name, policy in policies(settings, rollouts, fit.model()).items():
        word, truth = words[name] = case.judged(settings, rollouts, fit, policy, fresh)
        tally[case.kind, truth, word] += 1
    if words["mpc"][0] == "cannot tell":
        Path("params.yaml").write_text(render(settings))
        rollouts.save("out/collect")
        fit.save("out/model")
        write_experiment(Path("test.csv"), True)
        test = pl.read_csv("test.csv").select(process.setpoint_names).to_numpy()
        process.write(Path("more.csv"), case.run(process.pi(), test, seed=1))
        settings, rollouts, fit = case.learn(["log.csv", "more.csv"], {})
        policy = rollcast.fit_policy(settings, rollouts, fit.model()).actor
        both = np.vstack([fresh[:rows], test])
        word, truth = words["after the test"] = case.judged(settings, rollouts, fit, policy, both)
        tally["after the test", truth, word] += 1
    print(
        number,
        case.kind,
        *(f"{name}: {w} ({t})" for name, (w, t) in words.items()),
        sep=" | ",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=10)
    parser.add_argument("--logs", type=int, default=15)
    arguments, tally = parser.parse_args(), Counter()
    logging.disable(logging.WARNING)
    for number in range(arguments.first, arguments.first + arguments.logs):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            try_log(number, tally)
    print("| Log | Truth | `better` | `worse` | `cannot tell` |\n|---|---|---|---|---|")
    for kind in (*KINDS, "after the test"):
        for truth in ("better", "worse"):
            counts = (tally[kind, truth, word] for word in ("better", "worse", "cannot tell"))
            print(f"| {kind} | {truth} | {' | '.join(map(str, counts))} |")


if __name__ == "__main__":
    main()
