"""Rebuilds what a project delivered before its newest log, to set the present results beside it."""

import logging

from rollcast.actors.network import NetworkActor
from rollcast.data.rollouts import Rollouts
from rollcast.data.timeline import Timeline
from rollcast.errors import RollcastError
from rollcast.evaluation.retraining import Retraining
from rollcast.models.base import FORMER, WorldModel
from rollcast.off_policy.performance import Performance
from rollcast.plant.diagnostics.identification import Identification, identify
from rollcast.plant.log import PlantLog
from rollcast.progress import QUIET, watching
from rollcast.settings.params import Settings
from rollcast.workflow.steps.policy import fit_policy


def former_controller(
    settings: Settings, rollouts: Rollouts, model: WorldModel
) -> NetworkActor | None:
    """Only one that is designed, since a learned one would double the training."""
    older, former = rollouts.before_newest_file(), model.earlier.get(FORMER)
    if not (older and former and settings.policy.facts.law):
        return None
    muted = logging.root.manager.disable
    logging.disable(logging.WARNING)  # or its remarks would pass for those on the new controller
    try:
        with watching(QUIET):
            return fit_policy(settings, older, former).actor
    except RollcastError:  # the older logs gave no controller
        return None
    finally:
        logging.disable(muted)


def compare_with_former(
    rollouts: Rollouts, present: Identification, performance: Performance | None
) -> Retraining | None:
    older, former = rollouts.before_newest_file(), present.model.earlier.get(FORMER)
    if not (older and former and present.responses):
        return None
    untested = Timeline(older, older.learnable & False)
    found = identify(former.to(present.model.device), PlantLog(older), untested, None)
    return Retraining(rollouts.files[-1].name, found, present, performance)
