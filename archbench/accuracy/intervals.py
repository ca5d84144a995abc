"""How much of an mAP is owed to the choice of test pictures."""

from collections.abc import Sequence

import numpy as np

Interval = tuple[float, float]


def interval(value: float, resampled: Sequence[float]) -> Interval:
    """The middle 95% of the resamples, moved so that their median is `value`.

    Unmoved, it can miss `value`: a resample has fewer distinct pictures, and AP reads higher on fewer.
    """
    low, middle, high = np.percentile(resampled, [2.5, 50, 97.5]).tolist()
    return value + low - middle, value + high - middle


def of_map(value: float, resampled: Sequence[float]) -> Interval:
    low, high = interval(value, resampled)
    return max(0, low), min(1, high)


def of_difference(difference: float, ours: Sequence[float], theirs: Sequence[float]) -> Interval:
    """Paired: two models that were scored on the same pictures were given the same resamples."""
    return interval(difference, np.subtract(ours, theirs).tolist())
