"""One self-contained HTML page."""

from importlib.resources import files

import jinja2

from rollcast.data.splits import Split
from rollcast.evaluation import figures, plant_figures
from rollcast.evaluation.drawing import MOST_PANELS
from rollcast.evaluation.film import film_figure
from rollcast.evaluation.results import Evaluation


def render_report(evaluation: Evaluation) -> str:
    pages = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    pages.filters["number"] = _number
    template = pages.from_string((files(__package__) / "report.html.jinja").read_text("utf-8"))
    rollouts, forecasts = evaluation.rollouts, evaluation.forecasts
    model, test, verdict = evaluation.model, evaluation.test, evaluation.verdict
    pictures = {
        "returns": figures.returns_figure(evaluation),
        "rounds": figures.rounds_figure(evaluation),
        "training": figures.training_figure(evaluation.curves),
        "coverage": plant_figures.coverage_figure(rollouts),
    }
    if evaluation.coverage:
        pictures["visits"] = figures.visits_figure(evaluation.coverage, rollouts.env_steps)
    if model and forecasts:
        pictures |= {
            "error": figures.error_figure(forecasts),
            "forecasts": plant_figures.forecasts_figure(model, test, forecasts.horizons[-1]),
            "calibration": plant_figures.calibration_figure(forecasts),
            "responses": plant_figures.responses_figure(model, test, forecasts.horizons[-1]),
        }
    if model:
        pictures["film"] = film_figure(model, test)
    if verdict and verdict.takeover:
        pictures["actions"] = plant_figures.actions_figure(verdict.takeover, rollouts.spec)
    return template.render(
        pictures=pictures,
        verdict=verdict,
        metrics=evaluation.metrics,
        data=rollouts.summary(),
        splits={split.name.lower(): int((rollouts.split == split).sum()) for split in Split},
        horizons=forecasts.horizons if forecasts else [],
        most_panels=MOST_PANELS,
    )


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 1000 else f"{value:.4g}"
