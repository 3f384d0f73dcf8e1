"""Holds a fit to the signs that the user has stated for its gains."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rollcast.data.spec import Spec
from rollcast.plant.identify.parameters import Parameters
from rollcast.plant.identify.sensitivity import jacobians
from rollcast.plant.responses import Response, StepTests
from rollcast.plant.system import InputDelay, Readings, Simulation

Signs = Mapping[str, Mapping[str, str]]  # state -> input -> positive or negative

STEPS = 400
HELD_STEPS = 200  # the last ones, so that a response may still start the wrong way
MARGIN = 0.01  # in standard deviations of the state
WEIGHT = 300.0


def sign_of(signs: Signs, state: str, cause: str) -> int:
    return {"positive": 1, "negative": -1}.get(signs.get(state, {}).get(cause, ""), 0)


def obeys(signs: Signs, responses: Sequence[Response]) -> bool:
    return all(r.sign * sign_of(signs, r.state, r.input) >= 0 for r in responses)


class SignPenalty(NamedTuple):
    """How far step responses fall short of the stated side of zero. It stands beside `Segments`."""

    inputs: np.ndarray  # [STEPS, 2 * tests, m]: the lower settings, then the higher
    signs: np.ndarray  # [tests, S], 0 where none is stated

    @classmethod
    def of(
        cls, signs: Signs, spec: Spec, tests: StepTests, delays: Sequence[InputDelay]
    ) -> "SignPenalty":
        wanted = [[sign_of(signs, state, name) for state in spec.states] for name in tests.names]
        held = tests.rows[..., [column for column, _ in delays]].reshape(-1, len(delays))
        return cls(held[None].repeat(STEPS, axis=0), np.reshape(wanted, (-1, len(spec.states))))

    def run(self, plant: Parameters) -> Simulation:
        return plant.system.run(np.zeros((self.inputs.shape[1], plant.order)), self.inputs)

    def errors(self, run: Simulation) -> np.ndarray:
        lower, higher = np.split(run.predicted[-HELD_STEPS:], 2, axis=1)
        return WEIGHT * np.maximum(MARGIN - self.signs * (higher - lower), 0) * (self.signs != 0)

    def linearised(self, plant: Parameters, run: Simulation) -> list[tuple[np.ndarray, np.ndarray]]:
        errors = self.errors(run)
        if not errors.any():
            return []
        unread = Readings(*[run.innovation] * 3)
        pieces = jacobians(plant, run, self.inputs, unread, STEPS - HELD_STEPS)
        lower, higher = np.split(np.concatenate([j for _, j in pieces], axis=1), 2, axis=1)
        return [((higher - lower) * (WEIGHT * self.signs * (errors > 0))[..., None], errors)]
