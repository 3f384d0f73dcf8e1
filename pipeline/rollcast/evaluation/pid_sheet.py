"""The installed PID loops beside the advice, in each form that a faceplate may want."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rollcast.plant.control.design import Design
from rollcast.plant.control.pid import loops_in_units
from rollcast.plant.installed import InstalledLoop
from rollcast.plant.pid_forms import PidLoop, Terms
from rollcast.settings.installed import Faceplate

CLOSE = 0.15  # a recovered law's miss, up to which the rounding of small moves explains it
MAX_DISAGREEMENT = 1.2  # a factor between a typed gain or integral time and the log's


class FormRow(NamedTuple):
    form: str
    is_scaled: bool  # its gains are in percent of the spans
    sides: list[Terms | None]  # installed and advised


@dataclass(frozen=True)
class PidSheet:
    """Of one state and one action."""

    state: str
    action: str
    faceplate: Faceplate
    installed: PidLoop | None
    recovered: PidLoop | None  # on this state or this action, if the log shows one
    advised: PidLoop | None
    is_close: bool  # the log follows the recovered loop

    @property
    def is_typed(self) -> bool:
        return self.faceplate.action == self.action

    @property
    def is_contradicted(self) -> bool:
        """Whether the log clearly follows other settings than those that were typed."""
        if not (self.installed and self.recovered and self.is_close):
            return False
        if self.installed[:2] != self.recovered[:2]:
            return True
        typed, logged = (np.abs(own.forms["parallel"]) for own in (self.installed, self.recovered))
        is_apart = np.maximum(typed, logged) > MAX_DISAGREEMENT * np.minimum(typed, logged)
        return bool(is_apart[:2].any())

    @property
    def rows(self) -> Iterator[FormRow]:
        """Without a derivative, the series form is the standard one."""
        loops, scaling = (self.installed, self.advised), self.faceplate.scaling
        has_derivative = any(loop and loop.derivative_time for loop in loops)
        for is_scaled, factor in enumerate([1.0, scaling] if scaling else [1.0]):
            forms = [own._replace(gain=own.gain * factor).forms if own else {} for own in loops]
            for form in ("standard", *["series"] * has_derivative, "parallel"):
                yield FormRow(form, bool(is_scaled), [own.get(form) for own in forms])


def pid_sheets(design: Design, advice: Sequence[PidLoop]) -> list[PidSheet]:
    goal, states = design.tracking.settings, list(design.tracking.settings.track)
    installed, recovered = (_named(design, own) for own in (design.installed, design.recovered))
    advised = {loop[:2]: loop for loop in advice}
    close = [states[place] for place, own in design.recovered.items() if own.miss <= CLOSE]
    sheets = []
    for pair in sorted(installed | advised, key=lambda pair: states.index(pair[0])):
        rivals = (own for other, own in recovered.items() if {*other} & {*pair})
        logged = recovered.get(pair) or next(rivals, None)
        loops = installed.get(pair), logged, advised.get(pair)
        is_close, (state, action) = bool(logged and logged.state in close), pair
        sheets.append(PidSheet(state, action, goal.faceplate(state), *loops, is_close))
    return sheets


def installed_metrics(sheets: Sequence[PidSheet]) -> dict[str, Any]:
    loops = (sheet.installed for sheet in sheets if sheet.installed)
    found = {
        loop.state: {k: v for k, v in loop._asdict().items() if k != "state" and v != math.inf}
        for loop in loops
    }
    return {"installed_pid": found} if found else {}


def _named(design: Design, loops: dict[int, InstalledLoop]) -> dict[Any, PidLoop]:
    pairs = np.array([(place, own.action) for place, own in loops.items()], int).T
    gains = np.transpose([own.gains for own in loops.values()])
    return {own[:2]: own for own in loops_in_units(design.problem, design.spec, pairs, gains)}
