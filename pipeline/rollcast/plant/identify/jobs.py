"""Work in pieces, which reports its progress and resumes after any piece."""

from collections.abc import Callable, Generator, Iterable
from typing import Any

from rollcast.progress import Progress

Work = Generator[Progress, None, Any]


class Jobs:
    """Does each piece of work once. A resumed fit finds in `done` what it had finished."""

    def __init__(self, done: dict[str, Any]) -> None:
        self.done = done
        self.begin("fits", 1)

    def begin(self, label: str, most: int) -> None:
        """Reports count the next pieces under this label. A search may need fewer than `most`."""
        self.label, self.most, self.first = label, most, len(self.done)

    def once(self, name: str, work: Callable[[], Iterable[Any]]) -> Work:
        """What `work` gives, as a list. That must hold only arrays and plain data."""
        if name not in self.done:
            self.done[name] = list(work())
            count = len(self.done) - self.first
            yield Progress(self.label, count, max(self.most, count))
        return self.done[name]
