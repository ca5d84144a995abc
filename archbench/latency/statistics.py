from collections.abc import Sequence

import numpy as np
from scipy.special import bdtr

from archbench.results import Timing


def summarise(milliseconds: Sequence[float]) -> Timing:
    """The median's 95% interval is from order statistics, and assumes no particular distribution."""
    ordered = np.sort(milliseconds)
    count = len(ordered)
    # The median lies below the k-th sample only if fewer than k of `count` fair coins come up heads.
    rank = int((bdtr(np.arange(count), count, 0.5) <= 0.025).sum())
    if rank == 0:
        raise ValueError(f"{count} samples are too few for a 95% interval of the median")
    return Timing(
        median=float(np.median(ordered)),
        low=float(ordered[rank - 1]),
        high=float(ordered[-rank]),
        p95=float(np.percentile(ordered, 95)),
    )
