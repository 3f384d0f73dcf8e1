"""The neighbour index and Dreamer's update, through the steps that the stages call."""

import tempfile
from pathlib import Path

import numpy as np
from peers import Peer

import rollcast
from contests.timing import race, timed
from rollcast.data.sequences import Sequences
from rollcast.data.timeline import Timeline
from rollcast.learners.updates import run_updates
from rollcast.maths.moments import mean_and_deviation
from rollcast.models.rssm.trainer import SequenceTask
from rollcast.nets.device import generator
from rollcast.nets.trainer import shuffled_batches
from rollcast.recipes import read_recipe
from rollcast.settings.params import Settings
from rollcast.settings.reader import check_settings
from rollcast.settings.trees import merge, nest
from rollcast.workflow.steps.model import new_trainer

INDEXED_ROWS = 100_000
# SheepRL's size XS, on the reference batch of 16 sequences of 64 rows.
DREAMER_XS = {
    "env.id": "CartPole-v1",
    "collect.steps": 1024,
    **{f"model.rssm.{key}": 256 for key in ("memory", "width")},
    **{f"{block}.layers": 1 for block in ("model.rssm", "policy.dreamer")},
    "policy.dreamer.width": 256,
    "model.updates": 10_000,
    "policy.updates": 1,
}


def settings_with(changes: dict[str, object], recipe: str | None = None) -> Settings:
    method = (
        {key: part for key, part in read_recipe(recipe).items() if key != "env"} if recipe else {}
    )
    return check_settings(merge(method, nest({"compute.device": "cpu"} | changes)))


def neighbors(env: str) -> float:
    """The peer searches the same standardised rows. Ours also makes them."""
    counts = dict.fromkeys(("collect.steps", "neighbors.pool"), INDEXED_ROWS)
    settings = settings_with({"env.id": env, "collect.holdout_share": 0} | counts)
    rollouts = rollcast.collect(settings)
    points = np.hstack([rollouts.observation, rollouts.action])
    mean, deviation = mean_and_deviation(points)
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "points.npy"), np.float32((points - mean) / deviation))
        with Peer("di_engine", "neighbors", path=str(path), k=settings.neighbors.k) as peer:
            ours = timed(lambda: rollcast.find_neighbors(settings, rollouts))
            return race(ours, {"DI-engine": peer}, repeats=3, warm_up=0)


def dreamer(repeats: int) -> float:
    """An update of the model, the posterior states to start from, and one of actor and critic."""

    settings = settings_with(DREAMER_XS, "dreamer-reference")
    rollouts = rollcast.collect(settings)
    owner = new_trainer(settings, rollouts.spec).trainer
    tape = Sequences(Timeline(rollouts, rollouts.learnable), owner.device)
    task = SequenceTask(owner, tape, tape, seed=0)
    order = shuffled_batches(len(tape), 1, 100, settings.model.rssm.sequences, generator(0))
    batches = task.feed([order], owner.device)
    learner = rollcast.fit_policy(settings, rollouts, owner.model())

    def update() -> None:
        owner.trainer.update(task, 1.0, *next(batches))
        list(run_updates(learner, learner.update, 1, 1, False, feed=learner.draw_starts))

    with Peer("sheeprl", "dreamer") as peer:
        return race(timed(update), {"SheepRL": peer}, max(repeats // 3, 3), warm_up=1)
