"""All that is settled about a log before any state-space model is tried."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
import torch

from rollcast.data.splits import blocks_without
from rollcast.plant.identify.arx import ArxFamily
from rollcast.plant.identify.fitting import Fitting
from rollcast.plant.identify.model import StateSpaceModel
from rollcast.plant.identify.parameters import Parameters, forecast, parameter_count
from rollcast.plant.identify.signs import SignPenalty, Signs
from rollcast.plant.identify.structure import fit_at_delays
from rollcast.plant.identify.subspace import Subspace, arx_plant
from rollcast.plant.log import ERROR_LIMIT, Forecaster, Record
from rollcast.plant.responses import StepTests
from rollcast.plant.system import InputDelay

# For subspace starts: an ARX model's order and shrinkage, and the steps that it looks ahead.
STARTS = ((8, 3.0, 16), (32, 3.0, 32), (16, 0.0, 32), (3, 1.0, 16))
REACH, MIN_REACH = 6.0, 0.25  # in deviations of ARX's one-step error, and of the state
DELAY_ITERATIONS = 8
MAX_CHECKED = 400  # parameters of the model that checks the dead times, each by a few fits
SIGNIFICANT = 3.0  # in the log-likelihood


@dataclass(frozen=True, eq=False)
class Problem:
    arx: ArxFamily
    delays: Sequence[InputDelay]
    ranges: np.ndarray  # [2, S]: where the sensors saturate, in the data's units
    signs: Signs

    @property
    def record(self) -> Record:
        return self.arx.record

    @cached_property
    def limits(self) -> np.ndarray:
        ends = self.record.scales.standard(self.ranges).clip(-ERROR_LIMIT, ERROR_LIMIT)
        return np.vstack([ends, np.full(self.record.states, np.finfo(np.float32).max)])

    def limits_of(self, plant: Parameters) -> np.ndarray:
        """A network's observer is stable only near the data, so no one error may throw it far."""
        if not plant.hidden.size:
            return self.limits
        reach = np.maximum(MIN_REACH, REACH * self.arx.regression.deviations())
        return np.vstack([self.limits[:2], reach])

    def fitting(self, blocks: np.ndarray) -> Fitting:
        spec = self.record.timeline.rollouts.spec
        tests = StepTests.of(self.record, spec) if self.signs else None
        penalties = (
            [SignPenalty.of(self.signs, spec, tests, self.delays)] if tests and tests.names else []
        )
        return Fitting(
            self.record, blocks, self.delays, self.limits, self.arx.uses_simulation_error, penalties
        )

    def subspaces(self, blocks: np.ndarray, count: int = len(STARTS)) -> list[Subspace]:
        fit = partial(fit_at_delays, self.arx.regression, self.delays)
        return [
            Subspace(self.record, fit(order, blocks, shrinkage), self.delays, blocks, steps)
            for order, shrinkage, steps in STARTS[:count]
        ]

    def refit(
        self, start: Parameters, blocks: np.ndarray, iterations: int, seed: int
    ) -> Parameters:
        """The same model, fitted to other blocks."""
        return self.fitting(blocks).fit(start, iterations, seed, is_warm=True)

    def forecaster(self, plants: Sequence[Parameters]) -> Forecaster:
        """Their mean."""
        limits = self.limits_of(plants[0])
        one = partial(forecast, stacked(plants), self.record.history, self.delays, limits)
        return lambda rows: one(rows).mean(axis=1)

    def model(self, plants: Sequence[Parameters], has_nominal: bool = False) -> StateSpaceModel:
        """It still lacks its noise, its bands and any reward."""
        record, first = self.record, plants[0]
        model = StateSpaceModel(
            record.timeline.rollouts.spec,
            record.history,
            members=len(plants),
            order=first.order,
            units=first.hidden.shape[1],
            taps=self.delays,
            has_nominal=has_nominal,
        )
        change = (record.target - record.values[:, : record.states]).std(axis=0)
        buffers = stacked(plants)._asdict() | {
            "scales": record.scales,
            "limits": self.limits_of(first),
        }
        for name, values in (buffers | {"change": np.where(change > 0, change, 1.0)}).items():
            model.get_buffer(name).copy_(torch.from_numpy(np.array(values)))
        return model.requires_grad_(False)

    def shortened_delays(self) -> list[InputDelay]:
        """Checks each dead time with a second-order model, since no state can undo one too long.

        ARX overrates it where the input is smooth, or its first effect is lost in noise.
        """
        blocks, record = blocks_without(None), self.record
        if parameter_count(2 * record.states, len(self.delays), record.states) > MAX_CHECKED:
            return list(self.delays)

        @cache
        def misfit(delays: tuple[InputDelay, ...]) -> float:
            fitting = Fitting(record, blocks, delays, self.limits, self.arx.uses_simulation_error)
            start = replace(self, delays=delays).subspaces(blocks, 1)[0].plant(2 * record.states)
            return fitting.misfit(fitting.fit(start, DELAY_ITERATIONS, seed=0))

        # Chance moves a simulation's misfit further, since its errors are correlated.
        chance = (
            SIGNIFICANT
            * (10 if self.arx.uses_simulation_error else 1)
            / (len(record) * record.states)
        )
        delays, chance = tuple(self.delays), max(chance, 0.002)
        for column, delay in self.delays:
            while delay:
                others = set(delays) - {(column, delay)}
                # A long dead time has to earn its keep. One row less has to earn the change.
                bars = {delay - 1: -chance} | {d: chance for d in (delay // 3,) if d < delay - 3}
                trials = {d: tuple(sorted({*others, (column, d)})) for d in sorted(bars)}
                passing = (d for d in trials if misfit(trials[d]) < misfit(delays) + bars[d])
                if (shorter := next(passing, None)) is None:
                    break
                delays, delay = trials[shorter], shorter
        return list(delays)


@dataclass(frozen=True, eq=False)
class ArxProblem(Problem):
    """An ARX model has its dead times in its weights, and knows of no saturation."""

    order: int

    @classmethod
    def of(cls, arx: ArxFamily, order: int) -> "ArxProblem":
        states, columns = arx.record.states, arx.record.columns
        delays = [(column, 0) for column in range(states, columns)]
        return cls(arx, delays, np.full((2, states), np.inf) * [[-1], [1]], {}, order)

    def least_squares(self, blocks: np.ndarray) -> Parameters:
        weights = self.arx.regression.fit(self.order, blocks)
        return arx_plant(weights, self.record.history, self.record.columns)

    def refit(
        self, start: Parameters, blocks: np.ndarray, iterations: int, seed: int
    ) -> Parameters:
        return self.least_squares(blocks)


def stacked(plants: Sequence[Parameters]) -> Parameters:
    return Parameters._make(np.stack(parts) for parts in zip(*plants, strict=True))
