"""How fast a warm start learns while it has fewer steps than the earlier run had."""

from rollcast.data.rollouts import Rollouts
from rollcast.storage.state import State, Stateful

MIN_SHARE = 0.03  # of the learning rates


class Pace(Stateful):
    """A good policy's first steps show few of the ways to fail.

    A model that is fully fitted to those alone forgets the rest, and a policy that is fully trained
    in it then exploits the gaps.
    """

    kept = ("steps", "share", "is_inherited")

    def __init__(self) -> None:
        self.steps = 0  # the most that any run behind these networks has had
        self.share = 1.0  # of its learning rates, that the last fit got
        self.is_inherited = False

    def start_from(self, state: State) -> None:
        """`state` is that of the earlier run's trainer or learner."""
        self.steps, self.is_inherited = state.get("pace", {}).get("steps", 0), True

    def share_for(self, rollouts: Rollouts) -> float:
        """Imported files get the full rates, since no more data may come."""
        self.steps, self.share = max(self.steps, rollouts.env_steps, 1), 1.0
        if self.is_inherited and not rollouts.source:
            self.share = max((rollouts.env_steps / self.steps) ** 2, MIN_SHARE)
        return self.share
