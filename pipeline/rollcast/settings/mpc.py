from typing import Literal

from rollcast.settings.fields import section, setting


@section
class MpcSettings:
    method: Literal["cem", "mppi", "shooting", "qp"] = setting(
        "cem", "cem, mppi or shooting sample plans; qp is offset-free, for track", shown=True
    )
    horizon: int = setting(15, "steps per sampled plan", shown=True, ge=1, le=1000)
    candidates: int = setting(64, "plans per pass", shown=True, ge=1, le=1_000_000)
    iterations: int = setting(2, "passes of cem and mppi", ge=1, le=100)
    elites: int = setting(8, "the best plans, from which the next pass is drawn", ge=1)
    spread: float = setting(0.7, "standard deviation of the first pass, in half-ranges", gt=0)
    smoothing: float = setting(0.7, "correlation of their noise from step to step", ge=0, lt=1)
    warm_start: bool = setting(True, "begin at the rest of the last step's plan")
    sample: bool = setting(False, "add the model's predicted noise instead of taking its mean")
    value: bool = setting(False, "learn a terminal value and proposals, as policy.dhmbpo says")

    def __post_init__(self) -> None:
        if self.method in ("cem", "mppi") and self.elites >= self.candidates:
            raise ValueError(
                f"elites is {self.elites}; choose fewer than candidates ({self.candidates})."
            )
