"""Writes docs/settings.md: `python -m rollcast.settings.reference > docs/settings.md`."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any

from rollcast.settings.kinds import BONUSES, MODELS, POLICIES, having
from rollcast.settings.messages import allowed
from rollcast.settings.params import Settings
from rollcast.settings.writer import to_yaml

INTRODUCTION = """# Settings

Every key of `params.yaml`. A key that is left out keeps its default, but DVC needs every top-level
one except `start_from` to be there. `python -m rollcast.settings.reference` writes this page from
the code.
"""
KINDS = """
## Kinds and their pairings

Any pairing that is not listed here is refused before training, with the reason. A policy heeds
`penalty`, `cloning` and `max_change` where it has them, and `penalty` also needs a model with
uncertainty. With the planner as its teacher, `imitation` has what `mpc` has. Images need `rssm`
with `dreamer`, or `none` with `ppo`.
"""


def reference() -> str:
    return INTRODUCTION + "\n".join([*_tables(Settings(), ""), KINDS, *_kinds()]) + "\n"


def _kinds() -> Iterator[str]:
    def row(*cells: object) -> str:
        return f"| {' | '.join(map(str, cells))} |"

    yield "| `model.kind` | Has |\n|---|---|"
    yield from (row(f"`{name}`", ", ".join(k.has)) for name, k in MODELS.items() if k.code)
    yield "\n| `policy.kind` | Has | Models | Bonuses | Default `updates` |\n|---|---|---|---|---|"
    for name, policy in POLICIES.items():
        bonuses = [b for b, bonus in BONUSES.items() if bonus.needs in (None, *policy.has)]
        partners = map(", ".join, (policy.has, having(MODELS, policy.needs), bonuses))
        if policy.code:
            yield row(f"`{name}`", *partners, policy.updates)


def _tables(section: Any, prefix: str) -> Iterator[str]:
    yield "\n| Key | Default | Meaning | Takes |\n|---|---|---|---|"
    kind_first = sorted(fields(section), key=lambda field: field.name != "kind")
    values = [(field, getattr(section, field.name)) for field in kind_first]
    for field, value in values:
        if not is_dataclass(value):
            meaning = field.metadata["description"].replace("*", "\\*").replace("|", "\\|")
            yield f"| `{prefix}{field.name}` | `{to_yaml(value)}` | {meaning} | {allowed(field)} |"
    for field, value in values:
        if is_dataclass(value):
            level = "###" if prefix else "##"
            yield f"\n{level} `{prefix}{field.name}`: {field.metadata['description']}"
            yield from _tables(value, f"{prefix}{field.name}.")


if __name__ == "__main__":
    print(reference(), end="")
