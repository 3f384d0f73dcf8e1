"""Small CSV tables: learning curves and the data behind plots."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rollcast.storage.state import Stateful

CURVES_FILE = "curves.csv"


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerows([as_text(cell) for cell in row] for row in (header, *rows))


def as_text(cell: Any) -> Any:
    """Keep a spreadsheet from running a user's column name as a formula."""
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_formula else cell


class Curves(Stateful):
    """Named series of `(step, value)`: the record that MLflow mirrors."""

    kept = ("steps", "values")

    def __init__(self) -> None:
        self.steps: dict[str, list[int]] = {}
        self.values: dict[str, list[float]] = {}

    def add(self, step: int, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            self.steps.setdefault(name, []).append(step)
            self.values.setdefault(name, []).append(float(f"{value:.7g}"))

    def series(self, name: str) -> list[tuple[int, float]]:
        return list(zip(self.steps.get(name, ()), self.values.get(name, ()), strict=True))

    def points(self) -> list[tuple[str, int, float]]:
        return [(name, *point) for name in self.steps for point in self.series(name)]

    def save(self, folder: Path) -> None:
        if self.steps:
            write_csv(folder / CURVES_FILE, ("name", "step", "value"), self.points())

    @classmethod
    def load(cls, folder: Path) -> "Curves":
        curves = cls()
        if (folder / CURVES_FILE).exists():
            with (folder / CURVES_FILE).open(newline="", encoding="utf-8") as file:
                for row in csv.DictReader(file):
                    curves.add(int(row["step"]), {row["name"]: float(row["value"])})
        return curves
