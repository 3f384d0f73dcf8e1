from dataclasses import dataclass
from typing import Literal

from rollcast.settings.fields import Section, setting


@dataclass(frozen=True, kw_only=True)
class ComputeSettings(Section):
    device: Literal["auto", "cpu", "cuda"] = setting("auto", "auto, cpu or cuda", shown=True)
    threads: int = setting(
        1, "never detected, because it changes the bytes", shown=True, ge=1, le=1024
    )
