"""What an operator may change while a controller runs: limits, ranges, setpoints and modes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rollcast.data.spec import Spec
from rollcast.errors import RollcastError, suggest
from rollcast.plant.control.problem import ControlProblem
from rollcast.settings.limits import Limit, parse_limits, require_room


class Operation(NamedTuple):
    """In the data's units. Exported C takes them side by side, in this order."""

    limits: Any  # [L]
    low: Any  # [A]
    high: Any
    off: Any  # [S]: 1 for a state whose setpoint is switched off
    manual: Any  # [A]: 1 for an action that is left to the operator

    @classmethod
    def of(
        cls, problem: ControlProblem, spec: Spec, off: Sequence[str], manual: Sequence[str]
    ) -> "Operation":
        low, high = np.transpose([(action.low, action.high) for action in spec.actions])
        return cls(
            np.array([limit.value for limit in limits_of(problem, spec)]),
            low,
            high,
            np.isin(spec.states, off),
            np.isin(spec.action_names, manual),
        )


def limits_of(problem: ControlProblem, spec: Spec) -> list[Limit]:
    (side, value), (mean, deviation) = problem.limits, problem.scales[:, problem.limited]
    parts = zip(problem.limited, side, mean + deviation * value, strict=True)
    return [Limit(spec.states[state], int(side), float(value)) for state, side, value in parts]


def with_limits(problem: ControlProblem, spec: Spec, texts: str | Iterable[str]) -> ControlProblem:
    """Each replaces the limit on that side of that state, or the nearest of several."""
    limits = limits_of(problem, spec)
    try:
        for new in parse_limits(_listed(texts)):
            alike = [index for index, old in enumerate(limits) if old[:2] == new[:2]]
            if not alike:
                raise ValueError(
                    f"limits: this policy has no limit that {new} could replace. To add one, "
                    "list it in reward.limits and run again."
                )
            limits[alike[np.argmin([abs(limits[i].value - new.value) for i in alike])]] = new
        require_room(limits)
    except ValueError as error:
        raise RollcastError(str(error)) from None
    mean, deviation = problem.scales[:, problem.limited]
    values = ([limit.value for limit in limits] - mean) / deviation
    return problem._replace(limits=np.stack([problem.limits[0], values]))


def with_ranges(spec: Spec, ranges: Mapping[str, Iterable[float]]) -> Spec:
    ends = {action.name: (action.low, action.high) for action in spec.actions}
    for name in known_names("ranges", ranges, spec.action_names):
        try:
            low, high = map(float, ranges[name])
        except (TypeError, ValueError):
            low = high = math.nan
        if not -math.inf < low < high < math.inf:
            raise RollcastError(
                f"ranges: {name} has {ranges[name]!r}. Give two numbers, the lower one first."
            )
        ends[name] = low, high
    return spec.with_limits(*zip(*ends.values(), strict=True))


def known_names(key: str, names: str | Iterable[str], known: Sequence[str]) -> list[str]:
    for name in (names := _listed(names)):
        if name not in known:
            raise RollcastError(
                f"{key}: {name!r} is none of {', '.join(known)}. {suggest(name, known)}"
            )
    return names


def _listed(texts: str | Iterable[str]) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts)
