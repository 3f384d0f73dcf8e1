"""What a log and its model leave in doubt, by name."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter

import numpy as np

from rollcast.data.rollouts import Rollouts
from rollcast.data.spec import Spec
from rollcast.data.times import LogClock
from rollcast.evaluation.events import CHANGE, FAULT, Event
from rollcast.evaluation.pid_sheet import PidSheet
from rollcast.evaluation.wording import Units, listed, percent, short, with_unit
from rollcast.off_policy.excitation import REMEDY
from rollcast.off_policy.performance import Figure, Performance
from rollcast.off_policy.rollout import Counterfactual
from rollcast.plant.diagnostics.identification import Identification
from rollcast.plant.responses import Response
from rollcast.plant.robustness.analysis import Robustness

MAX_ERROR = 0.3  # half the interval of a gain, as a share of it
MAX_SENSITIVITY = 2.0
MIN_HELD_BACK, MIN_FAULTY = 0.05, 0.005  # as shares of the time


def main_effects(responses: Sequence[Response], rollouts: Rollouts) -> list[Response]:
    """Of each input, on the state that it moves furthest for that state's spread in the log."""
    spreads = dict(zip(rollouts.spec.observed, rollouts.observation.std(axis=0), strict=True))
    found: dict[str, list[Response]] = {}
    for response in responses:
        if response.sign and spreads[response.state]:
            found.setdefault(response.input, []).append(response)
    return [
        max(own, key=lambda r: np.nanmax(np.abs(r.curve)) / spreads[r.state])
        for own in found.values()
    ]


def is_vague(response: Response) -> bool:
    value, low, high = response.gain
    return bool(high - low > 2 * MAX_ERROR * abs(value))


def missing_gains(plant: Identification) -> Iterator[str]:
    reasons = plant.unknown_inputs
    for why in dict.fromkeys(reasons.values()):
        names = [name for name in reasons if reasons[name] == why]
        each = "each of " * (len(names) > 1)
        yield f"No gain can be given for {each}{listed(names)}, since {why}."


def about_the_model(
    plant: Identification, doubted: Mapping[str, str], sentences: Sequence[str]
) -> Iterator[str]:
    """Without the remedy of a plant test, which the report describes itself."""
    yield from missing_gains(plant)
    told = [doubted[name] for name in plant.unknown_inputs if name in doubted]
    for sentence in (*doubted.values(), *sentences):
        if sentence not in told:
            yield sentence.removesuffix(REMEDY).strip()


def vague_gains(effects: Sequence[Response], units: Units) -> Iterator[str]:
    for response in filter(is_vague, effects):
        (_, low, high), unit = response.gain, units.per(response.state, response.input)
        yield (
            f"The gain from {units.name(response.input)} to {units.name(response.state)} may be "
            f"anywhere from {short(low)} to {with_unit(short(high), unit)}."
        )


def blind_loop(spec: Spec) -> str:
    return (
        f"The log was made under control, and no setpoint is named in it. So it cannot show which "
        f"moves of {listed(spec.action_names)} were causes, and which only answered an upset."
    )


def assumed_setpoints(performance: Performance, units: Units) -> Iterator[str]:
    """A logged error that is mostly an offset may only mean that the plant had another aim."""
    logged, tracking = performance.policy.logged, performance.tracking
    for state, setpoint in tracking.settings.track.items():
        if not isinstance(setpoint, str):
            errors = logged.observation[logged.is_running][:, tracking.spec.states.index(state)]
            errors = errors - setpoint
            if abs(errors.mean()) > np.abs(errors).mean() / 2:
                yield (
                    f"The logged error of {state} is counted from {units.amount(setpoint, state)}, "
                    f"but it ran at {units.amount(setpoint + errors.mean(), state)} on average. If "
                    "it had another setpoint then, the comparison is unfair."
                )


def mistyped_loops(sheets: Sequence[PidSheet], units: Units) -> Iterator[str]:
    if names := units.names(sheet.state for sheet in sheets if sheet.is_contradicted):
        yield f"The log does not follow the PID settings that were typed for {names}."


def instabilities(robustness: Robustness) -> Iterator[str]:
    if not robustness.stability.get("installed", [True])[0]:
        yield (
            "The installed PID is unstable on the model. If the plant runs calmly under it, then "
            "the model or its settings are wrong."
        )
    for key, name in (("policy", "new controller"), ("pid", "retuned PID")):
        if not all(each := robustness.stability.get(key, [])):
            yield (
                f"The {name} is unstable on {each.count(False)} of the {len(each)} plants that the "
                "log leaves plausible."
            )


def thin_margins(robustness: Robustness, controller: str, units: Units) -> Iterator[str]:
    loops = (loop for loop in robustness.loops if loop.controller == controller)
    if names := [loop.action for loop in loops if loop.worst.peak_sensitivity > MAX_SENSITIVITY]:
        yield (
            f"The controller has thin margins at {units.names(names)}, so it may oscillate if the "
            "plant changes."
        )


def disagreement(compared: Counterfactual) -> Iterator[str]:
    loses = compared.gains.mean(axis=1) <= 0
    if loses.any() and not loses.all():
        yield (
            f"The controller does no better than the present one on {loses.sum()} of the "
            f"{len(loses)} plants that the log leaves plausible."
        )


def narrow_ranges(
    figures: Sequence[Figure], ranges: Mapping[str, np.ndarray], units: Units
) -> Iterator[str]:
    for kind, name, _, expected, _ in figures:
        if kind == "range" and expected.value > MIN_HELD_BACK:
            low, high = ranges[name]
            yield (
                f"The true range of {units.name(name)} is not known, so it keeps to the logged "
                f"{short(low)} to {units.amount(high, name)}. That holds it back "
                f"{percent(expected.value)} of the time."
            )


def untidy_log(plant: Identification, events: Sequence[Event], clock: LogClock) -> Iterator[str]:
    yield from (trait.sentence for trait in plant.traits if trait.kind == "stiction")
    for event in (event for event in events if event.kind == CHANGE):
        is_sudden = event.end - event.start < 2 * clock.step
        when = f"near {clock.at(event.start)}" if is_sudden else "little by little"
        when += " into the log" * bool(is_sudden and clock.period and not clock.is_dated)
        yield f"The plant changed {when}: {event.detail}. It may change again."
    faults = sorted((event for event in events if event.kind == FAULT), key=attrgetter("column"))
    lasting = {
        column: sum(event.seconds for event in own)
        for column, own in groupby(faults, attrgetter("column"))
    }
    least = MIN_FAULTY * len(clock.times) * clock.step
    if names := [f"{c} for {clock.lasting(time)}" for c, time in lasting.items() if time > least]:
        yield f"The log has bad readings of {listed(names)}."
    if plant.thinness:
        yield f"The log is too thin for its intervals to be trusted: {plant.thinness}."
