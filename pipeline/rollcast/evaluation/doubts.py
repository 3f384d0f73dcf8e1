"""What a log and its model leave in doubt, by name."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter

import numpy as np

from rollcast.data.rollouts import Rollouts
from rollcast.data.spec import Spec
from rollcast.data.times import LogClock
from rollcast.evaluation.events import CHANGE, FAULT, Event
from rollcast.evaluation.wording import Units, listed, percent, short, with_unit
from rollcast.off_policy.excitation import REMEDY
from rollcast.off_policy.performance import Performance
from rollcast.plant.diagnostics.identification import Identification
from rollcast.plant.responses import Response

MAX_ERROR = 0.3  # half the interval of a gain, as a share of it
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


def without_remedy(sentence: str) -> str:
    """The report describes the test itself."""
    return sentence.removesuffix(REMEDY).strip()


def unknown_inputs(plant: Identification, told: Mapping[str, str]) -> Iterator[str]:
    """`told` has a sentence for some of them already."""
    yield from map(without_remedy, told.values())
    reasons = {name: why for name, why in plant.unknown_inputs.items() if name not in told}
    for why in dict.fromkeys(reasons.values()):
        names = [name for name in reasons if reasons[name] == why]
        each = "each of " * (len(names) > 1)
        yield f"No gain can be given for {each}{listed(names)}, since {why}."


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


def narrow_ranges(performance: Performance, units: Units) -> Iterator[str]:
    for kind, name, _, expected, _ in performance.figures:
        if kind == "range" and expected.value > MIN_HELD_BACK:
            low, high = performance.logged_ranges[name]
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
