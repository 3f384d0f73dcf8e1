"""The figures of one column, gathered a chunk at a time."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rollcast.importers.notes import counted, problem

DEAD_SENSOR_CODES = (-999, -999.9, -9999, -99999, -32768, 9999, 32767, 65535, 9.9e37, -9.9e37)


@dataclass
class Tally:
    name: str
    role: str | None
    numbers: int = 0
    missing: int = 0
    texts: int = 0
    first_text: str = ""
    low: float = math.inf
    high: float = -math.inf
    mean: float = 0.0

    def add(self, values: np.ndarray, texts: int = 0) -> "Tally":
        """`values` has NaN for each missing reading, and for each of the `texts`."""
        finite = values[np.isfinite(values)]
        self.missing += len(values) - len(finite) - texts
        self.texts += texts
        if len(finite):
            self.numbers += len(finite)
            self.low = min(self.low, float(finite.min()))
            self.high = max(self.high, float(finite.max()))
            share = len(finite) / self.numbers
            mean = float(np.sum(finite / np.float64(len(finite))))  # a plain sum may overflow
            self.mean = self.mean * (1 - share) + mean * share
        return self

    def note_problems(self, path: Path) -> None:
        if self.numbers > self.texts > 0:
            cells = counted(self.texts, "cell")
            problem(path, f"{self.name!r} has text in {cells}, first {self.first_text}.")
        if self.missing and not self.role:
            problem(path, f"{self.name!r} lacks {counted(self.missing, 'reading')}.")
        if self.low == self.high and self.role in ("state", "action", "discrete"):
            problem(path, f"{self.name!r} never changes, so nothing can be learned of it.")
        for code in DEAD_SENSOR_CODES if self.role not in ("time", "episode") else ():
            # A counter that ends at 9999 has its mean halfway; a dead sensor stands far out.
            other = self.low if code == self.high else self.high
            if code in (self.low, self.high) and abs(code - self.mean) > 2 * abs(other - self.mean):
                problem(path, f"{code} in {self.name!r} may mark a dead sensor (data.missing).")

    def facts(self) -> dict[str, Any]:
        figures = {"min": self.low, "max": self.high, "mean": self.mean}
        shown = figures if self.numbers > self.texts else dict.fromkeys(figures)
        return {"name": self.name, "role": self.role, **shown, "missing": self.missing}
