"""Learns a controller from each process's PI log through `dvc repro`, and tries it on the process.

python benchmarks/setpoints.py [PROCESS...] [--seeds 3 4 5] [--set KEY=VALUE] [--do-mpc]

Errors and travel are shares of the logged PI's, on the same fresh setpoints and noise. The offset
is in deviations of the sensor's noise.
"""

import argparse
import json
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from learning import init, processor_seconds, repro
from peers import HERE, ONE_THREAD, install

import rollcast
from rollcast.actors.network import NetworkActor
from rollcast.envs import processes
from rollcast.envs.processes import Process, ProcessRun
from rollcast.exporters.c import compiled, export_c

# Each with the size of its unmeasured disturbance: a share of an outlet, or K of the feed.
PROCESSES = {
    "tank": (processes.quadruple_tank(), 0.1),
    "tank_non_minimum_phase": (processes.quadruple_tank(is_minimum_phase=False), 0.05),
    "cstr": (processes.cstr(), 3.0),
}
ROWS, FRESH = 2000, 1000  # `FRESH` is added to the seed
COLUMNS = "Process", "Seed", "Law", "Verdict", "Error", "Travel", "Error, disturbed", "Offset"
COLUMNS += "Beyond the limit", "ms", "ms in C", "Seconds", "Over do-mpc", "Without noise"


def limit_of(process: Process) -> float:
    """Above every logged setpoint, so that it binds only in its own trial."""
    return round(process.rest[0] + 1.1 * process.setpoint_range, 1)


def train(process: Process, project: Path, seed: int, changes: list[str]) -> None:
    process.write_log(log := project.with_suffix(".csv"), seed=seed)
    options = [f"--state={name}" for name in process.states]
    options += [
        "--action={}={}..{}".format(name, *process.action_range) for name in process.actions
    ]
    options += [f"--track={s}={n}" for s, n in process.settings["reward.track"].items()]
    options += [f"--limit={process.states[0]} <= {limit_of(process)}"]
    init(project, [f"--from={log}", "--time=t", *options], [*changes, f"seed={seed}"])
    repro(project)


def trial(
    process: Process, policy: NetworkActor | None, setpoints: np.ndarray, seed: int, size: float = 0
) -> ProcessRun:
    """With no policy, the logged PI runs. The disturbance begins after a fifth of the rows."""
    control = process.control_by(policy) if policy else process.pi()
    disturbance = size * (np.arange(len(setpoints)) >= len(setpoints) / 5)
    return process.run(control, setpoints, np.random.default_rng([FRESH, seed]), disturbance)


def milliseconds(step, arguments: list) -> float:
    """The slowest in a hundred."""
    times = []
    for given in arguments:
        started = time.thread_time()
        step(*given)
        times.append(time.thread_time() - started)
    return 1000 * float(np.quantile(times, 0.99))


def step_times(policy: NetworkActor, run: ProcessRun, folder: Path) -> list[str]:
    """On the steps of a run, in Python and in C."""
    carry, steps = np.zeros((1, policy.carry_size), np.float32), []
    for observation in np.hstack([run.reading, run.setpoint], dtype=np.float32)[:, None]:
        steps.append((observation, carry))
        carry = policy.act(observation, carry)[1]
    in_python = f"{milliseconds(policy.act, steps):.1f}"
    if policy.plans and not policy.dynamics.is_linear:
        return [in_python, ""]
    export_c(policy, folder / "controller.c")
    step = compiled((folder / "controller.c").read_text(), "controller", folder)
    untold = np.full((1, len(policy.spec.actions)), np.nan, np.float32)
    return [in_python, f"{milliseconds(step, [(*each, untold) for each in steps]):.2f}"]


def over_do_mpc(name: str, policy: NetworkActor, ours: ProcessRun, seed: int) -> list[str]:
    """The error over that of do-mpc with the true equations, the true state and the same ranges.

    The second figure is for readings that have no noise either.
    """
    process, setpoints = PROCESSES[name][0], ours.setpoint[: ROWS // 2]
    quiet = trial(replace(process, noise=0 * process.noise), policy, setpoints, seed)
    ranges = [(action.low, action.high) for action in policy.spec.actions]
    job = {"name": name, "ranges": ranges, "setpoints": setpoints.tolist()}
    job["horizon"] = policy.law.config.get("horizon", 60)
    command = [install("do_mpc"), HERE / "workers/for_do_mpc.py"]
    options = {"text": True, "check": True, "capture_output": True, "env": ONE_THREAD}
    theirs = float(subprocess.run(command, input=json.dumps(job), **options).stdout.split()[-1])
    return [f"{np.abs(run.errors[: ROWS // 2]).sum() / theirs:.2f}" for run in (ours, quiet)]


def measure(name: str, seed: int, arguments: argparse.Namespace) -> list[object]:
    (process, size), started = PROCESSES[name], processor_seconds()
    project = Path(tempfile.mkdtemp(prefix=f"{name}-{seed}-", dir=arguments.into))
    train(process, project, seed, arguments.set)
    seconds, policy = processor_seconds() - started, rollcast.load_policy(project)
    verdict = json.loads((project / "out/evaluate/metrics.json").read_text())["verdict"]
    setpoints = process.setpoints(ROWS, np.random.default_rng(FRESH + seed))
    ours, pi, disturbed, disturbed_pi = (
        trial(process, each, setpoints, seed, s) for s in (0, size) for each in (policy, None)
    )
    still = np.tile(process.rest[: len(process.actions)], (ROWS, 1))
    offsets = trial(process, policy, still, seed, size).errors[ROWS // 2 :].mean(axis=0)
    too_high = setpoints[: ROWS // 2].copy()
    is_raised = too_high[:, 0] >= np.median(too_high[:, 0])
    too_high[is_raised, 0] = limit_of(process) + 1
    excess = trial(process, policy, too_high, seed).truth[:, 0] - limit_of(process)
    error = np.abs(ours.errors).sum()
    return [
        name,
        seed,
        f"{type(policy.law).__name__}, {'linear' if policy.dynamics.is_linear else 'nonlinear'}",
        verdict,
        f"{error / np.abs(pi.errors).sum():.2f}",
        f"{ours.travel / pi.travel:.2f}",
        f"{np.abs(disturbed.errors).sum() / np.abs(disturbed_pi.errors).sum():.2f}",
        f"{np.abs(offsets / process.noise[: len(offsets)]).max():.2f}",
        f"{np.mean(excess > 2 * process.noise[0]):.1%}",
        *step_times(policy, ours, project),
        f"{seconds:.0f}",
        *(over_do_mpc(name, policy, ours, seed) if arguments.do_mpc else ("", "")),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PROCESS", default=list(PROCESSES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[3, 4, 5])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--do-mpc", action="store_true", help="install it, and compare")
    parser.add_argument("--into", type=Path, default=HERE / "runs")
    arguments = parser.parse_args()
    arguments.into.mkdir(parents=True, exist_ok=True)
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for name in arguments.names:
        for seed in arguments.seeds:
            print(f"| {' | '.join(map(str, measure(name, seed, arguments)))} |", flush=True)


if __name__ == "__main__":
    main()
