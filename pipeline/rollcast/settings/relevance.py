"""Which settings apply to a run, given its kinds and its source of data."""

from collections.abc import Iterator, Mapping
from typing import Any

from rollcast.settings.kinds import SLOPES, TABLES, kind_named
from rollcast.settings.trees import flatten

CONTROL = "track", "weights", "zones", "limits", "speed", "installed"


def applying(sections: Mapping[str, Any]) -> dict[str, Any]:
    """By dotted key. `sections` may be only some of them, as a stage's record holds."""
    flat = flatten(sections)
    idle = tuple(f"{key}." for key in _idle(flat))
    switches = "env.id", "online.rounds", *(f"{section}.kind" for section in TABLES)
    return {k: v for k, v in flat.items() if k in switches or not f"{k}.".startswith(idle)}


def _idle(flat: Mapping[str, Any]) -> Iterator[str]:
    """The keys that have no effect, with all below them."""
    has_files = bool(flat.get("data.files", True))
    if not has_files:
        yield "data"
    if not flat.get("env.id"):
        yield "env"
    if not (flat.get("online.rounds") or flat.get("online.env_steps")):
        yield "online"
    if not (flat.get("reward.limits") or any(key.startswith("reward.track.") for key in flat)):
        yield from (f"reward.{key}" for key in CONTROL)
    if SLOPES not in kind_named("model", flat.get("model.kind", "ddppo")).has:
        yield "neighbors"
    for section, kinds in TABLES.items():
        name = flat.get(f"{section}.kind")
        if name == "none":
            yield section
        elif name in kinds:  # a user's own class may read any block
            own = {key.removeprefix(f"{section}."): value for key, value in flat.items()}
            used = set(kinds[name].variant(own.get).blocks)
            judges = has_files if flat.get("model.judge") is None else flat["model.judge"]
            used |= {"ensemble"} if judges else set()
            used |= {"dhmbpo"} if "mpc" in used and flat.get("policy.mpc.value") else set()
            blocks = {"custom", *(block for kind in kinds.values() for block in kind.blocks)}
            yield from (f"{section}.{block}" for block in blocks - used)
