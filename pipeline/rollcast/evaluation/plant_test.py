"""The plant test that `rollcast experiment` writes, and that the report asks for."""

from collections.abc import Sequence

import numpy as np

from rollcast.data.rollouts import Rollouts
from rollcast.data.targets import aimed_targets
from rollcast.data.timeline import Timeline
from rollcast.models.base import WorldModel
from rollcast.off_policy.excitation import unknown_effects
from rollcast.plant.control.design import Design
from rollcast.plant.control.experiment import Experiment, design_experiment
from rollcast.plant.control.tracking import Tracking
from rollcast.seeds import derive
from rollcast.settings.params import Settings


def doubted_actions(model: WorldModel, rollouts: Rollouts) -> dict[str, str]:
    """A sentence for each action whose effect the log does not show."""
    trained = Timeline(rollouts, rollouts.learnable)
    return unknown_effects(model, trained, aimed_targets(trained))


def design_for(settings: Settings, rollouts: Rollouts, model: WorldModel) -> Design:
    tracking, policy = Tracking.of(settings.reward, rollouts), settings.policy
    limited = tracking.plant.with_limits(policy.action_low, policy.action_high)
    return Design(tracking, rollouts, model, limited, ())


def plan_test(
    settings: Settings, rollouts: Rollouts, model: WorldModel, doubted: Sequence[str]
) -> Experiment:
    design = design_for(settings, rollouts, model)
    return design_experiment(design, doubted, np.random.default_rng(derive(settings.seed, "test")))
