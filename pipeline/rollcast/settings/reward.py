from dataclasses import dataclass

from rollcast.settings.fields import REFERENCE, Section, setting


@dataclass(frozen=True, kw_only=True)
class RewardSettings(Section):
    function: str | None = setting(
        None, "module:function; null learns the recorded", shown=True, pattern=f"^{REFERENCE}$"
    )
    termination: str | None = setting(
        None, "module:function; null learns the recorded", shown=True, pattern=f"^{REFERENCE}$"
    )

    @property
    def is_given(self) -> bool:
        return self.function is not None
