"""The headline figures of a row, as the tables and the chart both show them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from archbench.report.blocks import NOT_MEASURED, Cell, Column
from archbench.results import RowResult

Interval = tuple[float, float]


def decimals(values: Sequence[float | None]) -> int:
    """Two, or as many as give the smallest value two significant digits."""
    return max([2, *(1 - math.floor(math.log10(value)) for value in values if value)])


@dataclass(frozen=True)
class Metric:
    title: str
    unit: str
    value: Callable[[RowResult], float | None]
    scale: float = 1.0
    best: Callable[[list[float]], float] | None = None
    interval: Callable[[RowResult], Interval | None] = lambda _: None
    partial: Callable[[RowResult], bool] = lambda _: False  # whether the value is only a lower bound
    spread: Callable[[RowResult], float | None] = lambda _: None  # the standard deviation over seeds
    absent: str = NOT_MEASURED
    places: int | None = None

    def values(self, rows: Sequence[RowResult]) -> list[float | None]:
        return [None if (value := self.value(row)) is None else value * self.scale for row in rows]

    def decimals(self, rows: Sequence[RowResult]) -> int:
        if self.places is not None:
            return self.places
        return 2 if self.unit == "%" else decimals(self.values(rows))

    def bounds(self, row: RowResult) -> Interval | None:
        """In the unit shown: the interval, or else the mean less and plus its spread."""
        if (spread := self.spread(row)) is not None and (value := self.value(row)) is not None:
            return (value - spread) * self.scale, (value + spread) * self.scale
        return self.interval(row)

    def column(self, rows: Sequence[RowResult]) -> Column:
        """The best value is marked, and any that reads the same or whose interval overlaps its own."""
        values = self.values(rows)
        places = self.decimals(rows)
        ranked = {
            n: value for n, value in enumerate(values) if value is not None and not self.partial(rows[n])
        }
        differ = len({round(value, places) for value in ranked.values()}) > 1
        best = self.best(list(ranked.values())) if self.best and differ else None
        leader = next((rows[n] for n, value in ranked.items() if value == best), None)

        def cell(row: RowResult, value: float | None) -> Cell:
            if value is None:
                return Cell(self.absent, absent=True)
            text = f"{value:,.{places}f}"
            if self.partial(row):
                return Cell(f"≥ {text}")
            marked = leader is not None and (text == f"{best:,.{places}f}" or self.overlap(row, leader))
            spread = self.spread(row)
            return Cell(text if spread is None else f"{text} ± {spread * self.scale:.{places}f}", marked)

        return Column(self.title, list(map(cell, rows, values)), unit=self.unit)

    def overlap(self, row: RowResult, leader: RowResult) -> bool:
        ours, theirs = self.bounds(row), self.bounds(leader)
        return bool(ours and theirs and ours[0] <= theirs[1] and theirs[0] <= ours[1])


def _fps_interval(row: RowResult) -> Interval | None:
    timing = row.pipeline_ms or row.latency_ms
    return (1000 / timing.high, 1000 / timing.low) if timing else None


MAP50 = Metric("mAP@0.5", "%", lambda row: row.map50, 100, max, spread=lambda row: row.map50_sd)
MAP50_95 = Metric("mAP@0.5:0.95", "%", lambda row: row.map50_95, 100, max, spread=lambda row: row.map50_95_sd)
FPS = Metric("FPS", "", lambda row: row.fps, 1, max, _fps_interval)
PARAMS = Metric("Params", "M", lambda row: row.params, 1e-6, min)
FLOPS = Metric(
    "FLOPs", "G, 2×MACs", lambda row: row.flops, 1e-9, min, partial=lambda row: bool(row.uncounted)
)
