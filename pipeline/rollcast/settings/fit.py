from typing import Literal

from rollcast.settings.fields import section, setting


@section
class FitSettings:
    """What the supervised trainer reads."""

    batch: int = setting(64, "batch size: rows per network and update", ge=1)
    learning_rate: float = setting(5e-3, "Adam's learning rate", shown=True, gt=0)
    optimizer: Literal["adam", "muon"] = setting("adam", "muon fits hidden layers in fewer updates")
    gradient_clip: float | None = setting(100.0, "largest gradient norm of an update", gt=0)
    anneal: bool = setting(
        True, "lower the learning rate to zero over the last half of the updates"
    )
    epoch_updates: int | None = setting(
        100, "updates between validation checks; null is one pass over the rows", ge=1
    )
    patience: int = setting(5, "stop after more checks than this without a 1% gain", ge=0)
