"""Times rollcast and its peers in turn, on the same work and one thread. Use a quiet machine.

python benchmarks/speed.py [--json] [--device cuda] [KEY ...]
"""

import argparse
import json
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

from peers import ONE_THREAD

os.environ.update(ONE_THREAD)  # before NumPy starts its threads
sys.path.append(str(Path(__file__).resolve().parents[1] / "pipeline"))  # for a bare GPU host

Contests = dict[str, Callable[[], float | None]]


def late(module: str, name: str, *arguments: object) -> Callable[[], float]:
    return lambda: getattr(import_module(f"contests.{module}"), name)(*arguments)


def contests_on(device: str, repeats: int) -> Contests:
    from contests import ensembles
    from contests.ensembles import CHEETAH, HOPPER, SMALL_POOL, floor_step, jacobian_step

    from rollcast.nets.device import pick_device
    from rollcast.nets.precision import has_fast_bfloat16
    from rollcast.settings.compute import ComputeSettings

    plain = ComputeSettings(device="cuda" if device == "cuda" else "cpu")
    halved, graphs = replace(plain, precision="bfloat16"), replace(plain, cuda_graphs=True)
    has_bfloat16 = has_fast_bfloat16(pick_device(plain))
    against, gradient = (
        partial(f, repeats=repeats) for f in (ensembles.against, ensembles.gradient)
    )
    if device == "cuda":
        return {
            "gradient_floor": partial(against, floor_step, plain),
            "gradient_eager": partial(against, jacobian_step, plain),
            "gradient_eager_bf16": partial(against, jacobian_step, halved),
            "gradient_floor_graphs": partial(against, floor_step, graphs),
            "gradient_eager_graphs": partial(against, jacobian_step, graphs),
        }
    return {
        "gradient_hopper": partial(gradient, HOPPER, plain),
        "gradient_cheetah": partial(gradient, CHEETAH, plain),
        "gradient_hopper_small_pool": partial(gradient, SMALL_POOL, plain),
        "gradient_hopper_bf16": lambda: gradient(HOPPER, halved) if has_bfloat16 else None,
        "gradient_floor": partial(against, floor_step, plain),
        "gradient_eager": partial(against, jacobian_step, plain),
        "ensemble_hopper": partial(ensembles.ensemble, plain, repeats),
        "neighbors_pendulum": late("steps", "neighbors", "Pendulum-v1"),
        "neighbors_hopper": late("steps", "neighbors", "Hopper-v5"),
        "solve_pendulum": late("commands", "solve", False),
        "solve_pendulum_whole": late("commands", "solve", True),
        "evaluate_overhead_seconds": late("commands", "evaluate_overhead"),
        "dreamer_update": late("steps", "dreamer", repeats),
        "ppo_steps": late("commands", "ppo"),
    }


def main() -> None:
    from rollcast.nets.device import computing
    from rollcast.settings.compute import ComputeSettings
    from rollcast.workflow.exits import plain_errors

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("keys", nargs="*", metavar="KEY", help="by default, all")
    parser.add_argument("--repeats", type=int, default=15)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--json", action="store_true", help="print one object of ratios")
    arguments, ratios = parser.parse_args(), {}
    with plain_errors():
        contests = contests_on(arguments.device, arguments.repeats)
    if unknown := set(arguments.keys) - set(contests):
        parser.error(f"no such key: {', '.join(unknown)}. Choose from {', '.join(contests)}")
    for key in arguments.keys or contests:
        print(key, file=sys.stderr)
        with computing(ComputeSettings(device=arguments.device)):
            ratios[key] = contests[key]()
        print(f"  ratio: {ratios[key] or 'none, for want of bfloat16'}", file=sys.stderr)
    lines = [f"{key}: {ratio}" for key, ratio in ratios.items()]
    print(json.dumps(ratios) if arguments.json else "\n".join(lines))


if __name__ == "__main__":
    main()
