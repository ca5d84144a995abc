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
    absent: str = NOT_MEASURED

    def values(self, rows: Sequence[RowResult]) -> list[float | None]:
        return [None if (value := self.value(row)) is None else value * self.scale for row in rows]

    def column(self, rows: Sequence[RowResult]) -> Column:
        """The best value is marked, and with it any whose interval overlaps its own."""
        values = self.values(rows)
        known = [value for value in values if value is not None]
        leader = rows[values.index(self.best(known))] if self.best and len(set(known)) > 1 else None
        places = 2 if self.unit == "%" else decimals(values)
        cells = [
            Cell(self.absent, absent=True)
            if value is None
            else Cell(f"{value:,.{places}f}", best=leader is not None and self._tied(row, leader))
            for row, value in zip(rows, values, strict=True)
        ]
        return Column(self.title, cells, unit=self.unit)

    def _tied(self, row: RowResult, leader: RowResult) -> bool:
        ours, theirs = self.interval(row), self.interval(leader)
        if ours and theirs:
            return ours[0] <= theirs[1] and theirs[0] <= ours[1]
        return self.value(row) == self.value(leader)


def _fps_interval(row: RowResult) -> Interval | None:
    timing = row.pipeline_ms or row.latency_ms
    return (1000 / timing.high, 1000 / timing.low) if timing else None


MAP50 = Metric("mAP@0.5", "%", lambda row: row.map50, 100, max)
MAP50_95 = Metric("mAP@0.5:0.95", "%", lambda row: row.map50_95, 100, max)
FPS = Metric("FPS", "", lambda row: row.fps, 1, max, _fps_interval)
PARAMS = Metric("Params", "M", lambda row: row.params, 1e-6, min)
FLOPS = Metric("FLOPs", "G, 2×MACs", lambda row: row.flops, 1e-9, min)
