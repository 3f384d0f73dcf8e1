from collections.abc import Sequence

from rollcast.errors import RollcastError, suggest
from rollcast.settings.fields import section, setting


@section
class EvaluateSettings:
    episodes: int = setting(100, "episodes in the environment", shown=True, ge=1, le=1_000_000)
    horizons: tuple[int, ...] = setting(
        (1, 5, 10, 20, 50), "steps ahead at which forecasts are scored", shown=True
    )
    first_seed: int = setting(20_000, "reset seed of the first episode", ge=20_000, le=10**9)
    copies: int = setting(50, "episodes played side by side, unless env.workers", ge=1, le=1024)
    max_steps: int = setting(10_000, "cuts episodes that have no time limit", ge=1)
    forecast_starts: int = setting(2500, "the most rows that forecasts start from", ge=1)
    verdict_steps: int = setting(100, "the longest stretch that the policy takes over", ge=1)
    units: dict[str, str] = setting({}, "for a column, its unit in the report; else the file's")
    map_states: tuple[str, ...] = setting((), "two states for a heat map of visits")
    cell_sizes: tuple[float, ...] = setting(
        (), "per state, the width that counts as one visited state; else a twentieth of its range"
    )

    def __post_init__(self) -> None:
        if len(self.map_states) not in (0, 2):
            raise ValueError(f"map_states is {list(self.map_states)}; name two states, or none.")
        if any(size <= 0 for size in self.cell_sizes):
            raise ValueError(f"cell_sizes is {list(self.cell_sizes)}; give numbers above 0.")
        if not self.horizons or not all(1 <= horizon <= 10_000 for horizon in self.horizons):
            raise ValueError(
                f"horizons is {list(self.horizons)}; list at least one, each from 1 to 10,000."
            )

    def check_units(self, columns: Sequence[str]) -> None:
        for name in (name for name in self.units if name not in columns):
            raise RollcastError(
                f"evaluate.units: there is no column {name!r}. {suggest(name, columns)}"
            )
