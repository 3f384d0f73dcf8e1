"""Lays the user's choices over ready settings, so that none of those undoes a choice."""

from rollcast.errors import RollcastError
from rollcast.settings.params import Settings
from rollcast.settings.reader import check_settings
from rollcast.settings.trees import Tree, flatten, merge, nest

UPDATE_COUNTS = {
    "online.model_updates": "model_every",
    "online.policy_updates": "policy_every",
}
SCHEDULE = "policy.ppo.anneal_updates"


def override(base: Tree, chosen: Tree) -> Tree:
    """`chosen` over `base`. A chosen budget replaces the base's, and its schedule follows."""
    given = flatten(chosen)
    yielded: Tree = {}
    if given.get("online.env_steps") is not None:
        yielded["online.rounds"] = 0
    if "online.rounds" in given:
        yielded["online.env_steps"] = None
    try:
        before = check_settings(base)
        after = check_settings(merge(merge(base, nest(yielded)), chosen))
    except RollcastError:  # the caller completes and checks the result, and names the fault
        return merge(merge(base, nest(yielded)), chosen)
    if after.online.train_ratio and given.keys() & UPDATE_COUNTS:
        yielded["online.train_ratio"] = None
        for key, every in UPDATE_COUNTS.items():
            count = after.updates_per_fit(0, getattr(after.online, every))
            yielded[key] = count // after.compute.scale
    if before.policy.ppo.anneal_updates == _rounds(before):
        yielded[SCHEDULE] = _rounds(after) or None
    return merge(merge(base, nest(yielded)), chosen)


def _rounds(settings: Settings) -> int:
    return settings.online.max_rounds(0 if settings.data.files else settings.collect.steps)
