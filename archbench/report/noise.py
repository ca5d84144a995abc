"""Differences between two rows, and whether they are more than noise."""

from archbench.accuracy.intervals import Interval, of_difference
from archbench.latency.statistics import ratio
from archbench.results import Ratio, RowResult


def time_ratio(row: RowResult, other: RowResult, step: str) -> Ratio | None:
    """With a paired interval for rows that were sampled in turn.
    Rows of two runs get the widest that theirs allow."""
    ours, theirs = ((r.pipeline_ms if step == "pipeline" else r.latency_ms) for r in (row, other))
    if not (ours and theirs):
        return None
    if row.run == other.run and step in row.samples_ms and step in other.samples_ms:
        return ratio(row.samples_ms[step], other.samples_ms[step])
    return Ratio(ratio=ours.median / theirs.median, low=ours.low / theirs.high, high=ours.high / theirs.low)


def same_time(row: RowResult, other: RowResult, step: str, *, a_picture: bool = False) -> bool:
    found, even = time_ratio(row, other, step), row.batch / other.batch if a_picture else 1
    return found is not None and found.low <= even <= found.high


def same_rate(row: RowResult, other: RowResult) -> bool:
    if bool(row.pipeline_ms) != bool(other.pipeline_ms):
        return False
    return same_time(row, other, "pipeline" if row.pipeline_ms else "forward", a_picture=True)


def map_range(row: RowResult, other: RowResult, key: str) -> Interval | None:
    """Where the difference in `key` may lie: by the two spreads over seeds, or else over the test
    pictures."""
    ours, theirs = getattr(row, key), getattr(other, key)
    if ours is None or theirs is None:
        return None
    if None not in (spreads := (getattr(row, f"{key}_sd"), getattr(other, f"{key}_sd"))):
        return ours - theirs - sum(spreads), ours - theirs + sum(spreads)
    resampled = row.resampled.get(key), other.resampled.get(key)
    if resampled[0] and resampled[1] and row.test_digest == other.test_digest:
        return of_difference(ours - theirs, resampled[0], resampled[1])
    return None


def same_map(row: RowResult, other: RowResult, key: str) -> bool:
    found = map_range(row, other, key)
    return found is not None and found[0] <= 0 <= found[1]
