"""Records Hopper sets of random, medium and mixed quality with the recipe `continuous`.

python benchmarks/hopper_sets.py FOLDER [--seed 100]

As in D4RL, the medium policy is the first to earn a third of an expert's return, and it explores.
The mixed set has equal shares from random actions and from each round's policy up to that one.
"""

import argparse
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

import numpy as np
from contests.steps import settings_with

import rollcast
from rollcast.actors.base import Actor, RandomActor
from rollcast.data.buffer import RolloutBuffer
from rollcast.data.rollouts import Rollouts
from rollcast.evaluation.episodes import play
from rollcast.exporters.parquet import export_parquet
from rollcast.settings.params import Settings
from rollcast.workflow.steps.collect import collect_round, open_collector
from rollcast.workflow.steps.online import OnlineLoop
from rollcast.workflow.streams import reproducible

STEPS, MEDIUM_RETURN = 200_000, 1200


def policies_up_to_medium(settings: Settings) -> list[Actor]:
    rollouts, rng = rollcast.collect(settings), np.random.default_rng(settings.seed)
    trainer = rollcast.fit_model(settings, rollouts)
    learner = rollcast.fit_policy(settings, rollouts, trainer.model())
    actors: list[Actor] = [RandomActor(rollouts.spec)]
    with reproducible(settings, "online"), open_collector(settings) as collector:
        for _ in OnlineLoop(settings, rollouts, collector, trainer, learner).run():
            actors.append(deepcopy(learner.actor))
            score = play(settings.env, settings.evaluate, actors[-1], rng).returns().mean()
            print(f"Round {len(actors) - 1}: {score:.0f}", flush=True)
            if score >= MEDIUM_RETURN:
                return actors
    raise SystemExit(f"No policy reached {MEDIUM_RETURN}. Try another seed.")


def record(settings: Settings, actors: Sequence[Actor]) -> Rollouts:
    with open_collector(settings) as collector:
        buffer = RolloutBuffer(Rollouts.empty(collector.spec), None)
        for turn, actor in enumerate(actors):
            steps = STEPS * (turn + 1) // len(actors) - buffer.count
            buffer.append(collect_round(settings, collector, actor, steps, turn), [])
    return buffer.rollouts.closed()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=100)
    arguments = parser.parse_args()
    changes = {"env.id": "Hopper-v5", "online.evaluate_every": None, "seed": arguments.seed}
    settings = settings_with(changes, "continuous")
    actors = policies_up_to_medium(settings)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name, recorded in {"random": actors[:1], "medium": actors[-1:], "mixed": actors}.items():
        rollouts = record(settings, recorded)
        export_parquet(rollouts, arguments.folder / f"hopper_{name}.parquet")
        print(f"{name}: {rollouts}, with a mean return of {rollouts.returns().mean():.0f}")


if __name__ == "__main__":
    main()
