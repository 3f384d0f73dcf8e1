"""All that a log says of a plant as a process model. It is what the model's file holds."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from rollcast.data.spec import Spec
from rollcast.plant.identify.process.transfer import DELAY, HIGHEST, LEAK, LOWEST, RATE, SIZE

MAX_MISFIT = 0.1
MARKED = 0.25  # a change, as a share of a gain or a dead time
SHARP = 0.05  # a standard error, as a share of the effect
CLEAR = 2.0  # standard errors
# The vaguer a term, the less the log could show of its form. It then scatters more than the
# covariance of the chosen form says.
VAGUE, MAX_WIDENING = 0.2, 1.5
MAX_LOG_FACTOR = 3.0
SLIGHT_GAIN = 0.15  # in standard units


@dataclass(frozen=True, eq=False)
class Findings:
    """For S states, m inputs and P terms, in standard units and rows."""

    scales: np.ndarray  # [2, S + m]: the mean and deviation of each column
    pairs: np.ndarray  # [P, 2]: the state and the input of each term
    parameters: np.ndarray  # [P, SIZE], of the plant at the end of the log
    covariance: np.ndarray  # [P * SIZE, P * SIZE]
    balances: np.ndarray  # [P]: the input at which an integrator rests, or else 0
    former: np.ndarray  # [P, SIZE], of the plant at its start
    change: np.ndarray  # [S, 2]: the rows at which a state's change began and ended, or else -1
    unused: np.ndarray  # [S, m, 2]: the gain that an input with no term may have, and its error
    valves: np.ndarray  # [m, 2]: each input's `Stiction`
    disturbances: np.ndarray  # [S, 2, order]: each state's `Arma`
    is_loaded: np.ndarray  # [S]: it integrates, under a load that wanders
    # [4, S]: the disturbance's mean and drift, and the deviations of its innovations and of a step.
    levels: np.ndarray
    spacing: np.ndarray  # [S]: rows from one reading to the next, if the log holds or skips some
    periods: np.ndarray  # [S]: of an angle, in its own units, or else 0
    misfit: np.ndarray  # [S]: the share of the errors' variance that some input would still explain
    is_sampled: np.ndarray  # [S]: the sensor itself is that slow, and not only the log

    @cached_property
    def errors(self) -> np.ndarray:
        """[P, SIZE]: the parameters' standard errors."""
        return np.sqrt(self.covariance.diagonal().clip(0)).reshape(-1, SIZE)

    @cached_property
    def corners(self) -> np.ndarray:
        """[P]: the leak plus the frequency at which a term is known best.

        The rate over this is nearly the gain of a quick plant, and the ramp rate of a slow one.
        """
        places = SIZE * np.arange(len(self.parameters))
        rate, leak = self.parameters[:, RATE] + 1e-30, self.parameters[:, LEAK]
        shared, variance = (self.covariance[places + p, places + LEAK] for p in (RATE, LEAK))
        return 1 / (shared / rate / (variance + 1e-30)).clip(1e-6, 1 / (leak + 1e-9))

    @cached_property
    def doubts(self) -> np.ndarray:
        """[P]: the standard error of each term's effect at its corner, as a share of that."""
        rate, slopes = self.parameters[:, RATE] + 1e-30, np.zeros(self.parameters.shape)
        slopes[:, RATE], slopes[:, LEAK] = 1 / rate, -1 / self.corners
        each = scipy.linalg.block_diag(*slopes)
        return np.sqrt(((each @ self.covariance) * each).sum(axis=1).clip(0))

    @property
    def is_clear(self) -> np.ndarray:
        return self.doubts < 1 / CLEAR

    @cached_property
    def strongest(self) -> np.ndarray:
        """[S]: each state's term of the largest gain, or -1."""
        gains = np.abs(self.parameters[:, RATE]) / self.parameters[:, LEAK].clip(1e-3)
        own = np.eye(len(self.spacing))[self.pairs[:, 0]].T * gains
        return np.pad(own, [(0, 0), (1, 0)]).argmax(axis=1) - 1

    @property
    def first_row(self) -> int:
        """From here on, the plant is as it is now. Of a slow change, the last third will do."""
        (rate, _, delay), (was, _, late) = (p[:, :3].T for p in (self.parameters, self.former))
        is_marked = (np.abs(was - rate) > MARKED * np.abs(rate)) | (
            np.abs(late - delay) > 2 + MARKED * delay
        )
        # A slight change is as likely a curve in the plant, and the older rows still serve.
        # So they do if only a weak and vague effect changed.
        is_marked &= np.isin(np.arange(len(rate)), self.strongest) | (self.doubts < SHARP)
        began, ended = np.vstack([[0, 0], self.change[self.pairs[is_marked, 0]]]).T
        return int(max((ended - (ended - began) / 3).max(), 0))

    def drawn(self, count: int, seed: int) -> np.ndarray:
        """[count, P, SIZE]: plausible plants, spread evenly along each axis of the covariance."""
        sizes = self.errors.ravel() + 1e-30
        variances, axes = np.linalg.eigh(self.covariance / np.outer(sizes, sizes))
        scores = scipy.special.ndtri((np.arange(count) + 0.5) / count)
        scores = np.tile(scores / scores.std(), (len(sizes), 1))
        scores = np.random.default_rng(seed).permuted(scores, axis=1)
        moves = ((axes * np.sqrt(variances.clip(0))) @ scores).T * sizes * (sizes > 1e-30)
        widening = np.minimum(1 + (self.doubts / VAGUE) ** 2, MAX_WIDENING)
        moves = moves.reshape(count, -1, SIZE) * widening[:, None]
        # The corner and a clear effect are drawn in their logarithms. A doubtful lag then leaves
        # a sure gain alone, and a gain is more often larger than it seems, as drift hides it.
        rate, share = self.parameters[:, RATE] + 1e-30, moves[..., LEAK] / self.corners
        effect = moves[..., RATE] / rate - share
        factor, grown = np.exp(np.clip([share, effect], -MAX_LOG_FACTOR, MAX_LOG_FACTOR))
        moves[..., RATE] = rate * (np.where(self.is_clear, grown, 1 + effect) * factor - 1)
        moves[..., LEAK] = self.corners * (factor - 1)
        plants = (self.parameters + moves).clip(LOWEST, HIGHEST)
        plants[..., DELAY] = np.minimum(plants[..., DELAY], 2 * self.parameters[:, DELAY] + 10)
        return plants

    @cached_property
    def is_known(self) -> np.ndarray:
        """[m]: whether the log shows an input's effect on some state, or that it has none."""
        inputs = np.arange(len(self.valves))
        gain, error = np.abs(self.unused).max(axis=0).T
        is_idle = (error > 0) & (gain + CLEAR * error < SLIGHT_GAIN)
        return np.isin(inputs, self.pairs[self.is_clear, 1]) | (
            is_idle & ~np.isin(inputs, self.pairs[:, 1])
        )

    def refutations(self, spec: Spec) -> list[str]:
        return [
            f"The model lacks some of the dynamics: its errors on {name} follow from the inputs. "
            "Add any signal that the log lacks, or try model.kind auto."
            for name in np.array(spec.states)[self.misfit > MAX_MISFIT]
        ]

    def unknown_effects(self, spec: Spec) -> dict[str, str]:
        """A sentence for each input of which the log shows too little."""
        is_known = np.pad(self.is_known, (len(spec.states), 0))
        return {
            name: f"The log does not show what {name} does. `rollcast experiment` writes a plant "
            "test for it."
            for name, own in spec.input_columns.items()
            if not is_known[own].any()
        }
