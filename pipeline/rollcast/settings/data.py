from dataclasses import dataclass

from rollcast.settings.fields import Section, require_bounds, setting


@dataclass(frozen=True, kw_only=True)
class DataSettings(Section):
    files: tuple[str, ...] = setting(
        (), "files under data/ to import instead of collecting; * matches many", shown=True
    )
    test_share: float = setting(0.3, "the last share of the files, kept for testing", ge=0, lt=1)
    action_low: tuple[float, ...] = setting((), "action limits; empty takes the recorded range")
    action_high: tuple[float, ...] = setting((), "the upper ends of those limits")

    def __post_init__(self) -> None:
        require_bounds(self.action_low, self.action_high)
