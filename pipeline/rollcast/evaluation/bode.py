"""Each loop's margins as metrics, and its Bode plot."""

import math
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MultipleLocator, NullLocator

from rollcast.evaluation.charts import BLUE, GREY, INK, ORANGE, Panel, figure
from rollcast.plant.robustness.analysis import LoopMargins, Robustness

MAX_LOOPS = 4
COLOURS = {"installed": GREY, "policy": BLUE, "pid": ORANGE}
CONTROLLERS = {"installed": "Installed PID", "policy": "MPC", "pid": "Retuned PID"}
DECIBELS, DEGREES = (-40, 40), (-370, 10)
DECADES = 1.3  # that are drawn on either side of the crossovers


def margin_metrics(found: Robustness, period: float | None) -> dict[str, Any]:
    """Without the margins that have no end."""
    by_action: dict[str, Any] = {}
    for action, controller, *both, _ in found.loops:
        by_action.setdefault(action, {})[controller] = {
            name + ending: value * ((period or 1) if name == "delay" else 1)
            for ending, margins in zip(("", "_worst"), both, strict=True)
            for name, value in margins._asdict().items()
            if 0 < value < math.inf
        }
    shares = {controller: np.mean(each) for controller, each in found.stability.items()}
    return {"margins": by_action, "stable_share": shares}


def bode_figure(found: Robustness, period: float | None) -> str | None:
    """Of the loops that come nearest to instability."""
    ranked = sorted(found.loops, key=lambda loop: -loop.worst.peak_sensitivity)
    shown = [*dict.fromkeys(loop.action for loop in ranked)][:MAX_LOOPS]
    panels: dict[str, Panel] = {}
    for action in dict.fromkeys(loop.action for loop in found.loops if loop.action in shown):
        own = [loop for loop in found.loops if loop.action == action]
        draw = partial(_draw, own, found.frequencies, period)
        panels[f"Magnitude (dB) at {action}"] = partial(draw, False)
        panels[f"Phase (degrees) at {action}"] = partial(draw, True)
    return figure(panels, columns=2) if panels else None


def _draw(
    loops: list[LoopMargins],
    frequencies: np.ndarray,
    period: float | None,
    is_phase: bool,
    axes: Axes,
) -> None:
    crossovers = [np.abs(np.abs(loop.responses[0]) - 1).argmin() for loop in loops]
    ends = np.log10(frequencies[[min(crossovers), max(crossovers)]]) + np.array([-DECADES, DECADES])
    is_shown = (10 ** ends[0] <= frequencies) & (frequencies <= 10 ** ends[1])
    places = frequencies[is_shown] / (period or 1)
    for loop, crossover in zip(loops, crossovers, strict=True):
        if is_phase:  # on the turn on which the margin is read
            curves = np.degrees(np.unwrap(np.angle(loop.responses)))
            curves -= 360 * np.ceil(curves[:, [crossover]] / 360)
        else:
            curves = 20 * np.log10(np.abs(loop.responses) + 1e-30)
        curves, colour = curves[:, is_shown], COLOURS[loop.controller]
        axes.fill_between(places, curves.min(0), curves.max(0), color=colour, alpha=0.2, lw=0)
        axes.plot(places, curves[0], color=colour, label=CONTROLLERS[loop.controller])
    axes.axhline(-180 if is_phase else 0, color=INK, lw=0.7)
    axes.set(xscale="log", xlim=places[[0, -1]], ylim=DEGREES if is_phase else DECIBELS)
    axes.set_xlabel(f"radians a {'second' if period else 'row'}")
    axes.yaxis.set_major_locator(MultipleLocator(90 if is_phase else 20))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.xaxis.set_minor_locator(NullLocator())
