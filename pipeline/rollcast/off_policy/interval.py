"""The one interval by which policies are chosen and judged."""

import numpy as np
import scipy

CONFIDENCE = 0.95


def interval(values: np.ndarray) -> tuple[float, float]:
    """For the true plant's mean over all stretches, from `values` [members, stretches].

    The true plant is taken for one more member, so the members' spread enters as in a prediction
    interval, and does not shrink with their number. The stretches add their standard error. The
    degrees of freedom of that sum are Welch and Satterthwaite's.
    """
    members, stretches = values.shape
    if stretches < 2 or not np.isfinite(values).all():
        return -np.inf, np.inf
    of_plant = values.mean(axis=1).var(ddof=1) * (1 + 1 / members) if members > 1 else 0.0
    of_stretches = values.mean(axis=0).var(ddof=1) / stretches
    variance = of_plant + of_stretches
    share = of_plant / variance if variance else 0.0
    freedom = 1 / (share**2 / max(members - 1, 1) + (1 - share) ** 2 / (stretches - 1))
    half = scipy.special.stdtrit(freedom, (1 + CONFIDENCE) / 2) * np.sqrt(variance)
    return float(values.mean() - half), float(values.mean() + half)
