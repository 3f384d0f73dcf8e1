"""The neighbors step."""

from rollcast.data.neighbors import Neighbors, index_rollouts
from rollcast.data.rollouts import Rollouts
from rollcast.settings.params import Settings


def find_neighbors(settings: Settings, rollouts: Rollouts) -> Neighbors:
    """The exact nearest neighbours of the newest training rows."""
    return index_rollouts(rollouts.for_delivery(), settings.history, settings.neighbors)
