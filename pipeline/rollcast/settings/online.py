from rollcast.errors import RollcastError
from rollcast.settings.fields import section, setting


@section
class OnlineSettings:
    rounds: int = setting(0, "rounds after the first pass; 0 stays offline", shown=True, ge=0)
    env_steps: int | None = setting(
        None, "go online up to this many real steps in all; it needs no rounds", ge=1
    )
    steps_per_round: int = setting(200, "environment steps per round", shown=True, ge=1)
    model_updates: int = setting(200, "the most gradient steps per network and fit", ge=1)
    policy_updates: int = setting(100, "policy updates per fit", ge=1)
    train_ratio: float | None = setting(
        None, "rows that the model replays per environment step; replaces both counts", gt=0
    )
    model_every: int = setting(1, "fit the model every nth round", ge=1)
    gradient_every: int | None = setting(
        None, "the same for ddppo's gradient ensemble; null follows model_every", ge=1
    )
    policy_every: int = setting(1, "fit the policy every nth round", ge=1)
    max_rows: int | None = setting(None, "beyond this, drop the oldest finished episodes", ge=1)
    evaluate_every: int | None = setting(None, "score the policy every nth round", shown=True, ge=1)
    evaluate_episodes: int = setting(10, "episodes per such score", ge=1, le=10_000)
    target_return: float | None = setting(None, "stop once such a score reaches this")

    def __post_init__(self) -> None:
        if self.target_return is not None and self.evaluate_every is None:
            raise ValueError("target_return needs scores. Set evaluate_every too, such as to 1.")

    @property
    def is_on(self) -> bool:
        return bool(self.rounds or self.env_steps)

    def max_rounds(self, first_steps: int) -> int:
        """Whole rounds only, so that a higher budget continues a lower one."""
        if self.env_steps is None:
            return self.rounds
        fitting = (self.env_steps - first_steps) // self.steps_per_round
        if fitting < 1:
            raise RollcastError(
                f"online.env_steps is {self.env_steps:,}, and the first pass takes {first_steps:,}."
                f" Raise it to {first_steps + self.steps_per_round:,} or more, or set it to null."
            )
        return min(fitting, self.rounds or fitting)
