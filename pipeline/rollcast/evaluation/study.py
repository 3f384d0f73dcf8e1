"""What the report tells a plant: what to do, why, and the log that this rests on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from rollcast.data.rollouts import Rollouts
from rollcast.data.times import LogClock
from rollcast.evaluation import doubts
from rollcast.evaluation.events import Event, find_events
from rollcast.evaluation.outcomes import Prospect, savings_and_costs, shifts
from rollcast.evaluation.pid_sheet import PidSheet
from rollcast.evaluation.wording import Units
from rollcast.off_policy.interval import interval
from rollcast.off_policy.performance import Figure, Performance
from rollcast.off_policy.verdict import Verdict
from rollcast.plant.control.experiment import Experiment
from rollcast.plant.diagnostics.identification import Identification
from rollcast.plant.responses import Response
from rollcast.plant.robustness.analysis import Robustness
from rollcast.settings.reward import RewardSettings


class Recommendation(StrEnum):
    SWITCH = "Try the new controller, in shadow first"
    RETUNE = "Retune the PID loops"
    KEEP = "Keep the present control"
    KEEP_LOOPS = "Keep the installed loops"
    TEST = "Keep the present control for now, and run a plant test"
    WAIT = "Keep the present control for now"
    COMPARE = "Run the new controller in shadow, to have something to compare"
    USE_MODEL = "The log gives a model that you can use"
    TEST_MODEL = "Run a plant test before you rely on this model"
    DOUBT_MODEL = "Do not rely on this model yet"


@dataclass(frozen=True, eq=False)
class Study:
    rollouts: Rollouts
    goal: RewardSettings
    units: Units
    plant: Identification
    verdict: Verdict | None  # if there is a policy
    performance: Performance | None
    robustness: Robustness | None
    is_blind_loop: bool = False  # a controller ran, and no setpoint of it was logged
    is_declined: bool = False  # a controller was asked for, and none could safely be designed
    refutations: Sequence[str] = ()  # of a model without a verdict
    doubted: Mapping[str, str] = field(default_factory=dict)  # actions of unknown effect, and why
    test: Experiment | str | None = None  # or why there can be none
    pid_sheets: Sequence[PidSheet] = ()

    @cached_property
    def clock(self) -> LogClock:
        return LogClock(self.rollouts)

    @cached_property
    def events(self) -> list[Event]:
        return find_events(self.rollouts, self.clock, self.plant)

    @cached_property
    def effects(self) -> list[Response]:
        return doubts.main_effects(self.plant.responses, self.rollouts)

    @property
    def known_effects(self) -> list[Response]:
        """Those of which at least the sign is sure."""
        effects = (effect for effect in self.effects if effect.input not in self.doubted)
        return [effect for effect in effects if not effect.gain.low * effect.gain.high <= 0]

    @cached_property
    def recommendation(self) -> Recommendation:
        verdict, performance = self.verdict, self.performance
        if self.is_declined:
            return Recommendation.TEST
        if not verdict:
            if self._lacks_excitation:
                return Recommendation.TEST_MODEL
            return Recommendation.DOUBT_MODEL if self.refutations else Recommendation.USE_MODEL
        if performance and performance.keeps_installed:
            return Recommendation.KEEP_LOOPS
        if verdict.word == "better":
            return Recommendation.RETUNE if self._is_pid_enough else Recommendation.SWITCH
        lacks_only_aims = performance and len(verdict.doubts) == len(performance.unlogged) > 0
        if lacks_only_aims and not self._lacks_excitation:
            return Recommendation.COMPARE
        if verdict.is_log_as_good:
            return Recommendation.KEEP
        return Recommendation.TEST if self._lacks_excitation else Recommendation.WAIT

    @property
    def wants_test(self) -> bool:
        is_kept = self.recommendation == Recommendation.KEEP_LOOPS and self._lacks_excitation
        return is_kept or self.recommendation in (Recommendation.TEST, Recommendation.TEST_MODEL)

    @property
    def is_compared(self) -> bool:
        """Whether the figures of a new controller can be set against the log's, and believed."""
        performance, verdict = self.performance, self.verdict
        return bool(performance and verdict and not (verdict.doubts or performance.keeps_installed))

    @property
    def is_credible(self) -> bool:
        """Whether the table of figures holds nothing that rests on a model in doubt."""
        sure = Recommendation.COMPARE, Recommendation.KEEP_LOOPS
        return self.is_compared or self.recommendation in sure

    @property
    def is_pid_advised(self) -> bool:
        """Whether the retuned loops clearly beat the log, or it holds nothing to beat."""
        if not (found := self.performance) or not found.loops:
            return False
        if found.unlogged:
            return True
        if found.pid:
            return interval(found.pid.gains)[0] > 0
        return self.recommendation == Recommendation.RETUNE

    @cached_property
    def figures(self) -> list[Figure]:
        """Of the controller that is recommended."""
        figures = self.performance.figures if self.performance else []
        if self.recommendation == Recommendation.RETUNE:
            return [figure._replace(policy=figure.pid or figure.policy) for figure in figures]
        return figures

    @cached_property
    def outcomes(self) -> tuple[list[Prospect], list[Prospect]]:
        """What is saved, and what it costs."""
        if not (self.performance and self.is_compared):
            return [], []
        savings, costs = savings_and_costs(self.figures, self.units)
        if self.recommendation != Recommendation.RETUNE:
            costs[:0] = shifts(self.performance, self.units)
        return savings, costs

    @cached_property
    def doubts(self) -> list[str]:
        """The gravest first."""
        return list(dict.fromkeys(self._doubts()))

    def _doubts(self) -> Iterator[str]:
        verdict = self.verdict
        sentences = verdict.doubts if verdict else self.refutations
        yield from doubts.about_the_model(self.plant, self.doubted, sentences)
        yield from doubts.mistyped_loops(self.pid_sheets, self.units)
        if self.robustness:
            yield from doubts.instabilities(self.robustness)
        if self.is_blind_loop and not self.is_compared:
            yield doubts.blind_loop(self.rollouts.spec)
        if verdict and self.performance and self.is_compared:
            yield from self._doubts_on_controller(verdict, self.performance)
        known = [effect for effect in self.effects if effect.input not in self.doubted]
        yield from doubts.vague_gains(known, self.units)
        yield from doubts.untidy_log(self.plant, self.events, self.clock)

    def _doubts_on_controller(self, verdict: Verdict, performance: Performance) -> Iterator[str]:
        is_pid = self.recommendation == Recommendation.RETUNE or performance.is_retuning
        if self.robustness:
            yield from doubts.thin_margins(
                self.robustness, "pid" if is_pid else "policy", self.units
            )
        yield from doubts.disagreement((is_pid and performance.pid) or performance.policy)
        if names := self.units.names(verdict.beyond_the_log):
            yield f"The controller takes {names} well beyond what the log has seen."
        yield from doubts.assumed_setpoints(performance, self.units)
        yield from doubts.narrow_ranges(self.figures, performance.logged_ranges, self.units)

    @property
    def _is_pid_enough(self) -> bool:
        if not (found := self.performance) or not found.pid:
            return bool(found and found.is_retuning)
        return found.is_pid_as_good and self.is_pid_advised

    @property
    def _lacks_excitation(self) -> bool:
        actions = self.rollouts.spec.action_names
        signs = [
            self.doubted,
            self.is_blind_loop,
            self.plant.thinness,
            self.plant.unknown_inputs.keys() & actions,
            any(doubts.is_vague(effect) for effect in self.effects if effect.input in actions),
            self.performance and self.performance.is_model_vague,
        ]
        return bool(actions) and any(signs)
