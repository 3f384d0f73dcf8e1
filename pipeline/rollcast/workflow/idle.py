"""Which stages have nothing to do, as far as the settings alone tell."""

from rollcast.settings.params import Settings


def reason_to_idle(stage: str, settings: Settings) -> str | None:
    if stage == "neighbors" and not settings.model.needs_neighbors:
        return f"model.kind is {settings.model.kind}, which has no use for neighbours."
    if stage == "model" and settings.model.kind == "none":
        return "model.kind is none, so no model is trained."
    if stage == "policy" and settings.policy.kind == "none":
        return "policy.kind is none, so no policy is trained."
    if stage == "online" and settings.online.rounds == 0:
        return "online.rounds is 0, so the run stays offline."
    return None
