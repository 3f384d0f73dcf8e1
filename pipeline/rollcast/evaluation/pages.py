"""Self-contained HTML pages, in which a user's text stays text."""

from typing import Any

import jinja2


def render_page(package: str, **content: Any) -> str:
    """The `report.html.jinja` of `package`."""
    loaders = [jinja2.PackageLoader(name, "") for name in (package, "rollcast.evaluation")]
    pages = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    pages.filters["number"] = number
    return pages.get_template("report.html.jinja").render(content)


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 1000 else f"{value:.4g}"
