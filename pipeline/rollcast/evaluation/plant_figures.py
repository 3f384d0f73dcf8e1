"""The report's figures for whoever knows the plant: data, forecasts, actions and tracking."""

from dataclasses import replace
from functools import partial
from statistics import NormalDist
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from rollcast.actors.limits import Limits
from rollcast.data.rollouts import Rollouts
from rollcast.data.spec import Spec
from rollcast.data.splits import Split
from rollcast.data.timeline import Timeline
from rollcast.data.times import LogClock, duration
from rollcast.evaluation.charts import BLUE, GREY, INK, ORANGE, figure, strips
from rollcast.evaluation.forecasts import ForecastScores
from rollcast.evaluation.time_axis import TimeAxis
from rollcast.evaluation.trend import SETPOINT, draw_limits
from rollcast.evaluation.wording import Units
from rollcast.models.base import WorldModel
from rollcast.models.forecast import Z_90
from rollcast.off_policy.performance import Performance
from rollcast.off_policy.rollout import Counterfactual

MAX_ROWS = 50_000
MAX_CURVES, MAX_TRACKED = 4, 3
MAX_STRETCHES = 8
BAND: dict[str, Any] = {"color": BLUE, "alpha": 0.2, "linewidth": 0}


def coverage_figure(rollouts: Rollouts, units: Units) -> str:
    stride, spec = 1 + len(rollouts) // MAX_ROWS, rollouts.spec
    values = np.hstack([rollouts.observation[::stride], rollouts.action[::stride]]).astype(float)
    parts = {
        "training": rollouts.learnable[::stride],
        "test": rollouts.split[::stride] == Split.TEST,
    }

    def draw(column: np.ndarray, axes: Axes) -> None:
        edges = np.histogram_bin_edges(column, bins=25)
        for (name, rows), colour in zip(parts.items(), (BLUE, ORANGE), strict=True):
            if rows.any():
                shares = np.histogram(column[rows], edges)[0] / rows.sum()
                axes.stairs(shares, edges, fill=True, alpha=0.5, color=colour, label=name)
        axes.set(ylabel="share of rows")

    names = map(units.title, spec.observed + spec.action_names)
    return figure({name: partial(draw, values[:, index]) for index, name in enumerate(names)})


def forecasts_figure(model: WorldModel, test: Timeline, horizon: int, units: Units) -> str:
    """The longest test episode, with a fresh forecast every `horizon` steps."""
    first = int(test.after.argmax())
    positions = first + np.arange(min(int(test.after[first]) + 1, MAX_STRETCHES * horizon))
    truth = test.rollouts.next_observation[test.rows[positions]]
    offsets = np.arange(min(model.history, len(positions)) - 1, len(positions), horizon)
    mean, std = model.open_loop(*test.plan(first + offsets, model.history, horizon), particles=16)
    rollouts = test.rollouts
    clock = LogClock(replace(rollouts, spec=replace(rollouts.spec, period_s=units.period)))
    start = clock.times[test.rows[first]] if units.period else rollouts.step[test.rows[first]]
    times = start + clock.step * np.arange(1, 1 + len(positions))
    axis = TimeAxis(clock, times)
    places = axis.place(times)

    def draw(state: int, axes: Axes) -> None:
        axes.plot(places, truth[:, state], color=INK, linewidth=0.8, zorder=3, label="recorded")
        for index, offset in enumerate(offsets):
            steps = places[offset : offset + horizon]
            centre, half = mean[: len(steps), index, state], Z_90 * std[: len(steps), index, state]
            line, band = ("forecast", "90% band") if index == 0 else (None, None)
            axes.plot(steps, centre, color=BLUE, label=line)
            axes.fill_between(steps, centre - half, centre + half, label=band, **BAND)

    states = model.spec.states[:MAX_CURVES]
    return strips({units.title(n): partial(draw, i) for i, n in enumerate(states)}, axis)


def calibration_figure(scores: ForecastScores, units: Units) -> str:
    def by_level(axes: Axes) -> None:
        levels = np.linspace(0.1, 0.99, 12)
        axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
        held = [scores.coverage(NormalDist().inv_cdf(0.5 + level / 2)) for level in levels]
        axes.plot(levels, held, color=BLUE)
        axes.set(xlabel="share that a band should hold", ylabel="share that it holds")

    def by_horizon(axes: Axes) -> None:
        axes.axhline(0.9, color=GREY, linewidth=0.8)
        ahead, label = units.ahead(np.array(scores.horizons))
        axes.plot(ahead, scores.coverages(), color=BLUE, marker="o", markersize=3)
        axes.set(xlabel=label, ylim=(0, 1.02))

    return figure({"Bands of every width": by_level, "The 90% band": by_horizon})


def actions_figure(compared: Counterfactual, spec: Spec) -> str:
    def draw(index: int, axes: Axes) -> None:
        shown = slice(max(1, 400 // len(compared.logged.action)))
        for name, encoded, colour in (
            ("logged", compared.logged.action[:, 0, shown], GREY),
            ("policy", compared.policy.action[:, 0, shown], BLUE),
        ):
            actions = encoded @ Limits(spec).decoder[:, index].numpy()
            # A gap after each stretch, since the policy takes over afresh.
            gapped = np.vstack([actions, np.full_like(actions[:1], np.nan)]).T.ravel()
            axes.step(np.arange(len(gapped)), gapped, where="post", color=colour, lw=1, label=name)
        axes.set(xlabel=_steps(spec))

    names = spec.action_names[:MAX_CURVES]
    return figure({name: partial(draw, index) for index, name in enumerate(names)}, columns=1)


def tracking_figure(performance: Performance, clock: LogClock, units: Units) -> str:
    """The stretch in which the controller's advantage is the median one."""
    tracking, compared, spec = performance.tracking, performance.policy, performance.tracking.spec
    goal, advantages = tracking.settings, compared.gains.mean(axis=0)
    stretch = np.argsort(advantages, kind="stable")[(len(advantages) - 1) // 2]
    length = compared.logged.is_running[:, 0, stretch].sum()
    times = clock.times[compared.starts[stretch] + np.arange(length)]
    axis, decoder = TimeAxis(clock, times), Limits(spec).decoder.numpy()
    runs = [("as logged", compared.logged, GREY)]
    runs += [("retuned PID", performance.pid.policy, ORANGE)] if performance.pid else []
    runs += [
        ("retuned PID" if performance.is_retuning else "new controller", compared.policy, BLUE)
    ]

    def draw(name: str, axes: Axes) -> None:
        column = (spec.observed + spec.action_names).index(name)
        for label, run, colour in runs[bool(performance.unlogged) :]:
            rows = np.concatenate([run.observation, run.action @ decoder], axis=-1)
            values = np.median(rows[:length, :, stretch, column], axis=1)
            axes.plot(axis.place(times), values, color=colour, linewidth=1, label=label)
        if name in goal.track:
            setpoints = tracking.setpoints(compared.logged.observation[:length, 0, stretch])
            own = setpoints[:, [*goal.track].index(name)]
            axes.step(axis.place(times), own, where="post", **SETPOINT)
        draw_limits(axes, name, goal)

    states = [*dict.fromkeys([*goal.track, *(limit.state for limit in goal.bounds)])] or spec.states
    names = [*states[:MAX_TRACKED], *spec.action_names[:MAX_TRACKED]]
    return strips({units.title(name): partial(draw, name) for name in names}, axis)


def _steps(spec: Spec) -> str:
    return f"steps of {duration(1, spec.period_s)}" if spec.period_s else "steps"
