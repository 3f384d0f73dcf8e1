"""What the newest log has changed: in the model, and for the controller designed without it."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from rollcast.off_policy.interval import interval
from rollcast.off_policy.performance import Figure, Performance
from rollcast.off_policy.verdict import AS_GOOD, SLIGHT
from rollcast.plant.diagnostics.identification import Identification
from rollcast.plant.responses import Estimate


class Difference(NamedTuple):
    """Times are in seconds, if the log has a period."""

    state: str
    input: str
    feature: str
    former: Estimate
    present: Estimate

    @property
    def is_clear(self) -> bool:
        """Whether it exceeds what the two intervals allow."""
        former, present = self.former, self.present
        doubt = math.hypot(former.high - former.low, present.high - present.low) / 2
        return abs(present.value - former.value) > doubt


@dataclass(frozen=True, eq=False)
class Retraining:
    newest_file: str
    former: Identification
    present: Identification
    performance: Performance | None

    @property
    def changes(self) -> list[Difference]:
        earlier = {(r.state, r.input): self.former.in_units(r) for r in self.former.responses}
        differences = [
            Difference(now.state, now.input, feature, before[feature], new)
            for now in self.present.responses
            if (before := earlier.get((now.state, now.input)))
            for feature, new in self.present.in_units(now).items()
        ]
        return [difference for difference in differences if difference.is_clear]

    @property
    def figures(self) -> list[tuple[Figure, Estimate]]:
        """Each of the new controller's figures, and the former controller's on the same plant."""
        if not (new := self.performance) or not new.former:
            return []
        old = replace(new, policy=new.former, pid=None)
        return [(own, other.policy) for own, other in zip(new.figures, old.figures, strict=True)]

    @property
    def advice(self) -> str | None:
        """On the former controller, by how much more it costs than the new one."""
        if not (new := self.performance) or not new.former:
            return None
        returns = new.policy.policy.returns
        losses, size = returns - new.former.policy.returns, abs(returns.mean())
        # A large running cost in the user's own reward must not hide a loss in the tracking.
        size = min(size, new.error_cost) if new.tracking.settings.track else size
        if np.isfinite(size) and not np.isfinite(losses).all():
            return "replace"
        low, high = interval(losses)
        if high <= AS_GOOD * size:
            return "keep"
        return "replace" if low > SLIGHT * size else "cannot tell"

    @property
    def metrics(self) -> dict[str, Any]:
        changes: dict[str, Any] = {}
        for state, cause, feature, former, present in self.changes:
            pair = changes.setdefault(state, {}).setdefault(cause, {})
            pair[feature] = {"former": former.value, "present": present.value}
        found: dict[str, Any] = {"newest_file": self.newest_file, "changes": changes}
        for figure, former in self.figures:
            if math.isfinite(former.value):
                found.setdefault(figure.kind, {})[figure.name] = former.value
        return {"retraining": found | ({"former_controller": self.advice} if self.advice else {})}
