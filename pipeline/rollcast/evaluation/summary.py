"""The scores in the environment, in a sentence or two. It needs nothing but `metrics.json`."""

from collections.abc import Mapping
from typing import Any


def describe_returns(metrics: Mapping[str, Any]) -> str:
    """Empty if no policy was played."""
    if "random_return_mean" not in metrics:
        return ""
    text = (
        f"The policy's mean return is {metrics['return_mean']:.5g}, and that of random play is "
        f"{metrics['random_return_mean']:.5g}."
    )
    if "success_rate" in metrics:
        text += f" It succeeds in {metrics['success_rate']:.0%} of its episodes."
    if metrics.get("delivered_round") == 0:
        text += " It is from before the online rounds, since they gave none that is clearly better."
    elif "delivered_round" in metrics:
        text += f" It is from round {metrics['delivered_round']}, since the last was clearly worse."
    if not metrics["beats_random"]:
        text += " It is not clearly better than random play."
    return text
