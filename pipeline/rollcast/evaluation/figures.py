"""The report's figures on returns, forecast error, training and imagined frames."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from rollcast.data.sequences import Sequences
from rollcast.data.timeline import Timeline
from rollcast.evaluation.charts import BLUE, GREEN, GREY, ORANGE, Panel, figure
from rollcast.evaluation.forecasts import ForecastScores
from rollcast.evaluation.visits import Coverage
from rollcast.evaluation.wording import Units
from rollcast.models.base import WorldModel
from rollcast.storage.tables import Curves

PREDICTOR_COLOURS = {"model": BLUE, "arx": ORANGE, "arx_best": GREEN, "persistence": GREY}
RETURN_COLOURS = {"collecting": GREY, "evaluation": BLUE, "predicted": ORANGE, "final": GREEN}
# By stage, and by the last part of a curve's name.
TRAINING_CURVES = {
    "model": {"holdout_mean": "Model: error", "slope_loss": "Gradient model: slope loss"},
    "policy": {"target_value": "Policy: value", "holdout_mean": "Policy: error in copying"},
}
MAX_OTHER_CURVES = 3
FRAMES = 12
CONTEXT = 2
MARGINS = ((0, 0), (1, 1), (1, 1), (0, 0))


def returns_figure(returns: np.ndarray | None, pairs: list[tuple[float, float]]) -> str | None:
    def spread(axes: Axes) -> None:
        axes.hist(np.asarray(returns), bins=20, color=BLUE)
        axes.set(xlabel="return", ylabel="episodes")

    def against_model(axes: Axes) -> None:
        real, predicted = np.array(pairs).T
        axes.axline((real.mean(), real.mean()), slope=1, color=GREY, linewidth=0.8)
        axes.scatter(real, predicted, s=10, color=BLUE)
        axes.set(xlabel="real return", ylabel="predicted return")

    panels: dict[str, Panel] = {}
    if returns is not None:
        panels["In the environment"] = spread
    if pairs:
        panels["Predicted against real return"] = against_model
    return figure(panels) if panels else None


def rounds_figure(rows: list[tuple[int, int, str, float]]) -> str | None:
    def draw(axes: Axes) -> None:
        for kind, colour in RETURN_COLOURS.items():
            if points := [(steps, value) for _, steps, which, value in rows if which == kind]:
                axes.plot(*np.array(points).T, marker="o", markersize=3, color=colour, label=kind)
        axes.set(xlabel="environment steps", ylabel="return")

    return figure({"Return by round": draw}) if len(rows) > 1 else None


def visits_figure(coverage: Coverage, env_steps: int) -> str:
    def over_time(axes: Axes) -> None:
        steps = np.linspace(0, env_steps, 200)
        axes.plot(steps, np.searchsorted(coverage.first_visits, steps, "right"), color=BLUE)
        axes.set(xlabel="environment steps", ylabel="distinct states")
        axes.locator_params(axis="x", nbins=5)

    def heat_map(axes: Axes) -> None:
        x, y = coverage.map_points.T
        counts, *edges = np.histogram2d(x, y, bins=[_bins(x), _bins(y)])
        extent = edges[0][0], edges[0][-1], edges[1][0], edges[1][-1]
        image = axes.imshow(
            counts.T, norm="log", origin="lower", extent=extent, aspect="auto", interpolation="none"
        )
        axes.figure.colorbar(image, label="visits", format="{x:,.0f}").minorticks_off()
        axes.set(xlabel=coverage.map_names[0], ylabel=coverage.map_names[1])
        axes.grid(False)

    panels: dict[str, Panel] = {"States visited": over_time}
    return (
        figure(panels | {"Where": heat_map}, long_labels=True)
        if coverage.map_names
        else figure(panels)
    )


def _bins(values: np.ndarray) -> np.ndarray:
    """A bin for each whole number, if the values are a few of those."""
    if (values == values.round()).all() and np.ptp(values) < 200:
        return np.arange(values.min() - 0.5, values.max() + 1)
    return np.histogram_bin_edges(values.astype(float), bins=40)


def error_figure(scores: ForecastScores, units: Units) -> str:
    errors = {predictor: scores.rmse(predictor) for predictor in scores.forecasts}
    steps, label = units.ahead(np.arange(1, len(scores.truth) + 1))

    def draw(column: int, axes: Axes) -> None:
        for predictor, rmse in errors.items():
            axes.plot(steps, rmse[:, column], color=PREDICTOR_COLOURS[predictor], label=predictor)
        # A baseline that blows up must not flatten the other curves.
        shown = np.array([errors[name][:, column] for name in ("model", "persistence")])
        top = shown[np.isfinite(shown)].max(initial=0)
        axes.set(xlabel=label, ylabel="RMSE", ylim=(0, 1.15 * top or 1))

    return figure({units.title(name): partial(draw, i) for i, name in enumerate(scores.states)})


def training_figure(curves: Mapping[str, Curves]) -> str | None:
    def draw(stage: str, name: str, axes: Axes) -> None:
        steps, values = np.array(curves[stage].series(name)).T
        axes.plot(steps, values, color=BLUE, marker="." if len(steps) < 3 else None)
        is_error = stage == "model" and min(values) >= 0
        axes.set(xlabel="updates", ylim=(0, None) if is_error else None)

    panels: dict[str, Panel] = {
        title: partial(draw, stage, name)
        for stage in TRAINING_CURVES
        for title, name in _telling_curves(stage, curves.get(stage, Curves())).items()
    }
    return figure(panels) if panels else None


def _telling_curves(stage: str, curves: Curves) -> dict[str, str]:
    """Names by title: those that `TRAINING_CURVES` knows, or else a few losses or others."""
    # The network that predicts is called `rollout`, or else is the first to train.
    names = sorted(curves.steps, key=lambda name: not name.startswith("rollout/"))
    by_metric = {name.rpartition("/")[2]: name for name in reversed(names)}
    # A variational model's score is its loss, and no error.
    is_variational = stage == "model" and "prior_entropy" in by_metric
    titles = {"loss": "Model: loss"} if is_variational else TRAINING_CURVES[stage]
    known = {title: by_metric[metric] for metric, title in titles.items() if metric in by_metric}
    losses = [name for name in names if "loss" in name]
    others = losses or [name for name in names if len(curves.steps[name]) > 1]
    return known or {f"{stage.title()}: {name}": name for name in others[:MAX_OTHER_CURVES]}


def film_figure(model: WorldModel, test: Timeline) -> str | None:
    """Real frames above those that the model imagines from the same actions."""
    if not model.spec.images or not len(test.rows):
        return None
    tape, panels = Sequences(test, model.device), {}
    firsts = np.flatnonzero(tape.is_first)
    lengths = np.diff(firsts, append=len(tape))
    order = lengths.argsort(kind="stable")
    for title, run in ("The longest episode", order[-1]), ("A usual one", order[len(order) // 2]):
        batch = tape.batch(tape.places(firsts[[run]], min(lengths[run], FRAMES)))
        if (imagined := model.film(batch, CONTEXT)) is None:
            return None
        real = batch.row[..., -model.spec.pixels :].cpu().numpy().reshape(imagined.shape)
        framed = (np.pad(film[:, 0], MARGINS, constant_values=255) for film in (real, imagined))
        strip = np.vstack([np.hstack(list(frames)) for frames in framed])
        panels[title] = partial(_draw_strip, strip.astype(np.uint8))
    return figure(panels, columns=1)


def _draw_strip(strip: np.ndarray, axes: Axes) -> None:
    shown = strip[..., :3] if strip.shape[-1] % 3 == 0 else strip[..., 0]
    axes.imshow(shown, cmap="gray", vmin=0, vmax=255, interpolation="none")
    axes.set_yticks(len(strip) * np.array([0.25, 0.75]), ["real", "imagined"])
    axes.set_xticks([])
    axes.grid(visible=False)
