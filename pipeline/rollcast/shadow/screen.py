"""What a trial prints: a line for each row, and a summary."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from rollcast.importers.notes import counted
from rollcast.shadow.adviser import Advice
from rollcast.shadow.scoring import Facts
from rollcast.shadow.signals import Sample, format_time


class Screen:
    def __init__(
        self,
        names: Sequence[str],
        actions: Sequence[str],
        explain: Callable[[Facts], Iterable[str]],
    ) -> None:
        self.actions, self.explain = actions, explain
        self.columns = [names.index(name) for name in actions]
        self.statuses: Counter[str] = Counter()
        self.compared, self.distance = np.zeros((2, len(actions)))
        self.holds = True

    def show(self, sample: Sample, advice: Advice, score: Facts | str | None) -> None:
        """A `score` in words says why there is none yet."""
        actions = sample.values[self.columns]
        pairs = zip(self.actions, actions, advice.action, strict=True)
        parts = [f"{name} {_short(own)}, advice {_short(advised)}" for name, own, advised in pairs]
        parts.append(advice.status + (f" ({advice.in_words()})" if advice.remarks else ""))
        if isinstance(score, dict):
            parts.append("model holds" if score["holds"] else "model no longer holds")
            if score["holds"] != self.holds:
                self._tell(score)
        elif score:
            parts.append("model not scored")
        print(format_time(sample.time), *parts, sep=" | ", flush=True)
        self.statuses[advice.status] += 1
        self.compared += ~np.isnan(distance := np.abs(advice.action - actions))
        self.distance += np.nan_to_num(distance)

    def finish(self, score: Facts | str) -> bool:
        """It is false if the model no longer holds."""
        shares = ", ".join(f"{count:,} {status}" for status, count in self.statuses.most_common())
        print(f"{counted(self.statuses.total(), 'row')}: {shares or 'none was new'}.")
        for name, count, distance in zip(self.actions, self.compared, self.distance, strict=True):
            if count:
                print(
                    f"{name!r}: the advice was {distance / count:.3g} from the action on average."
                )
        if isinstance(score, str):
            print(f"The model has not been scored: {score}")
        else:
            self._tell(score)
        return self.holds

    def _tell(self, score: Facts) -> None:
        self.holds = score["holds"]
        print(*self.explain(score), sep="\n")


def _short(value: float) -> str:
    return "-" if np.isnan(value) else f"{value:.5g}"
