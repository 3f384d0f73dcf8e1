"""The collect step."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from rollcast.actors.base import Actor, RandomActor
from rollcast.data.rollouts import Rollouts
from rollcast.envs.collector import Collector
from rollcast.envs.copies import LocalCopy
from rollcast.errors import RollcastError
from rollcast.progress import QUIET, Progress, Watcher
from rollcast.seeds import derive, training_episode_seed
from rollcast.settings.compute import ComputeSettings
from rollcast.settings.pairings import check_spaces
from rollcast.settings.params import Settings
from rollcast.workflow.checks import check_rollouts, check_simulator
from rollcast.workflow.start import checked_start


def collect(settings: Settings, watcher: Watcher = QUIET) -> Rollouts:
    """The first rollouts: imported from `data.files`, or else taken in the environment."""
    if settings.data.files:
        rollouts = _import(settings)
    else:
        with open_collector(settings) as collector:
            check_spaces(settings, collector.spec)
            rollouts = _first_round(settings, collector, watcher).closed()
    check_rollouts(settings, rollouts)
    counts = {k: float(v) for k, v in rollouts.summary().items() if v is not None}
    watcher.report(Progress("rollouts", len(rollouts), len(rollouts), counts))
    return rollouts


def open_collector(settings: Settings) -> Collector:
    return Collector(settings.env, partial(training_episode_seed, settings.seed), settings.collect)


def collect_round(
    settings: Settings,
    collector: Collector,
    actor: Actor,
    steps: int,
    round: int,
    explore: bool = True,
    watcher: Watcher = QUIET,
) -> Rollouts:
    rng = np.random.default_rng(derive(settings.seed, "collect", round)) if explore else None
    return collector.run(actor, rng, steps=steps, round=round, watcher=watcher)


def _first_round(settings: Settings, collector: Collector, watcher: Watcher) -> Rollouts:
    folder, spec, steps = settings.collect.policy, collector.spec, settings.collect.steps
    if folder == "random":  # on random steps, an earlier policy would forget its task
        folder = str(checked_start(settings, spec).get("policy", folder))
    if folder == "random":
        return collect_round(settings, collector, RandomActor(spec), steps, 0, True, watcher)
    if not Path(folder).is_dir():
        raise RollcastError(
            f"collect.policy: there is no folder {folder}. Write `random`, or copy a policy "
            "stage's folder into data/ and name that."
        )
    from rollcast.actors.network import load_policy
    from rollcast.workflow.streams import reproducible

    actor = load_policy(folder)
    if actor.plans:  # this stage depends on neither the models' code nor the reward's
        raise RollcastError(
            f"collect.policy {folder} is a planner. Name a policy that imitates it, or let it "
            "collect in online rounds."
        )
    actor.spec.require_fit(spec, f"collect.policy {folder}", f"env.id {settings.env.id!r}")
    # This stage does not read `compute`, and threads change the bytes.
    with reproducible(replace(settings, compute=ComputeSettings(device="cpu")), "collect"):
        explore = settings.collect.explore
        return collect_round(settings, collector, actor, steps, 0, explore, watcher)


def _import(settings: Settings) -> Rollouts:
    """The rows are the same with a simulator as without, so that naming one retrains nothing."""
    from rollcast.importers.files import import_files

    rollouts = import_files(settings.data, settings.collect)
    if settings.env.id is None:
        return rollouts
    copy = LocalCopy(settings.env)
    copy.close()
    check_simulator(settings, rollouts, copy.spec)
    return replace(rollouts, simulator=copy.spec)
