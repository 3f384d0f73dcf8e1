"""Numbers, units and names as the report writes them."""

import ast
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from rollcast.data.rollouts import Rollouts
from rollcast.data.times import duration, time_unit
from rollcast.off_policy.performance import Figure
from rollcast.plant.responses import Response

MAX_NAMED = 6
QUOTED = re.compile(r"""(['"])(?:(?!\1)[^\\\n\r\0]|\\[\\'"])*\1""")
SINGULAR = {"ms": "millisecond", "s": "second", "min": "minute", "h": "hour", "days": "day"}
LABELS = {
    "error": "Mean distance of {} from its setpoint",
    "beyond": "Time with {}",
    "cost": "Mean of {}",
    "benefit": "Mean of {}",
    "range": "Time with {} at a logged extreme",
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
        return self.by_column.get(column) or self.by_column.get(unquoted(column), "")

    def amount(self, value: float, column: str) -> str:
        return with_unit(short(value), self.unit(column))

    def name(self, column: str) -> str:
        """Without the unit that ends it, unless only that tells it from another."""
        name = self._bare(unquoted(column))
        is_shared = sum(self._bare(other) == name for other in self.by_column) > 1
        return unquoted(column) if is_shared else name

    def names(self, columns: Iterable[str], count: int = MAX_NAMED) -> str:
        return listed(map(self.name, columns), count)

    def title(self, column: str) -> str:
        unit, name = self.unit(column), self._bare(column)
        return f"{name} ({unit})" if unit else column

    def per(self, above: str, below: str) -> str:
        """The unit of a gain, such as `°C per %`."""
        units = self.unit(above), self.unit(below)
        return " per ".join(unit or "unit" for unit in units) if any(units) else ""

    def ramp(self, response: Response) -> str:
        """An integrator's slope for a unit of the input, such as `0.02 m per % each min`."""
        name, size = time_unit(100 * self.period) if self.period else ("row", 1)
        rate, *ends = np.multiply(response.ramp_rate, response.sign * size / (self.period or 1))
        unit = self.per(response.state, response.input) or "for each unit"
        return f"{short(rate)} {unit} each {SINGULAR.get(name, name)} ({span(*sorted(ends))})"

    def lasting(self, rows: float) -> str:
        return duration(rows, self.period)

    def ahead(self, steps: np.ndarray) -> tuple[np.ndarray, str]:
        """As times for an axis, and its label."""
        if not self.period:
            return steps, "steps ahead"
        name, size = time_unit(steps.max() * self.period)
        return steps * self.period / size, f"{name} ahead"

    def label(self, figure: Figure) -> str:
        return LABELS[figure.kind].format(self.subject(figure))

    def subject(self, figure: Figure) -> str:
        """A limit becomes its breach, and a term that is only a column loses its quotes."""
        name = figure.name
        if figure.kind == "beyond":
            state, side, limit = name.rsplit(" ", 2)
            where = "above" if side == "<=" else "below"
            return f"{self.name(state)} {where} {with_unit(limit, self.unit(state))}"
        return self.name(name)

    def unit_of(self, figure: Figure) -> str:
        if figure.kind == "travel":
            return f"{self.unit(figure.name)} {'an hour' if self.period else 'a row'}".strip()
        return "%" if figure.is_share else self.unit(figure.name)

    def _bare(self, column: str) -> str:
        unit = self.unit(column)
        return column.removesuffix(f"({unit})").removesuffix(f"[{unit}]").strip() or column


def unquoted(term: str) -> str:
    """A term of the reward quotes a name that holds spaces."""
    return ast.literal_eval(term) if QUOTED.fullmatch(term) else term


def with_unit(text: str, unit: str) -> str:
    return f"{text}{'' if unit[:1] in ('', '%') else ' '}{unit}"


def listed(names: Iterable[str], count: int = MAX_NAMED) -> str:
    """`a`, `a and b`, or `a, b and c`."""
    words = list(dict.fromkeys(names))
    if len(words) > count + 1:
        words[count:] = [f"{len(words) - count} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 1000 else f"{value:.4g}"


def short(value: float) -> str:
    return number(float(f"{value:.3g}") + 0.0) if math.isfinite(value) else "?"


def span(first: float, last: float) -> str:
    """`a to b`, with the digits that tell them apart, up to six."""
    for digits in range(3, 7):
        ends = [float(f"{end:.{digits}g}") + 0.0 for end in (first, last)]
        if ends[0] != ends[1]:
            break
    texts = map(short, ends) if digits == 3 else (f"{end:,.12g}" for end in ends)
    return " to ".join(texts)


def percent(share: float) -> str:
    return f"{share:.0%}" if abs(share) >= 0.095 else f"{float(f'{100 * share:.1g}'):g}%"
