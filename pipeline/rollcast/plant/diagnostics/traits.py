"""What a process model found untidy in a log: valves that stick, changes, and rare readings."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rollcast.plant.identify.process.model import ProcessModel
from rollcast.plant.identify.process.transfer import DELAY, LEAK, RATE
from rollcast.plant.log import PlantLog


class Trait(NamedTuple):
    kind: str  # its key in the metrics
    column: str
    figures: dict[str, Any]
    sentence: str


def find_traits(model: ProcessModel, log: PlantLog) -> list[Trait]:
    return [*_sticking_valves(model), *_changes(model), *_rare_readings(model, log)]


def _sticking_valves(model: ProcessModel) -> Iterator[Trait]:
    found, states = model.findings, len(model.spec.states)
    for name, own in model.spec.input_columns.items():
        band, share = found.valves[own.start - states] * [found.scales[1, own.start], 1]
        if band:
            yield Trait(
                "stiction",
                name,
                {"band": band, "jump": share * band},
                f"The valve of {name} sticks until its signal has moved by {band:.2g}, and then "
                f"jumps by {share * band:.2g}. Repairing it may help more than any tuning.",
            )


def _changes(model: ProcessModel) -> Iterator[Trait]:
    found, spec, period = model.findings, model.spec, model.spec.period_s or 1.0
    inputs = [name for name, own in spec.input_columns.items() for _ in range(own.start, own.stop)]
    columns = [c for own in spec.input_columns.values() for c in range(own.start, own.stop)]
    for (state, column), now, before in zip(
        found.pairs, found.parameters, found.former, strict=True
    ):
        if (now == before).all():
            continue
        cause, (began, ended) = (
            inputs[columns.index(column + len(spec.states))],
            found.change[state],
        )
        factor = now[RATE] / before[RATE] * max(before[LEAK], 1e-3) / max(now[LEAK], 1e-3)
        delays = period * np.array([max(before[DELAY], 0), now[DELAY]])
        when = f"at about row {ended + 1:,}" if began == ended else "little by little"
        unit = "s" if spec.period_s else "rows"
        also = f", and its dead time went from {delays[0]:.3g} to {delays[1]:.3g} {unit}"
        figures = {"first_row": int(began), "last_row": int(ended), "gain_factor": factor}
        yield Trait(
            "plant_changes",
            f"{spec.states[state]} from {cause}",
            figures | {"former_dead_time": delays[0]},
            f"The plant changed {when}. The gain from {cause} to {spec.states[state]} is now "
            f"{factor:.2g} times what it was{also * bool(np.ptp(delays))}. The model and the "
            "controller are for the plant as it is now.",
        )


def _rare_readings(model: ProcessModel, log: PlantLog) -> Iterator[Trait]:
    for name, readings in zip(model.spec.states, log.readings, strict=True):
        share = float(readings.is_read.mean())
        if readings.kind == "sampled":
            sentence = f"{name} is sampled about every {readings.spacing:.0f} rows, and then held."
        elif readings.kind:
            sentence = (
                f"The historian has compressed {name}. Its value is known in {share:.0%} of the "
                "rows, among them any in which the controller's moves give it away."
            )
        else:
            continue
        figures = {"kind": readings.kind, "known_share": share}
        yield Trait("rare_readings", name, figures, f"{sentence} Only real readings are fitted.")
