from dataclasses import dataclass

from rollcast.settings.fields import REFERENCE, Section, setting


@dataclass(frozen=True, kw_only=True)
class RewardSettings(Section):
    expression: str | None = setting(None, "such as -abs(temp - 21) - 0.01 * heat", shown=True)
    function: str | None = setting(
        None, "module:function; null learns the recorded", shown=True, pattern=f"^{REFERENCE}$"
    )
    termination: str | None = setting(
        None, "module:function; null learns the recorded", shown=True, pattern=f"^{REFERENCE}$"
    )

    @property
    def is_given(self) -> bool:
        return self.expression is not None or self.function is not None
