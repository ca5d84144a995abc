"""What the gate found: its JSON document."""

from typing import Any, Literal

from pydantic import BaseModel

from archbench.gate.decision import Verdict


class Change(BaseModel):
    """None on the side that lacks it."""

    base: float | None
    head: float | None


class Count(BaseModel):
    base: int | None
    head: int | None


class GateRow(BaseModel):
    """`ratio` is the working tree's time over the base's.
    `skipped` is a model that no revision can change."""

    name: str
    verdict: Verdict | Literal["new", "gone", "skipped"]
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    limit: float | None = None  # the largest ratio allowed
    processes: int = 0  # a side
    seconds: float = 0.0
    latency_ms: Change = Change(base=None, head=None)
    params: Count = Count(base=None, head=None)
    macs: Count = Count(base=None, head=None)
    reasons: list[str] = []
    crashed: bool = False
    slower_stages_ms: dict[str, Change] = {}
    samples_ms: list[dict[str, list[float]]] = []  # for each pair of processes, by side


class GateResult(BaseModel):
    format: Literal[1] = 1
    verdict: Verdict
    base: str
    commit: str
    metric: str
    conditions: dict[str, Any]
    warnings: list[str]
    rows: list[GateRow]
