"""A model's linearisation at an operating point."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rollcast.data.spec import Spec
from rollcast.plant.identify.structure import Tap

if TYPE_CHECKING:
    from scipy.signal import StateSpace


class LocalModel(NamedTuple):
    """In deviations from the operating point, and in the data's units.

        y[t + 1] = C x[t] + D v[t] + e[t]
        x[t + 1] = A x[t] + B v[t] + K e[t]

    Entry i of v[t] is column `taps[i][0]` of the row `taps[i][1]` steps before t. A row holds the
    states, the outside inputs and the encoded action. K is the observer's gain.
    """

    a: np.ndarray
    b: np.ndarray
    c: np.ndarray
    d: np.ndarray
    k: np.ndarray
    taps: list[Tap]

    def to_scipy(self, spec: Spec) -> "StateSpace":
        """From a log's rows of actions and outside inputs to its rows of states.

        Each row of delay takes a state, after those of x.
        """
        from scipy.signal import StateSpace

        observed, order = len(spec.observed), len(self.a)
        columns = [c for own in spec.input_columns.values() for c in range(own.start, own.stop)]
        is_own = spec.acts_on == "own_row"
        taps = [(c, delay + (not (is_own and c >= observed))) for c, delay in self.taps]
        lines = [
            (column, lag)
            for column in columns
            for lag in range(1, 1 + max(delay for c, delay in taps if c == column))
        ]
        # The state, then the present inputs.
        places = [*lines, *((column, 0) for column in columns)]
        picks = np.eye(order + len(places))
        own, tapped = picks[:order], picks[[order + places.index(tap) for tap in taps]]
        shifted = picks[[order + places.index((column, lag - 1)) for column, lag in lines]]
        following = np.vstack([self.a @ own + self.b @ tapped, shifted])
        output, size = self.c @ own + self.d @ tapped, len(following)
        parts = following[:, :size], following[:, size:], output[:, :size], output[:, size:]
        return StateSpace(*parts, dt=spec.period_s or 1.0)
