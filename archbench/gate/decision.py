"""When the samples of several processes settle a limit.

Two processes that run the same code differ by 1 to 3%, so each pair of processes gives one value. Now and
then one process is 20% slower all its life, so the estimate is a trimmed mean, with Tukey and McLaughlin's
interval.
"""

import math
import statistics
from collections.abc import Sequence
from typing import Literal, NamedTuple

from scipy.special import stdtrit

# The numbers of pairs at which the interval may settle a verdict; it may also when sampling ends. The 5%
# chance of an interval that misses is shared out among all those looks.
LOOKS = (4, 6, 9, 13, 19, 28, 42)
MOST_PAIRS = 200
TRIMMED = 0.2  # of the pairs, at each end
MISS = 0.05 / (len(LOOKS) + 1)

Verdict = Literal["pass", "fail", "inconclusive"]


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def _centre(logs: Sequence[float]) -> float:
    cut = int(TRIMMED * len(logs))
    return statistics.fmean(sorted(logs)[cut : len(logs) - cut])


def _reach(logs: Sequence[float], count: int, miss: float = MISS) -> float:
    """Half the width of the interval that `count` values like `logs` would give."""
    ordered, cut = sorted(logs), int(TRIMMED * len(logs))
    winsorised = [min(max(value, ordered[cut]), ordered[-1 - cut]) for value in ordered]
    spread = math.sqrt(statistics.variance(winsorised) * (len(logs) - 1) / (len(logs) - 2 * cut - 1))
    kept = count - 2 * int(TRIMMED * count)
    return float(stdtrit(kept - 1, 1 - miss / 2)) * spread / math.sqrt(kept)


def estimate(values: Sequence[float]) -> Estimate:
    """The trimmed geometric mean of one ratio or time from each pair."""
    logs = [math.log(value) for value in values]
    centre, reach = _centre(logs), min(_reach(logs, len(logs)), 50)
    return Estimate(math.exp(centre), math.exp(centre - reach), math.exp(centre + reach))


def judge(values: Sequence[float], limit: float) -> Verdict:
    _, low, high = estimate(values)
    return "fail" if low > limit else "pass" if high < limit else "inconclusive"


def could_settle(values: Sequence[float], limit: float, most: int) -> bool:
    """Whether `most` pairs might clear the limit, were the truth as far from it as is still plausible."""
    logs = [math.log(value) for value in values]
    farthest = abs(_centre(logs) - math.log(limit)) + _reach(logs, len(logs), 0.05)
    return most > len(logs) and farthest > _reach(logs, most)


def worst(verdicts: Sequence[Verdict]) -> Verdict:
    return "fail" if "fail" in verdicts else "inconclusive" if "inconclusive" in verdicts else "pass"


def is_over(series: Sequence[tuple[Sequence[float], float]], most: int) -> bool:
    """Whether to stop. Each of `series` is the values so far and their limit; time allows `most` pairs."""
    count = len(series[0][0])
    if count >= max(LOOKS[0], min(most, MOST_PAIRS)):
        return True
    if count not in LOOKS:
        return False
    verdicts = [judge(*one) for one in series]
    open_ones = [one for one, verdict in zip(series, verdicts, strict=True) if verdict == "inconclusive"]
    return "fail" in verdicts or not any(could_settle(*one, most) for one in open_ones)
