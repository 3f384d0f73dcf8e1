"""The user's own reward and termination. They are applied when sampling, and never stored."""

from torch import Tensor

from rollcast.data.spec import Spec
from rollcast.data.transitions import newest
from rollcast.errors import RollcastError, describe
from rollcast.goals.formula import Formula
from rollcast.plugins import resolve
from rollcast.settings.reward import RewardSettings


class Goal:
    """Each method takes any leading dimensions, and falls back on what the data or model says."""

    def __init__(self, settings: RewardSettings, spec: Spec) -> None:
        if settings.is_control:  # its expression is only a term of what `Tracking` makes
            settings = RewardSettings(termination=settings.termination)
        self.settings, self.spec = settings, spec
        reward, termination = settings.function, settings.termination
        self._reward = reward and _UserFunction(reward, "reward.function")
        self._formula = None if settings.expression is None else Formula(settings.expression, spec)
        self._termination = termination and _UserFunction(termination, "reward.termination")

    @property
    def has_reward(self) -> bool:
        return self.spec.has_reward or bool(self._reward or self._formula)

    @property
    def is_given(self) -> bool:
        return bool(self._reward or self._formula or self._termination)

    @property
    def history(self) -> int:
        """The rows of a window that the reward reads."""
        columns = self._formula.places if self._formula else ()
        return 1 + max([0, *(column.back for column in columns)])

    def reward(
        self, window: Tensor, action: Tensor, next_observation: Tensor, default: Tensor | None
    ) -> Tensor:
        if self._formula:
            return self._formula(window, action, next_observation)
        if self._reward:
            return self._reward(newest(window, len(self.spec.observed)), action, next_observation)
        if default is None:
            raise RollcastError("the model predicts no reward. Give one in the section `reward`.")
        return default

    def termination(self, next_observation: Tensor, default: Tensor | None) -> Tensor:
        if self._termination:
            return self._termination(next_observation)
        shape = next_observation.shape[:-1]
        return next_observation.new_zeros(shape) if default is None else default


class _UserFunction:
    def __init__(self, reference: str, key: str) -> None:
        self.function, self.label = resolve(reference, key), f"{key} {reference}"

    def __call__(self, *arguments: Tensor) -> Tensor:
        """The user always sees [B, columns], so that `rows[:, 0]` means what it seems to."""
        shape = arguments[0].shape[:-1]
        try:
            result = self.function(*(rows.flatten(0, -2) for rows in arguments))
        except Exception as error:
            raise RollcastError(
                f"{self.label} raised {describe(error)}. It is called with {len(arguments)} torch "
                "tensor(s) of shape [rows, columns], and must use torch's operations."
            ) from error
        if not isinstance(result, Tensor) or result.numel() != shape.numel():
            found = f"shape {list(result.shape)}" if isinstance(result, Tensor) else type(result)
            raise RollcastError(
                f"{self.label} returned {found} for {shape.numel()} rows. Return a torch tensor "
                "with one value per row."
            )
        return result.reshape(shape).to(arguments[0].dtype)
