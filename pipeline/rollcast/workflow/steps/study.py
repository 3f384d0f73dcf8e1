"""Gathers what the report tells a plant."""

from dataclasses import replace

from rollcast.data.targets import aimed_targets
from rollcast.data.timeline import Timeline
from rollcast.errors import RollcastError
from rollcast.evaluation.plant_test import design_for, doubted_actions, plan_test
from rollcast.evaluation.results import Evaluation
from rollcast.evaluation.study import Study
from rollcast.models.base import WorldModel
from rollcast.off_policy.excitation import shows_feedback
from rollcast.off_policy.performance import Performance
from rollcast.off_policy.validity import poor_forecasts
from rollcast.plant.control.tracking import Tracking
from rollcast.settings.kinds import WINDOW
from rollcast.settings.params import Settings


def study_plant(found: Evaluation, settings: Settings, has_policy: bool) -> Study | None:
    """None unless the data is a plant's log, and no set of episodes with rewards or to imitate."""
    rollouts, plant, verdict = found.rollouts.for_delivery(), found.plant, found.verdict
    is_log = rollouts.removed is not None and not rollouts.spec.has_reward
    has_plants_goal = verdict and settings.reward.is_given and rollouts.spec.period_s
    if not plant or not (found.performance or (is_log and (has_plants_goal or not has_policy))):
        return None
    performance, model = found.performance, plant.model
    if not performance and verdict and verdict.counterfactual:
        tracking = Tracking.of(settings.reward, rollouts)
        performance = Performance(tracking, [], verdict.counterfactual, {})
    study = Study(
        rollouts, settings.reward, found.units, plant, verdict, performance, found.robustness
    )
    trained = Timeline(rollouts, rollouts.learnable)
    if not rollouts.setpoints:
        study = replace(study, is_blind_loop=shows_feedback(model, trained))
    study = replace(study, pid_sheets=found.pid_sheets)
    if not verdict:
        study = replace(study, refutations=_refutations(model, trained, found.test))
    if settings.reward.track and settings.policy.facts.law and not has_policy:
        design = design_for(settings, rollouts, model)
        refutations = [*design.refutations(), *study.refutations]
        study = replace(study, is_declined=design.would_open_a_loop, refutations=refutations)
    if not verdict or verdict.doubts:
        study = replace(study, doubted=doubted_actions(model, rollouts))
    if not (study.wants_test and WINDOW in settings.model.facts.has):
        return study
    try:
        return replace(study, test=plan_test(settings, rollouts, model, list(study.doubted)))
    except RollcastError as error:
        return replace(study, test=str(error))


def _refutations(model: WorldModel, trained: Timeline, test: Timeline) -> list[str]:
    review = model.review(trained.rollouts)
    if review.is_validated or not len(test.rows):
        return list(review.invalid)
    return list(poor_forecasts(model, trained, model.tested, test, aimed_targets(trained)))
