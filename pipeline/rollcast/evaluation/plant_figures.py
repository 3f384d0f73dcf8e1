"""The report's figures for whoever knows the plant: data, forecasts, step responses and actions."""

from collections.abc import Sequence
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
from rollcast.evaluation.charts import BLUE, GREY, INK, ORANGE, RED, figure
from rollcast.evaluation.forecasts import ForecastScores
from rollcast.models.base import WorldModel
from rollcast.models.forecast import Z_90
from rollcast.off_policy.performance import Performance
from rollcast.off_policy.rollout import Counterfactual
from rollcast.plant.responses import Response

MAX_ROWS = 50_000
MAX_CURVES = 4
MAX_STRETCHES = 8
BAND: dict[str, Any] = {"color": BLUE, "alpha": 0.2, "linewidth": 0}


def coverage_figure(rollouts: Rollouts) -> str:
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

    names = spec.observed + spec.action_names
    return figure({name: partial(draw, values[:, index]) for index, name in enumerate(names)})


def forecasts_figure(model: WorldModel, test: Timeline, horizon: int) -> str:
    """The longest test episode, with a fresh forecast every `horizon` steps."""
    first = int(test.after.argmax())
    positions = first + np.arange(min(int(test.after[first]) + 1, MAX_STRETCHES * horizon))
    truth = test.rollouts.next_observation[test.rows[positions]]
    offsets = np.arange(min(model.history, len(positions)) - 1, len(positions), horizon)
    mean, std = model.open_loop(*test.plan(first + offsets, model.history, horizon), particles=16)

    def draw(state: int, axes: Axes) -> None:
        axes.plot(truth[:, state], color=INK, linewidth=0.8, zorder=3, label="recorded")
        for index, offset in enumerate(offsets):
            steps = np.arange(len(positions))[offset : offset + horizon]
            centre, half = mean[: len(steps), index, state], Z_90 * std[: len(steps), index, state]
            line, band = ("forecast", "90% band") if index == 0 else (None, None)
            axes.plot(steps, centre, color=BLUE, label=line)
            axes.fill_between(steps, centre - half, centre + half, label=band, **BAND)
        axes.set(xlabel=_steps(model.spec))

    states = model.spec.states[:MAX_CURVES]
    return figure({name: partial(draw, index) for index, name in enumerate(states)}, columns=1)


def calibration_figure(scores: ForecastScores) -> str:
    def by_level(axes: Axes) -> None:
        levels = np.linspace(0.1, 0.99, 12)
        axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8)
        held = [scores.coverage(NormalDist().inv_cdf(0.5 + level / 2)) for level in levels]
        axes.plot(levels, held, color=BLUE)
        axes.set(xlabel="share that a band should hold", ylabel="share that it holds")

    def by_horizon(axes: Axes) -> None:
        axes.axhline(0.9, color=GREY, linewidth=0.8)
        axes.plot(scores.horizons, scores.coverages(), color=BLUE, marker="o", markersize=3)
        axes.set(xlabel="steps ahead", ylim=(0, 1.02))

    return figure({"Bands of every width": by_level, "The 90% band": by_horizon})


def responses_figure(responses: Sequence[Response], spec: Spec, horizon: int) -> str | None:
    """Until a while after each has settled, or else for `horizon` steps."""

    def draw(response: Response, axes: Axes) -> None:
        settling = response.settling_time.value
        shown = slice(1 + int(np.fmax(1.5 * settling, horizon)))
        curve, margin = response.curve[shown], response.margin[shown]
        axes.plot(curve, color=BLUE, label="response")
        axes.fill_between(range(len(curve)), curve - margin, curve + margin, label="95%", **BAND)
        axes.set(xlabel=_steps(spec))

    responses = [response for response in responses if response.sign]
    inputs = [*dict.fromkeys(response.input for response in responses)][:MAX_CURVES]
    panels = {
        f"{response.state}\nper unit of {response.input}": partial(draw, response)
        for name in inputs
        for response in responses
        if response.input == name and response.state in spec.states[:3]
    }
    return figure(panels) if panels else None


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


def tracking_figure(performance: Performance) -> str | None:
    """The first stretch."""
    tracking, compared, spec = performance.tracking, performance.policy, performance.tracking.spec
    length = compared.logged.is_running[:, 0, 0].sum()
    logged, track = compared.logged.observation[:length, 0, 0], list(tracking.settings.track)
    runs = [("this controller", compared, BLUE), ("retuned PID", performance.pid, ORANGE)]

    def draw(name: str, axes: Axes) -> None:
        state = spec.states.index(name)
        if not performance.unlogged:
            axes.plot(logged[:, state], color=GREY, lw=1, label="logged")
        for label, run, colour in reversed(runs):
            if run:
                expected = run.policy.observation[:length, :, 0, state].mean(axis=1)
                axes.plot(expected, color=colour, lw=1, label=label)
        if name in track:
            setpoint = tracking.setpoints(logged)[:, track.index(name)]
            axes.step(
                range(length), setpoint, "--", where="post", color=INK, lw=0.8, label="setpoint"
            )
        for limit in (limit for limit in tracking.settings.bounds if limit.state == name):
            axes.axhline(limit.value, color=RED, lw=0.8, label="limit")
        axes.set(xlabel=_steps(spec))

    names = [*dict.fromkeys([*track, *(limit.state for limit in tracking.settings.bounds)])]
    return figure({name: partial(draw, name) for name in names[:MAX_CURVES]}, columns=1)


def _steps(spec: Spec) -> str:
    return f"steps of {spec.period_s:.4g} s" if spec.period_s else "steps"
