"""Runs the public plant logs through `dvc repro` with nothing set but how each is read.

python benchmarks/plants.py DATA_FOLDER [--seeds 0 1 2] [--logs tanks house] [--set KEY=VALUE]
"""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from learning import init, processor_seconds, repro

from rollcast.workflow.tools import DVC, environment


def benchmark(name: str, *suffixes: str) -> list[str]:
    roles = [role for end in suffixes or [""] for role in (f"--state=y{end}", f"--action=u{end}")]
    tests = f"--set=data.test_files=[{name}/test.csv]"
    return [f"--from={name}/train.csv", *roles, tests, "--set=data.acts_on=own_row"]


LOGS = {
    "tanks": [
        *("--from=tanks/dataBenchmark.csv", "--state=yEst", "--action=uEst"),
        *("--set=data.period_s=4", "--set=data.acts_on=own_row"),
        "--set=data.test_columns={yEst: yVal, uEst: uVal}",
    ],
    "silverbox": benchmark("silverbox"),
    "wiener_hammerstein": benchmark("wiener_hammerstein"),
    "heat_exchanger": benchmark("heat_exchanger"),
    "steam_generator": benchmark("steam_generator", "1", "2", "3", "4"),
    "house": [
        *("--from=house/blg_3.csv", "--time=t", "--state=yTi", "--action=Thm"),
        *("--outside=Ta", "--outside=Ps"),
    ],
    "tclab": [
        *("--from=tclab/data.txt", "--time=Time (sec)"),
        *(f"--state=Temperature {number} (degC)" for number in (1, 2)),
        *(f"--action=Heater {number} (%)" for number in (1, 2)),
    ],
}
HEADINGS = "Log", "Seed", "Chosen", "Free run", "ARX", "20 steps over ARX", "Coverage", "CPU s"


def cells(log: str, seed: int, arguments: argparse.Namespace) -> Iterator[str]:
    project = Path(tempfile.mkdtemp(prefix=f"{log}-{seed}-", dir=arguments.into)).resolve()
    init(project, LOGS[log], [f"seed={seed}", *arguments.set], cwd=arguments.data)
    quietly = {"check": True, "capture_output": True}
    before = processor_seconds()  # this also counts DVC and the import of the files
    subprocess.run([*DVC, "repro", "model"], cwd=project, env=environment(), **quietly)
    seconds = processor_seconds() - before
    repro(project)
    metrics = json.loads((project / "out/evaluate/metrics.json").read_text())
    yield from (log, str(seed), metrics.get("chosen_model", ""))
    for name in ("model", "arx_best"):
        yield ", ".join(f"{errors[name]:.3g}" for errors in metrics["free_run"].values())
    ratios = (e["model"]["20"] / e["arx_best"]["20"] for e in metrics["forecast"].values())
    yield ", ".join(f"{ratio:.2f}" for ratio in ratios)
    yield f"{metrics['coverage_90']:.3f}" + ", too thin" * metrics["too_thin_for_bands"]
    yield f"{seconds:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--logs", nargs="+", default=list(LOGS), choices=LOGS)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--into", type=Path, default=Path(__file__).parent / "runs")
    arguments = parser.parse_args()
    arguments.into.mkdir(parents=True, exist_ok=True)
    print(f"| {' | '.join(HEADINGS)} |\n" + "|---" * len(HEADINGS) + "|")
    for log in arguments.logs:
        for seed in arguments.seeds:
            print(f"| {' | '.join(cells(log, seed, arguments))} |", flush=True)


if __name__ == "__main__":
    main()
