from typing import Any

from rollcast.errors import suggest
from rollcast.settings.expression import ColumnReference, columns_in, parse
from rollcast.settings.fields import REFERENCE, section, setting
from rollcast.settings.installed import Faceplate
from rollcast.settings.limits import LARGEST, Limit, parse_limits


@section
class RewardSettings:
    expression: str | None = setting(None, "such as -abs(temp - 21) - 0.01 * heat", shown=True)
    function: str | None = setting(
        None, "module:function; null learns the recorded", shown=True, pattern=f"^{REFERENCE}$"
    )
    termination: str | None = setting(
        None, "module:function; null learns the recorded", shown=True, pattern=f"^{REFERENCE}$"
    )
    track: dict[str, float | str] = setting({}, "for a state, its setpoint: a number or a name")
    weights: dict[str, float] = setting({}, "for a tracked state, a factor on its error")
    zones: dict[str, float] = setting({}, "for a tracked state, the distance that is no error")
    limits: tuple[str, ...] = setting((), "soft limits on states, such as [level <= 15 rank 1]")
    speed: float = setting(1.0, "above 1 tracks faster, and below 1 more calmly", ge=0.01, le=100)
    installed: dict[str, dict[str, Any]] = setting(
        {}, "for a tracked state, its present PID, as in {temp: {action: steam, gain: 1.2}}"
    )

    def __post_init__(self) -> None:
        if self.is_control and self.function is not None:
            raise ValueError(
                "function cannot be added to reward.track or reward.limits. Write it as "
                "reward.expression."
            )
        if self.bounds and not self.track and self.expression is None:
            raise ValueError("limits need something to aim for. Add reward.track or an expression.")
        self._check_priorities()
        self._check_installed()
        if self.expression is None:
            return
        if self.function is not None:
            raise ValueError("expression and reward.function are both set. Set one to null.")
        try:
            parse(self.expression)
        except ValueError as error:
            raise ValueError(f"expression {error}") from None

    def _check_priorities(self) -> None:
        for key, least, most in (("weights", 0.01, 100), ("zones", 0, LARGEST)):
            for state, value in getattr(self, key).items():
                if state not in self.track:
                    raise ValueError(f"{key} names {state!r}. Name a state of reward.track.")
                if not least <= value <= most:
                    raise ValueError(f"{key} has {value:g} for {state}; choose {least} to {most}.")

    def _check_installed(self) -> None:
        for state in (state for state in self.installed if state not in self.track):
            advice = suggest(state, list(self.track)) if self.track else ""
            raise ValueError(f"installed names {state!r}. Name a state of reward.track. {advice}")
        actions = [self.faceplate(state).action for state in self.installed]
        for action in (action for action in actions if action and actions.count(action) > 1):
            raise ValueError(f"installed has several loops on {action!r}. Keep one of them.")

    def faceplate(self, state: str) -> Faceplate:
        return Faceplate.of(state, self.installed.get(state, {}))

    @property
    def columns(self) -> list[ColumnReference]:
        """Those that the expression reads."""
        return [] if self.expression is None else list(columns_in(parse(self.expression)))

    @property
    def is_given(self) -> bool:
        return self.expression is not None or self.function is not None or self.is_control

    @property
    def is_control(self) -> bool:
        return bool(self.track or self.limits)

    @property
    def bounds(self) -> list[Limit]:
        return parse_limits(self.limits)

    @property
    def priorities(self) -> list[int]:
        """For each of `bounds`, how many of the ranks in use lie below its own."""
        ranks = [limit.rank for limit in self.bounds]
        return [len({other for other in ranks if other > rank}) for rank in ranks]

    @property
    def setpoint_names(self) -> tuple[str, ...]:
        """Those that `act` is given."""
        return tuple(dict.fromkeys(name for name in self.track.values() if isinstance(name, str)))
