"""Every random stream is named, so none depends on what was drawn before it."""

from hashlib import sha256

# Training episodes reset with seeds from here up, evaluation episodes with seeds below.
FIRST_TRAINING_SEED = 2**30


def derive(seed: int, *names: str | int) -> int:
    """A 63-bit seed for the stream called `names`, such as `("policy", round)`."""
    return int.from_bytes(sha256(repr((seed, *names)).encode()).digest()[:8], "big") >> 1


def training_episode_seed(seed: int, episode: int) -> int:
    return FIRST_TRAINING_SEED + derive(seed, "episode", episode) % FIRST_TRAINING_SEED
