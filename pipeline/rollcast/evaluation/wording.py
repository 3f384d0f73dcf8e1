"""Numbers, units and names as the report writes them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from rollcast.data.rollouts import Rollouts
from rollcast.data.times import duration, time_unit
from rollcast.off_policy.performance import Figure

MAX_NAMED = 6
LABELS = {
    "error": "Mean distance of {} from its setpoint",
    "beyond": "Time in breach of {}",
    "cost": "Mean of {}",
    "benefit": "Mean of {}",
    "range": "Time that {} is held back by its logged range",
    "travel": "Travel of {}",
}


@dataclass(frozen=True)
class Units:
    by_column: Mapping[str, str]
    period: float | None

    @classmethod
    def of(cls, rollouts: Rollouts, given: Mapping[str, str]) -> "Units":
        stated = {name: unit for file in rollouts.files for name, unit in file.units.items()}
        return cls(stated | dict(given), rollouts.spec.period_s)

    def unit(self, column: str) -> str:
        """A term of the reward quotes a name that holds spaces."""
        return self.by_column.get(column) or self.by_column.get(column.strip("'\""), "")

    def amount(self, value: float, column: str) -> str:
        return with_unit(short(value), self.unit(column))

    def title(self, column: str) -> str:
        unit = self.unit(column)
        is_named = f"({unit})" in column or f"[{unit}]" in column
        return f"{column} ({unit})" if unit and not is_named else column

    def per(self, above: str, below: str) -> str:
        """The unit of a gain, such as `°C per %`."""
        units = self.unit(above), self.unit(below)
        return " per ".join(unit or "unit" for unit in units) if any(units) else ""

    def lasting(self, rows: float) -> str:
        return duration(rows, self.period)

    def ahead(self, steps: np.ndarray) -> tuple[np.ndarray, str]:
        """As times for an axis, and its label."""
        if not self.period:
            return steps, "steps ahead"
        name, size = time_unit(steps.max() * self.period)
        return steps * self.period / size, f"{name} ahead"

    def label(self, figure: Figure) -> str:
        return LABELS[figure.kind].format(subject(figure))

    def unit_of(self, figure: Figure) -> str:
        if figure.kind == "travel":
            return f"{self.unit(figure.name)} {'an hour' if self.period else 'a row'}".strip()
        return "%" if figure.is_share else self.unit(figure.name)


def subject(figure: Figure) -> str:
    """Without the quotes of a term that is only a column."""
    name = figure.name
    return name[1:-1] if name[0] == name[-1] == "'" and name.count("'") == 2 else name


def with_unit(text: str, unit: str) -> str:
    return f"{text}{'' if unit[:1] in ('', '%') else ' '}{unit}"


def listed(names: Iterable[str]) -> str:
    """`a`, `a and b`, or `a, b and c`."""
    words = list(dict.fromkeys(names))
    if len(words) > MAX_NAMED + 1:
        words[MAX_NAMED:] = [f"{len(words) - MAX_NAMED} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 1000 else f"{value:.4g}"


def short(value: float) -> str:
    return number(float(f"{value:.3g}") + 0.0) if math.isfinite(value) else "?"


def percent(share: float) -> str:
    return f"{share:.0%}" if abs(share) >= 0.095 else f"{float(f'{100 * share:.1g}'):g}%"
