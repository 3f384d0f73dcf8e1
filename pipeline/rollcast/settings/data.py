from typing import Literal

from rollcast.settings.fields import require_bounds, section, setting

# These hold names or cells as a file spells them, so 101 and true are text there.
ROLE_KEYS = ("time", "date", "episode", "reward", "terminated", "truncated")
TEXT_KEYS = (*ROLE_KEYS, "next_prefix", "time_format", "separator", "encoding", "sheet", "value")
ROLE_LISTS = ("states", "actions", "discrete", "outside", "setpoints")
LIST_KEYS = (*ROLE_LISTS, "names", "missing", "tag", "on_change", "unscreened", "continuous")
MAPPING_KEYS = ("test_columns", "levels", "missing_in")


@section
class DataSettings:
    files: tuple[str, ...] = setting(
        (), "files under data/ to import instead of collecting; * matches many", shown=True
    )

    time: str | None = setting(None, 'the column of times; null guesses, "" is none')
    date: str | None = setting(None, "the column of dates, if times stand apart; as time")
    episode: str | None = setting(None, "the column that tells runs apart; as time")
    states: tuple[str, ...] = setting((), "columns that the model predicts")
    actions: tuple[str, ...] = setting((), "columns that a policy chooses")
    discrete: tuple[str, ...] = setting((), "actions that take a few levels, such as on and off")
    continuous: tuple[str, ...] = setting((), "actions logged as 0 and 1 that may lie between")
    outside: tuple[str, ...] = setting((), "inputs that are neither predicted nor chosen")
    setpoints: tuple[str, ...] = setting((), "logged setpoints, which the model never sees")
    reward: str | None = setting(None, "the column of recorded rewards; as time")
    terminated: str | None = setting(None, "the flag of episodes that really ended; as time")
    truncated: str | None = setting(None, "the flag of episodes that were cut off; as time")
    next_prefix: str = setting("next_", 'marks columns of next observations; "" is none')

    tag: tuple[str, ...] | None = setting(
        None, "a long table's columns that name each reading; null guesses, [] is a wide table"
    )
    value: str | None = setting(None, "a long table's column of readings; null guesses")
    on_change: tuple[str, ...] | None = setting(
        None, "signals whose value stands until the next is recorded; null guesses"
    )

    test_share: float = setting(0.3, "the share of the data that tests the model", ge=0, lt=1)
    test_files: tuple[str, ...] = setting((), "files to test on, instead of that share")
    test_columns: dict[str, str] = setting({}, "for each column, the one to test on instead")

    action_low: tuple[float, ...] = setting((), "action limits; empty takes the recorded range")
    action_high: tuple[float, ...] = setting((), "the upper ends of those limits")
    acts_on: Literal["next_row", "own_row"] | None = setting(
        None, "the row whose state first shows the effect of a row's action; null guesses"
    )
    levels: dict[str, tuple[str, ...]] = setting({}, "for a column, its words for 0, 1, 2, ...")
    done_means: Literal["terminated", "truncated"] | None = setting(
        None, "what a flag called `done` stands for; null guesses"
    )

    period_s: float | None = setting(None, "seconds between rows; null measures them", gt=0)
    resample_s: float | None = setting(None, "combine rows into steps of this length", gt=0)
    max_gap: float = setting(1.5, "a step of more periods than this splits the episode", ge=1)
    missing: tuple[str, ...] = setting((), "codes of a dead sensor, such as -999 or Bad")
    missing_in: dict[str, tuple[str, ...]] = setting({}, "for a column, such codes of its own")
    unscreened: tuple[str, ...] = setting((), "columns whose spikes and dead codes are real")
    fill_rows: int = setting(0, "hold the last reading over up to this many rows", ge=0, le=10_000)
    repeated_times: Literal["refuse", "first", "last", "split"] = setting(
        "refuse", "which of the rows with one time counts; split starts an episode there"
    )

    time_unit: Literal["ns", "us", "ms", "s", "min", "h", "d"] | None = setting(
        None, "of times that are plain numbers; null guesses"
    )
    time_format: str | None = setting(None, "such as %d.%m.%Y %H:%M; null guesses")
    day_first: bool | None = setting(None, "whether 01/02/2024 is in February; null guesses")
    time_zone: str | None = setting(None, "of local times, such as Europe/Berlin; null guesses")

    encoding: str | None = setting(None, "such as utf-8 or latin-1; null guesses")
    separator: str | None = setting(
        None, "comma, semicolon, tab, space, pipe or one character; null guesses"
    )
    decimal: Literal["point", "comma"] | None = setting(None, "the decimal mark; null guesses")
    header_line: int | None = setting(None, "the line of names; 0 is none, null guesses", ge=0)
    first_line: int | None = setting(None, "the first line of data; null guesses", ge=1)
    names: tuple[str, ...] = setting((), "names for the columns, from the left")
    extra_fields: Literal["first", "last"] | None = setting(
        None, "which fields to drop from rows longer than the header; null guesses"
    )
    sheet: str | None = setting(None, "a workbook's sheet; null takes the fullest")

    def __post_init__(self) -> None:
        require_bounds(self.action_low, self.action_high)
        named = self.signals
        for index, name in enumerate(named):
            if name in named[:index]:
                raise ValueError(
                    f"states, actions, outside and setpoints name {name!r} twice. Give each column "
                    "one role, and write FILE:COLUMN where several files have that name."
                )
        if self.first_line and self.first_line <= (self.header_line or 0):
            raise ValueError(f"first_line is {self.first_line}; choose one after header_line.")

    def missing_codes(self, column: str) -> tuple[str, ...]:
        return self.missing + self.missing_in.get(column, ())

    @property
    def named_columns(self) -> tuple[str, ...]:
        return (*filter(None, [self.time]), *self.signals)

    @property
    def signals(self) -> tuple[str, ...]:
        return (*self.states, *self.all_actions, *self.outside, *self.setpoints)

    @property
    def all_actions(self) -> tuple[str, ...]:
        """A discrete column is an action, whether or not `actions` names it too."""
        return self.actions + tuple(name for name in self.discrete if name not in self.actions)
