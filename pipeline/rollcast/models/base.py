"""What every world model offers, whatever its kind."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rollcast.data.rollouts import Rollouts
from rollcast.data.sequences import Batch
from rollcast.data.spec import Spec
from rollcast.data.transitions import newest, slide
from rollcast.errors import RollcastError, install_advice
from rollcast.maths.reduction import reduced
from rollcast.models.forecast import Forecast, last_inputs, read_rows
from rollcast.models.termination import TerminationNet
from rollcast.nets.device import device_of, generator
from rollcast.plant.system import StateSpace, observer_form
from rollcast.plugins import kind_of, resolve_kind
from rollcast.settings.kinds import MODELS as KINDS
from rollcast.storage.migrations import migrate_model
from rollcast.storage.project import find_newest
from rollcast.storage.state import State
from rollcast.storage.tensors import read_state, write_state

if TYPE_CHECKING:
    from scipy import signal

    import control

MODELS = {kind.blocks[0]: kind.stores for kind in KINDS.values() if kind.stores}
MODELS["process"] = "rollcast.plant.identify.process.model:ProcessModel"
MODELS["with setpoints"] = "rollcast.models.setpoints:WithSetpoints"
PARTICLES_PER_MEMBER = 64
# Fits to fewer rows, each stored in a folder of that name: all but the test part, and all but the
# newest log.
TESTED, FORMER = "tested", "former"


@dataclass(frozen=True)
class Draw:
    """How one step is taken: with the predicted noise or without, and which uncertainty to give."""

    rng: torch.Generator
    sample: bool = False
    uncertainty: Literal["spread", "disagreement"] | None = None
    averaged: bool = False  # asks an ensemble for its members' mean, and not for one member's


class Prediction(NamedTuple):
    """One step ahead, in the data's units. A model leaves out what it cannot say."""

    observation: Tensor  # [..., O]: the predicted states, then the given outside inputs
    reward: Tensor | None = None  # [...]
    termination: Tensor | None = None  # [...], a probability
    uncertainty: Tensor | None = None  # [...], in standard deviations of the targets


class Review(NamedTuple):
    """What a judge knows of its own limits on a log. Each sentence keeps the verdict open."""

    first_row: int = 0  # from here on, the log shows the plant as it is now
    invalid: tuple[str, ...] = ()  # why the model does not describe the plant
    unsupported: tuple[str, ...] = ()  # why the data could support no policy
    unknown_effects: tuple[tuple[str, str], ...] = ()  # an action, and why no policy may move it
    is_validated: bool = False  # these findings take the place of the general tests


class WorldModel(nn.Module, ABC):
    """A frozen model. A subclass takes `(spec, history, **config)`, so that it can be loaded."""

    members = 1
    is_linear = False  # a linear judge's members part wherever the log hides an action's effect
    has_row_carry = False  # its carry is a tensor with a row for each window, so it can be copied
    held_states: tuple[int, ...] = ()  # those whose repeated values are no new readings
    derived = 0  # how many of the last states follow from the others, so that nothing reads them
    longest_past = 0  # the most rows of a past that `open_loop` reads, if more than `history`

    def __init__(self, spec: Spec, history: int, **config: Any) -> None:
        super().__init__()
        self.spec = spec
        self.history = history
        self.config = config
        # Factors [steps ahead][state] on a forecast's deviation. The last holds from there on.
        self.band_factors: list[list[float]] = []
        self.selection: State = {}  # the candidates that it was chosen from, if it was
        self.earlier: dict[str, WorldModel] = {}  # by name, and no part of its weights

    @property
    def tested(self) -> "WorldModel":
        """The model as it was before it learned from the test part. Itself, if it never did."""
        return self.earlier.get(TESTED, self).to(self.device)

    def predictor(self) -> "WorldModel":
        """The same mean for less work, without the members that only tell its uncertainty."""
        return self

    @property
    def device(self) -> torch.device:
        return device_of(self)

    def start(self, window: Tensor) -> Any:
        """The carry after the recent rows in `window` (see `Timeline.windows`).

        From [B, window_size], each step draws a member per row. From [members, B, window_size],
        each member keeps its own trajectories.
        """
        return window

    def observe(self, carry: Any, action: Tensor, observation: Tensor) -> Any:
        """The carry once the encoded `action` has really led to `observation`.

        A model whose carry is not the window overrides this together with `start`.
        """
        return slide(carry, action, observation)

    @abstractmethod
    def step(
        self, carry: Any, action: Tensor, outside: Tensor, draw: Draw
    ) -> tuple[Any, Prediction]:
        """Apply the encoded `action`. `outside` holds the outside inputs of the next row."""

    def forecast(self, past: Any, future: Any) -> Forecast:
        """The states in the `len(future)` rows that follow `past`, with standard deviations.

        Rows are polars frames or mappings with the data's column names, or arrays. `past` holds
        states, actions and outside inputs, and `future` actions and outside inputs, in that order.
        If the last row of `past` has no action yet, the first one in `future` is taken there.
        """
        rows = read_rows(self.spec, self.history, past, future, self.longest_past)
        mean, std = self.open_loop(*rows, particles=PARTICLES_PER_MEMBER)
        return Forecast(self.spec.states, mean[:, 0], std[:, 0])

    def linearize(self, past: Any) -> "signal.StateSpace":
        """The model at the end of `past`, as a discrete system in deviations from that point.

        Its inputs are the actions and then the outside inputs, and its outputs are the states. A
        discrete action has an input for each of its levels, which is 1 while that level holds. The
        system names them in `input_names` and `output_names`.
        """
        held = last_inputs(self.spec, past)
        window, actions, _ = read_rows(self.spec, self.history, past, held, self.longest_past)
        return self.local_model(window, actions[0]).to_scipy(self.spec)

    def to_control(self, past: Any) -> "control.StateSpace":
        """`linearize` for python-control, without the states that hardly show."""
        if not find_spec("control"):
            raise RollcastError(f"to_control needs python-control. {install_advice('control')}")
        import control

        whole = self.linearize(past)
        # It keeps the point for the signals of subsystems.
        inputs, outputs = (
            [name.replace(".", "_") for name in names]
            for names in (whole.input_names, whole.output_names)
        )
        matrices = reduced(whole.A, whole.B, whole.C, whole.D)
        return control.ss(*matrices, whole.dt, inputs=inputs, outputs=outputs)

    def local_model(self, window: np.ndarray, action: np.ndarray) -> StateSpace:
        """At a window [1, F] and an encoded action [1, A], in deviations and in the data's units.

        Its inputs are a row's outside inputs and action. Here, it is the mean's slopes as ARX.
        """
        states, observed = len(self.spec.states), len(self.spec.observed)

        def predict(row: Tensor) -> Tensor:
            rows = row.expand(self.members, 1, -1)
            past, taken = rows.split([window.shape[1], action.shape[1]], dim=-1)
            outside = newest(past, observed)[..., states:]
            prediction = self.step(self.start(past), taken, outside, Draw(generator(0)))[1]
            return prediction.observation[:, 0, :states].mean(dim=0)

        row = torch.from_numpy(np.hstack([window, action])[0]).to(self.device)
        slopes = torch.autograd.functional.jacobian(predict, row).cpu().double().numpy()
        return observer_form(slopes.T.reshape(self.history, -1, states))

    def estimate(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From what each member says [members, ...], the model's answer and its standard error."""
        error = values.std(axis=0, ddof=1) if len(values) > 1 else np.nan * values[0]
        return values.mean(axis=0), error

    @torch.no_grad()
    def member_runs(
        self, windows: np.ndarray, actions: np.ndarray, outside: np.ndarray
    ) -> np.ndarray:
        """As `open_loop`, but each member's noiseless trajectory [members, T, N, S]."""
        draw, states = Draw(generator(0, "forecast")), []
        carry = self.start(self._spread(windows, 1))
        for action, given in zip(self._spread(actions, 1), self._spread(outside, 1), strict=True):
            carry, prediction = self.step(carry, action, given, draw)
            states.append(prediction.observation[..., : len(self.spec.states)])
        return torch.stack(states, dim=1).cpu().numpy()

    def open_loop(
        self,
        windows: np.ndarray,
        actions: np.ndarray,
        outside: np.ndarray,
        particles: int,
        seed: int = 0,
    ) -> tuple[np.ndarray, np.ndarray]:
        """windows [N, F], encoded actions and outside inputs [T, N, .] -> mean, std [T, N, S].

        The mean averages each member's noiseless trajectory. The standard deviation is that of
        `particles` noisy trajectories per member around it, so it holds noise and disagreement.
        """
        mean, std = self.simulate(windows, actions, outside, particles, seed)
        if self.band_factors:
            factors = np.array(self.band_factors, np.float32)
            std = std * factors[np.minimum(np.arange(len(std)), len(factors) - 1), None]
        return mean, std

    @torch.no_grad()
    def simulate(
        self,
        windows: np.ndarray,
        actions: np.ndarray,
        outside: np.ndarray,
        particles: int,
        seed: int,
    ) -> tuple[np.ndarray, np.ndarray]:
        """`open_loop` before the bands' calibration."""
        rng, spread = generator(seed, "forecast"), self._spread
        count, states = len(windows), len(self.spec.states)
        quiet, noisy = self.start(spread(windows, 1)), self.start(spread(windows, particles))
        means, stds = [], []
        for action, given in zip(actions, outside, strict=True):
            quiet, centre = self.step(quiet, spread(action, 1), spread(given, 1), Draw(rng))
            inputs = spread(action, particles), spread(given, particles)
            noisy, cloud = self.step(noisy, *inputs, Draw(rng, sample=True))
            means.append(centre.observation[..., :states].mean(dim=0))
            offsets = cloud.observation[..., :states].reshape(-1, count, states) - means[-1]
            stds.append(offsets.square().mean(dim=0).sqrt())
        return torch.stack(means).cpu().numpy(), torch.stack(stds).cpu().numpy()

    def _spread(self, rows: np.ndarray, copies: int) -> Tensor:
        """[..., N, .] -> [..., members, copies * N, .]."""
        tensor = torch.as_tensor(rows, device=self.device).tile(copies, 1).unsqueeze(-3)
        return tensor.expand(*rows.shape[:-2], self.members, -1, -1)

    def add_termination(self, classifier: TerminationNet) -> None:
        """It then speaks wherever `step` predicts no termination."""
        self.termination = classifier

    def _has_classifier(self) -> bool:
        return isinstance(getattr(self, "termination", None), TerminationNet)

    def termination_of(self, observation: Tensor) -> Tensor | None:
        if not self._has_classifier():
            return None
        # A policy would otherwise climb the classifier's steep and arbitrary slopes.
        return self.termination(observation.detach()).sigmoid()

    def review(self, rollouts: Rollouts) -> Review:
        """Asked of a judge, about the log that it was fitted to."""
        return Review()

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
            "selection": self.selection,
            "has_termination": self._has_classifier(),
        }

    def whole_state(self) -> State:
        """All that `model_from` needs."""
        return self.description() | {"weights": self.state_dict()}

    def save(self, folder: str | Path) -> None:
        """Write `model.json` and `model.safetensors`, and its earlier fits in folders below."""
        write_state(Path(folder), "model", self.whole_state())
        for name, model in self.earlier.items():
            model.save(Path(folder) / name)


def model_like(description: State, source: str) -> WorldModel:
    """A frozen model that still lacks its weights. `source` is the file to blame."""
    description = migrate_model(description)
    kind = resolve_kind(description["kind"], MODELS, WorldModel, source)
    spec = Spec.from_dict(description["spec"])
    model: WorldModel = kind(spec, description["history"], **description["config"])
    model.band_factors = description["band_factors"]
    model.selection = description["selection"]
    if description["has_termination"]:
        model.add_termination(TerminationNet(len(spec.observed)))
    return model.requires_grad_(False)


def model_from(state: State, source: str) -> WorldModel:
    model = model_like(state, source)
    model.load_state_dict(state["weights"])
    return model


def load_model(path: str | Path) -> WorldModel:
    """The model in a stage's folder, or a project's newest. Use it through `.forecast()`."""
    folder = find_newest(Path(path), "model.json", "model")
    model = model_from(read_state(folder, "model"), str(folder / "model.json"))
    names = [name for name in (TESTED, FORMER) if (folder / name / "model.json").exists()]
    model.earlier = {name: load_model(folder / name) for name in names}
    return model
