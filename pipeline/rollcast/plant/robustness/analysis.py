"""The margins of several controllers, on a model and on each of its members."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rollcast.plant.control.controller import Controller
from rollcast.plant.control.design import Design
from rollcast.plant.control.mpc import MpcLaw
from rollcast.plant.control.pid import Pid
from rollcast.plant.robustness.feedback import mpc_feedback, pid_feedback
from rollcast.plant.robustness.margins import (
    Margins,
    broken_loops,
    frequencies_for,
    is_stable,
    margins_of,
    worst_of,
)
from rollcast.plant.robustness.members import members_of
from rollcast.plant.system import StateSpace

MIN_LOOP_GAIN = 0.01  # below which, at every frequency, an action is in no loop


class LoopMargins(NamedTuple):
    action: str
    controller: str
    nominal: Margins
    worst: Margins  # each figure on its own worst member, of those that are stable
    responses: np.ndarray  # [members, F]: L on each of those, with the model's own first


@dataclass(frozen=True, eq=False)
class Robustness:
    frequencies: np.ndarray  # in radians a row
    loops: list[LoopMargins]  # by action. A controller that is unstable on the model has none.
    stability: dict[str, list[bool]]  # for each controller, on each member
    slow_states: list[str]  # which are read less often than each row, and whose loops are left open


def measure_robustness(design: Design, controllers: Mapping[str, object]) -> Robustness | None:
    """Of the installed loops, and of those `controllers` that have a linear law."""
    spec, is_read = design.spec, design.spacing == 1
    laws = {"installed": _pid(design, *design.installed_loops)} if design.installed else {}
    laws |= {name: law for name, own in controllers.items() if (law := _feedback(design, own))}
    if not laws:
        return None
    frequencies = frequencies_for(max(design.dead_times.max(), design.dead_steps))
    # A law answers in the same row, and not in the next as a plant does.
    lead = np.exp(1j * frequencies)[:, None, None]
    responses = {name: lead * law.frequency_response(frequencies) for name, law in laws.items()}
    stability: dict[str, list[bool]] = {name: [] for name in laws}
    found: dict[str, list[np.ndarray]] = {name: [] for name in laws}
    for member in members_of(design, frequencies):
        for name, law in laws.items():
            stability[name].append(is_stable(member.system, law))
            if stability[name][-1] and stability[name][0]:
                found[name].append(broken_loops(member.response, responses[name]))
    (places, driven), is_measured, loops = design.pairs, design.is_known.copy(), []
    is_measured[driven] &= is_read[design.tracked[places]]
    for action in np.flatnonzero(is_measured):
        for name, members in found.items():
            if members and np.abs(members[0][action]).max() > MIN_LOOP_GAIN:
                own = np.stack([member[action] for member in members])
                each = [margins_of(loop, frequencies) for loop in own]
                names = spec.action_names[action], name
                loops.append(LoopMargins(*names, each[0], worst_of(each), own))
    slow = [spec.states[state] for state in design.tracked if not is_read[state]]
    return Robustness(frequencies, loops, stability, slow)


def _feedback(design: Design, controller: object) -> StateSpace | None:
    if not isinstance(controller, Controller):
        return None
    law, record = controller.law, design.record
    if isinstance(law, MpcLaw):
        system = mpc_feedback(controller, design.spacing == 1)
    elif isinstance(law, Pid) and not law.config["is_installed"]:
        system = _pid(design, law.config["pairs"], law.config["gains"])
    else:
        return None
    # It may be from an earlier round, whose rows had other deviations.
    ratios = controller.problem.scales[1] / record.scales.deviation
    return system.rescaled(ratios[: record.states], ratios[-record.actions :])


def _pid(design: Design, pairs: np.ndarray, gains: np.ndarray) -> StateSpace:
    pairs = np.stack([design.tracked[pairs[0]], pairs[1]])
    is_kept, record = design.spacing[pairs[0]] == 1, design.record
    return pid_feedback(pairs[:, is_kept], gains[:, is_kept], record.states, record.actions)
