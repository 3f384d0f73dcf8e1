"""One self-contained HTML page."""

from importlib.resources import files

import jinja2

from rollcast.data.splits import Split
from rollcast.evaluation import figures
from rollcast.evaluation.drawing import MOST_PANELS
from rollcast.evaluation.results import Evaluation


def render_report(evaluation: Evaluation) -> str:
    pages = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    pages.filters["number"] = _number
    template = pages.from_string((files(__package__) / "report.html.jinja").read_text("utf-8"))
    rollouts, forecasts = evaluation.rollouts, evaluation.forecasts
    return template.render(
        metrics=evaluation.metrics,
        data=rollouts.summary(),
        splits={split.name.lower(): int((rollouts.split == split).sum()) for split in Split},
        horizons=forecasts.horizons if forecasts else [],
        most_panels=MOST_PANELS,
        returns_figure=figures.returns_figure(evaluation),
        rounds_figure=figures.rounds_figure(evaluation),
        error_figure=figures.error_figure(forecasts) if forecasts else None,
        training_figure=figures.training_figure(evaluation.curves),
    )


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 1000 else f"{value:.4g}"
