"""Reads an installed PID, as its faceplate gives it."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from rollcast.errors import suggest

CHOICES = {"form": ("standard", "series", "parallel"), "time_unit": ("s", "min")}
SPANS = "span", "action_span"
SMALLEST, LARGEST = 1e-12, 1e12


class Faceplate(NamedTuple):
    """In the parallel form, `integral` and `derivative` are gains, and otherwise times."""

    action: str | None = None  # None if it gives only the spans
    form: str = "standard"
    gain: float = 0.0  # with a span, in percent of the action's for a percent of the state's
    band: float = 0.0
    integral: float = 0.0  # 0 for none
    derivative: float = 0.0
    time_unit: str = "s"
    span: float | None = None
    action_span: float = 100.0

    @classmethod
    def of(cls, state: str, given: Mapping[str, Any]) -> "Faceplate":
        """Raises ValueError, with a phrase that begins with the key."""
        place = f"installed.{state}"
        for key, value in given.items():
            if key not in cls._fields:
                raise ValueError(f"{place} has no key {key!r}. {suggest(key, cls._fields)}")
            if advice := _advice(key, value):
                raise ValueError(f"{place}.{key} is {value!r}. {advice}")
        found = cls(**given)
        is_tuned = given.keys() - SPANS
        if is_tuned and not (found.action and bool(found.gain) != bool(found.band)):
            raise ValueError(f"{place} needs its action, and either its gain or its band.")
        if (found.band or "action_span" in given) and not found.span:
            raise ValueError(f"{place} needs a span, which is the width of the sensor's range.")
        return found

    @property
    def scaling(self) -> float | None:
        """What turns a gain in the plant's units into one in percent for percent."""
        return self.span and self.span / self.action_span

    def standard(self) -> tuple[float, float, float]:
        """The size of the gain in the plant's units, and the two times in seconds."""
        gain = abs(self.gain) or 100 / self.band
        integral, derivative = self.integral or math.inf, self.derivative
        if self.form == "parallel":
            integral, derivative = gain / integral or math.inf, derivative / gain
        elif self.form == "series":
            factor = 1 + derivative / integral
            gain, integral, derivative = gain * factor, integral * factor, derivative / factor
        seconds = 60 if self.time_unit == "min" else 1
        return gain / (self.scaling or 1), seconds * integral, seconds * derivative


def _advice(key: str, value: Any) -> str:
    if key == "action":
        return "" if isinstance(value, str) else "Give the action's name, in quotes."
    if key in CHOICES:
        return "" if value in CHOICES[key] else f"Give {' or '.join(CHOICES[key])}."
    is_term = key in ("integral", "derivative")
    if isinstance(value, int | float) and not isinstance(value, bool):
        size = abs(value) if key == "gain" else value
        is_sound = SMALLEST <= size <= LARGEST or (is_term and not size)
        return "" if is_sound else f"Give a number above 0{', or 0 for none' * is_term}."
    if key in SPANS:
        return "Give the width of the range as one number, such as 150 for 50 to 200."
    times = " A time is in seconds unless time_unit is min, and 0 is none." * is_term
    return f"Give a number with no unit, and with a decimal point.{times}"
