from dataclasses import dataclass
from typing import Literal

from rollcast.settings.fields import Section, setting


@dataclass(frozen=True, kw_only=True)
class BonusSettings(Section):
    kind: Literal["none"] = setting("none", "none", shown=True)
