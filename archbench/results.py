"""The contents of results.json: all that a report may know."""

import math
from collections.abc import Callable
from importlib import import_module
from pathlib import PurePath
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from archbench.suite.schema import Budget, Paper, Published, Report
from archbench.text import legible

FORMAT = 1
STEPS_TO_BOXES = ("letterbox", "transfer", "forward", "decode", "nms")


class Timing(BaseModel):
    """Milliseconds. `low` and `high` bound the 95% interval of the median."""

    median: float
    low: float
    high: float
    p95: float


class Ratio(BaseModel):
    """A row's time over the baseline row's, with its paired 95% interval."""

    ratio: float
    low: float
    high: float


class Difference(BaseModel):
    """A row's mAP less another's. The 95% interval and the p-value cover seeds and test images."""

    difference: float
    low: float
    high: float
    p: float


class Layer(BaseModel):
    """One stage of a model. Shapes are without the batch."""

    name: str
    operator: str
    inputs: list[list[int]]
    outputs: list[list[int]]
    params: int
    macs: int


class Kernel(BaseModel):
    """All the 2D convolutions of one kernel size, without their biases."""

    weights: int
    macs: int


class Cost(BaseModel):
    params: int | None = None
    macs: int | None = None
    flops: int | None = None
    counters: dict[str, int | None] = {"thop": None, "ptflops": None}
    counter_errors: dict[str, str] = {}
    uncounted: list[str] = []  # operators that may multiply and have no formula
    layers: list[Layer] = Field(default=[], repr=False)
    kernels: dict[str, Kernel] = {}
    elements: dict[str, int] = {}  # outputs of BatchNorm, and of convolutions with a bias


class AsPublished(BaseModel):
    """Measured as the paper counted: at its size, for its classes, and with its meaning of FLOPs."""

    size: int
    classes: int
    params: int
    flops: int | None


class Export(BaseModel):
    """The file that a row's runtime was given."""

    file: str
    decoding: str | None  # from that file's outputs to boxes and scores
    deviation: float  # of its outputs from those of the model in fp32, as a fraction

    def moved(self, move: Callable[[str], PurePath]) -> Self:
        paths = {key: move(path).as_posix() for key in ("file", "decoding") if (path := getattr(self, key))}
        return self.model_copy(update=paths)


class Speed(BaseModel):
    latency_ms: Timing | None = None
    pipeline_ms: Timing | None = None
    steps_ms: dict[str, Timing] = {}  # of the way from picture to boxes
    layers_ms: dict[str, float] = {}
    fps: float | None = None  # at batch 1 only
    throughput: float | None = None  # pictures a second
    peak_memory_bytes: int | None = None
    joules: float | None = None  # for each picture
    timed_weights: Literal["trained", "untrained"] | None = None
    timed_at: str | None = None
    samples_ms: dict[str, list[float]] = Field(default={}, repr=False)
    forward_shared_with: str | None = None  # an earlier row that is the same network


class Training(BaseModel):
    weights: str
    best_epoch: int
    seconds: float
    history: list[dict[str, Any]]
    anchors: list[list[float]] | None = None
    device: str
    versions: dict[str, str]


class Quality(BaseModel):
    map50: float | None = None
    map50_95: float | None = None
    intervals: dict[
        str, tuple[float, float]
    ] = {}  # 95%, of map50 and map50_95, over the choice of test pictures
    summary: dict[str, float | None] = {}
    classes: dict[str, dict[str, float | None]] = {}
    curves: dict[str, list[float]] = Field(default={}, repr=False)
    # The same draws for every row, so that differences are paired.
    resampled: dict[str, list[float]] = Field(default={}, repr=False)


class SeedResult(BaseModel):
    seed: int
    map50: float | None
    map50_95: float | None
    training: Training


class Identity(BaseModel):
    name: str
    label: str | None = None  # the name without what a grid adds to it
    model: str
    arguments: dict[str, Any]
    size: int
    runtime: str = "torch"
    precision: str = "fp32"
    batch: int = 1
    pretrained: str | None = None  # the name of the weights that it started from
    trained_elsewhere: bool = False
    weights: str | None = None  # the file that the row gave
    detects: bool = True
    varied: dict[str, Any] = {}  # its grid values, and the training settings in which rows differ
    previous: str | None = None  # the row that it is one step of an ablation away from


class RowResult(Quality, Speed, Cost, Identity):
    """Its accuracy is the mean over `seeds`, and its `training` that of the first."""

    map50_sd: float | None = None
    map50_95_sd: float | None = None
    seed_image_variance: dict[str, float] = {}  # the part of the variance over seeds that the images cause
    differences: dict[str, Difference] = {}  # from the baseline row
    latency_ratio: Ratio | None = None
    pipeline_ratio: Ratio | None = None
    test_digest: str | None = None
    test_images: int | None = None
    export: Export | None = None
    fits_budget: bool | None = None
    run: int = 0  # in a joined report; only the rows of one run were timed in turn
    seeds: list[SeedResult] = []
    training: Training | None = None
    as_published: AsPublished | None = None
    published: Published | None = None
    not_measured: dict[str, str] = {}  # why, for each of cost, latency and accuracy that has no figure
    errors: dict[str, str] = {}  # those of them that were tried and failed

    def spent(self) -> dict[str, float | None]:
        """By the keys of a budget."""
        return {
            "latency_ms": self.latency_ms.median if self.latency_ms else None,
            "params": self.params,
            "macs": self.macs,
            "memory_mb": self.peak_memory_bytes and self.peak_memory_bytes / 1e6,
        }

    def over(self, budget: Budget) -> list[str]:
        """The limits that it is known to exceed."""
        limits = budget.model_dump(exclude_none=True)
        return [key for key, amount in self.spent().items() if (amount or 0) > limits.get(key, math.inf)]

    def fits(self, budget: Budget) -> bool | None:
        """None without a budget, or where something that it limits was not measured."""
        limits = budget.model_dump(exclude_none=True)
        unknown = not limits or any(self.spent()[key] is None for key in limits)
        return False if self.over(budget) else None if unknown else True


class DataSummary(BaseModel):
    name: str
    format: str
    classes: list[str]
    split_method: str
    pictures: dict[str, int]  # by split
    boxes: dict[str, dict[str, int]]  # by split and class
    problems: list[str]


class Mark(BaseModel):
    box: tuple[float, float, float, float]
    label: int
    right: bool | None  # None for what counts neither way


class Example(BaseModel):
    """A test picture, saved in the run's `pictures` folder, and each row's boxes on it."""

    name: str
    file: str
    size: tuple[int, int]
    truth: list[Mark]
    found: dict[str, list[Mark]]


class Results(BaseModel):
    format: Literal[1] = 1
    title: str
    created: str
    command: str | None  # repeats the run
    accuracy_command: str | None  # measures the mAP that was not measured for lack of a dataset
    conditions: dict[str, Any]
    data: DataSummary | None
    paper: Paper | None
    baseline: str
    notes: list[str]
    warnings: list[str] = []  # about the timing; each names its remedy
    report: Report = Report()
    budget: Budget = Budget()
    examples: list[Example] = []
    rows: list[RowResult] = Field(min_length=1)

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if all(row.name != self.baseline for row in self.rows):
            self.baseline = self.rows[0].name  # the file was edited by hand
        if missing := {"latency", "accuracy", "train", "versions"} - self.conditions.keys():
            raise ValueError(f"its conditions lack {', '.join(sorted(missing))}")
        for row in (row for row in self.rows if self.data and row.map50 is not None):
            assert self.data is not None
            row.test_images = row.test_images or self.data.pictures.get("test")  # the first release lacks it
        return self

    @property
    def failed(self) -> bool:
        return any(row.errors for row in self.rows)

    def legible(self) -> Self:
        """With escapes for the bytes of file names that are not UTF-8."""
        try:
            self.model_dump_json()
        except ValueError:
            return self.model_validate(legible(self.model_dump()))
        return self

    def _repr_html_(self) -> str:
        """How a notebook shows it."""
        return import_module("archbench.report.saved").as_html(self)


def flatten(values: dict[str, Any], above: str = "") -> dict[str, Any]:
    """Nested conditions under dotted keys."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        flat |= flatten(value, f"{above}{name}.") if isinstance(value, dict) else {above + name: value}
    return flat
