"""What every world model offers, whatever its kind."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rollcast.data.sequences import Batch
from rollcast.data.spec import Spec
from rollcast.plugins import kind_of, resolve_kind
from rollcast.storage.project import find_newest
from rollcast.storage.state import State
from rollcast.storage.tensors import read_state, write_state

if TYPE_CHECKING:
    from rollcast.models.forecast import Forecast

MODELS = {
    "ensemble": "rollcast.models.ensemble:EnsembleModel",
    "rssm": "rollcast.models.rssm.model:RssmModel",
    "delta": "rollcast.models.single.delta:DeltaModel",
    "history": "rollcast.models.single.history:HistoryModel",
    "latent": "rollcast.models.single.latent:LatentModel",
}


@dataclass(frozen=True)
class Draw:
    """How one step is taken: with the predicted noise or without, and which doubt to measure."""

    rng: torch.Generator
    sample: bool = False
    uncertainty: Literal["spread", "disagreement"] | None = None


class Prediction(NamedTuple):
    """One step ahead, in the data's units. A model leaves out what it cannot say."""

    observation: Tensor  # [..., O]: the predicted states, then the given outside inputs
    reward: Tensor | None = None  # [...]
    termination: Tensor | None = None  # [...], a probability
    uncertainty: Tensor | None = None  # [...], in deviations of the targets


class WorldModel(nn.Module, ABC):
    """A frozen model. A subclass takes `(spec, history, **config)`, so that it can be loaded."""

    members = 1

    def __init__(self, spec: Spec, history: int, **config: Any) -> None:
        super().__init__()
        self.spec = spec
        self.history = history
        self.config = config
        # Factors [steps ahead][state] on a forecast's deviation. The last holds from there on.
        self.band_factors: list[list[float]] = []

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @abstractmethod
    def start(self, window: Tensor) -> Any:
        """The carry after the recent rows in `window` (see `Timeline.windows`).

        From [B, window_size], each step draws a member per row. From [members, B, window_size],
        each member keeps its own trajectories.
        """

    @abstractmethod
    def step(
        self, carry: Any, action: Tensor, outside: Tensor, draw: Draw
    ) -> tuple[Any, Prediction]:
        """Apply the encoded `action`. `outside` holds the outside inputs of the next row."""

    def forecast(self, past: Any, future: Any) -> "Forecast":
        """The states in the `len(future)` rows that follow `past`, with their deviations.

        Rows are polars frames or mappings with the data's column names, or arrays. `past` holds
        states, actions and outside inputs, and `future` actions and outside inputs, in that order.
        If the last row of `past` has no action yet, the first one in `future` is taken there.
        """
        from rollcast.models.forecast import forecast_rows

        return forecast_rows(self, past, future)

    def film(self, batch: Batch, context: int) -> np.ndarray | None:
        """uint8 [T, B, H, W, C]: the first `context` images as seen, and the rest as imagined."""
        return None

    def description(self) -> State:
        """All that `model_like` needs."""
        return {
            "kind": kind_of(self, MODELS),
            "spec": self.spec.to_dict(),
            "history": self.history,
            "config": self.config,
            "band_factors": self.band_factors,
        }

    def save(self, folder: str | Path) -> None:
        """Write `model.json` and `model.safetensors`."""
        write_state(Path(folder), "model", self.description() | {"weights": self.state_dict()})


def model_like(description: State, source: str) -> WorldModel:
    """A frozen model that still lacks its weights. `source` is the file to blame."""
    kind = resolve_kind(description["kind"], MODELS, WorldModel, source)
    spec = Spec.from_dict(description["spec"])
    model: WorldModel = kind(spec, description["history"], **description["config"])
    model.band_factors = description["band_factors"]
    return model.requires_grad_(False)


def load_model(path: str | Path) -> WorldModel:
    """The model in a stage's folder, or a project's newest. Use it through `.forecast()`."""
    folder = find_newest(Path(path), "model.json", "model")
    state = read_state(folder, "model")
    model = model_like(state, str(folder / "model.json"))
    model.load_state_dict(state["weights"])
    return model
