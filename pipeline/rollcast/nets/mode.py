"""How the training that is under way computes. `device.training` sets it."""

from dataclasses import dataclass


@dataclass
class Mode:
    is_reduced: bool = False  # networks compute in bfloat16
    uses_graphs: bool = False  # steps are captured as CUDA graphs
    compiles: bool = False
    pace: float = 1.0  # a factor on every learning rate


MODE = Mode()  # not a context variable, which torch.compile cannot read
