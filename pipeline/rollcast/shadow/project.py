"""What a trial needs to know of the project in the current folder."""

import math
from collections.abc import Mapping
from dataclasses import replace

from rollcast.data.rollouts import open_rollouts
from rollcast.errors import RollcastError
from rollcast.importers.files import find_files
from rollcast.importers.logs.reader import open_table, read_logs
from rollcast.importers.notes import taking_notes
from rollcast.settings.data import DataSettings
from rollcast.settings.reader import load_settings
from rollcast.shadow.signals import Signals
from rollcast.workflow.loaders import load_policy


class ShadowedProject:
    """The signals are the policy's inputs and actions, and all else that retraining needs."""

    def __init__(self, setpoints: Mapping[str, str]) -> None:
        """`setpoints` fixes those that the project's logs lack."""
        settings = load_settings()
        if not (given := settings.data).states:
            raise RollcastError(
                "a shadow trial needs a project that has learned from a plant's log. Make one with "
                "`rollcast init DIR --from LOG --state ...`."
            )
        self.policy, known = load_policy("."), open_rollouts(".")
        spec, logged = self.policy.spec, (*known.spec.observed, *known.setpoints)
        unlogged = [name for name in spec.observed if name not in logged]
        self.fixed = {name: _number(name, text, unlogged) for name, text in setpoints.items()}
        live = (*known.setpoints, *(name for name in unlogged if name not in self.fixed))
        names = (*known.spec.observed, *live, *spec.action_names)
        levels = _levels(given)
        self.signals = Signals(
            names=names + ("reward",) * known.spec.has_reward,
            period=spec.period_s,
            missing={name: given.missing_codes(name) for name in names},
            levels=levels,
            only_words=levels.keys() - given.levels.keys(),
        )
        discrete = tuple(action.name for action in spec.actions if action.levels)
        self.data = replace(
            given,
            actions=spec.action_names,
            discrete=discrete,
            setpoints=live,
            levels=levels,
            acts_on=known.spec.acts_on,  # type: ignore[arg-type]
        )
        self.bridge_steps = settings.policy.bridge_steps
        # In periods, a gap that neither the policy nor an import takes for one run.
        self.pause = math.ceil(max(self.bridge_steps, given.max_gap, given.fill_rows)) + 2


def _number(name: str, text: str, unlogged: list[str]) -> float:
    if name not in unlogged:
        raise RollcastError(
            f"--setpoint: {name!r} is not a setpoint that the project's log lacks "
            f"({', '.join(unlogged) or 'there is none'}). The others are read from the plant."
        )
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise RollcastError(f"--setpoint {name}={text} is no number. Give one such as 21.5.")


def _levels(data: DataSettings) -> dict[str, tuple[str, ...]]:
    """Words that `data.levels` does not list are numbered by the project's files."""
    if not set(data.discrete) <= set(data.levels):
        with taking_notes(is_logged=False):
            paths = find_files(data.files + data.test_files, "files")
            data = read_logs([open_table(path, data) for path in paths], data)[1]
    return {
        name: tuple(word.strip().lower() for word in words) for name, words in data.levels.items()
    }
