"""A sweep's table of runs, and its page."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from rollcast.evaluation.charts import GREY, figure, render_page
from rollcast.storage.files import publishing_file
from rollcast.storage.tables import write_csv
from rollcast.sweeps.comparison import CellRun, Comparison, MethodScore
from rollcast.sweeps.statistics import bootstrap, interquartile_mean

CURVE_POINTS = 30


def write_runs(path: Path, runs: Sequence[CellRun]) -> None:
    metrics = list(dict.fromkeys(name for run in runs for name in run.metrics))
    rows = [
        [
            *map(_as_number, run.cell.choices.values()),
            run.cell.settings.seed,
            *(run.metrics.get(name, "") for name in metrics),
            run.error,
            run.folder.as_posix(),
        ]
        for run in runs
    ]
    with publishing_file(path) as draft:
        write_csv(draft, [*runs[0].cell.choices, "seed", *metrics, "error", "folder"], rows)


def render_report(name: str, comparison: Comparison) -> str:
    methods = list(dict.fromkeys(standing.method for standing in comparison.standings))
    colours = {method: f"C{index % 10}" for index, method in enumerate(methods)}
    tasks = groupby(comparison.standings, lambda standing: standing.task)
    scores = {
        task: partial(_intervals, list(rows), comparison.published(task), colours)
        for task, rows in tasks
    }
    curves = {
        task: partial(_curves, runs, colours)
        for task, runs in comparison.scored.items()
        if any(run.curve().size for some in runs.values() for run in some)
    }
    return render_page(
        "rollcast.sweeps",
        name=name,
        comparison=comparison,
        scores=scores and figure(scores, long_labels=True),
        curves=curves and figure(curves, columns=2, long_labels=True),
    )


def _as_number(text: str) -> str | float:
    """So that a negative value is not guarded as if it were a formula."""
    try:
        return float(text) if text.startswith("-") else text
    except ValueError:
        return text


def _intervals(
    standings: list[MethodScore], published: dict[str, float], colours: dict[str, str], axes: Axes
) -> None:
    for row, (_, method, _, score, _) in enumerate(standings):
        axes.hlines(row, score.low, score.high, colours[method], linewidth=7, alpha=0.4)
        axes.plot(score.value, row, "o", color=colours[method])
    names = [*(standing.method for standing in standings), *published]
    if published:
        rows = range(len(standings), len(names))
        axes.plot([*published.values()], rows, "D", color=GREY, label="published mean")
    axes.set_yticks(range(len(names)), [name[-30:] for name in names])
    axes.set_ylim(len(names) - 0.5, -0.5)


def _curves(methods: dict[str, list[CellRun]], colours: dict[str, str], axes: Axes) -> None:
    for method, runs in methods.items():
        if not (curves := [curve for run in runs if (curve := run.curve()).size]):
            continue
        # A run that stopped early keeps its last return.
        ends = max(curve[0, 0] for curve in curves), max(curve[0, -1] for curve in curves)
        steps = np.linspace(*ends, CURVE_POINTS)
        returns = np.array([np.interp(steps, *curve) for curve in curves]).T
        value, low, high = np.array([bootstrap(interquartile_mean, [at]) for at in returns]).T
        axes.plot(steps, value, color=colours[method], label=method[-40:])
        axes.fill_between(steps, low, high, color=colours[method], alpha=0.2, linewidth=0)
    axes.set(xlabel="environment steps", ylabel="return")
