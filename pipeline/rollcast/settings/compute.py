from typing import Literal

from rollcast.settings.fields import section, setting


@section
class ComputeSettings:
    device: Literal["auto", "cpu", "cuda"] = setting("auto", "auto, cpu or cuda", shown=True)
    threads: int = setting(
        1, "never detected, because it changes the bytes", shown=True, ge=1, le=1024
    )
    scale: int = setting(
        1, "multiplies each width of model and policy, and a round's updates", ge=1, le=16
    )
    precision: Literal["float32", "bfloat16", "auto"] = setting(
        "float32", "of the networks' products in training; auto is bfloat16 where it is fast"
    )
    tf32: bool = setting(True, "let a GPU round the inputs of float32 products to 10 bits")
    cuda_graphs: bool = setting(False, "replay small updates as CUDA graphs")
    compile: bool = setting(
        False, "let torch.compile fuse dhmbpo's and the ensemble's updates; it takes a minute"
    )
