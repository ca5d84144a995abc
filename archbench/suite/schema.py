"""Every key of a suite, with its default."""

from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"should be a number, not {str(value).lower()}")
    return value


def _line(text: Any) -> Any:
    return " ".join(text.split()) if isinstance(text, str) else text


Whole = Annotated[int, BeforeValidator(_not_a_flag)]
Number = Annotated[float, BeforeValidator(_not_a_flag)]
Count = Annotated[Whole, Field(ge=1)]
Seed = Annotated[Whole, Field(ge=0, lt=2**32)]
Size = Annotated[Whole, Field(ge=1, le=8192)]
Positive = Annotated[Number, Field(gt=0)]
Fraction = Annotated[Number, Field(ge=0, le=1)]
Name = Annotated[str, BeforeValidator(_line), Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class Conditions(Section):
    size: Size = 416
    device: str = "auto"
    threads: Annotated[Count, Field(le=1024)] | None = None
    runtime: Literal["torch"] = "torch"
    precision: Literal["fp32"] = "fp32"
    batch: Literal[1] = 1
    memory_format: Literal["contiguous", "channels_last"] = "contiguous"


class Split(Section):
    train: Annotated[Number, Field(gt=0, lt=1)] = 0.8
    val: Annotated[Number, Field(gt=0, lt=1)] = 0.1
    test: Annotated[Number, Field(gt=0, lt=1)] = 0.1
    seed: Seed = 0

    @model_validator(mode="after")
    def _adds_up(self) -> Self:
        if abs((total := self.train + self.val + self.test) - 1) > 1e-6:
            raise ValueError(f"train, val and test add up to {total:g}; make them add up to 1")
        return self


class Data(Section):
    path: Annotated[str, Field(min_length=1)] | None = None
    dataset: Literal["kitti"] | None = None
    classes: Annotated[dict[Name, list[Name]], Field(min_length=1)] | None = None
    split: Split = Split()

    @field_validator("classes", mode="before")
    @classmethod
    def _short_forms(cls, classes: Any) -> Any:
        if isinstance(classes, list) and all(isinstance(name, str | int) for name in classes):
            return {name: [name] for name in classes}
        if isinstance(classes, dict):
            return {name: old if isinstance(old, list) else [old] for name, old in classes.items()}
        return classes

    @field_validator("classes")
    @classmethod
    def _each_once(cls, classes: dict[str, list[str]] | None) -> dict[str, list[str]] | None:
        owners: dict[str, str] = {}
        for name, sources in (classes or {}).items():
            for source in sources:
                if (owner := owners.setdefault(source.casefold(), name)) != name:
                    raise ValueError(f"{source!r} is under both {owner!r} and {name!r}; keep it under one")
        return classes


class Augment(Section):
    scale: tuple[Annotated[Positive, Field(le=8)], Annotated[Positive, Field(le=8)]] = (0.75, 1.25)
    aspect: Annotated[Number, Field(ge=0, le=0.8)] = 0.1
    flip: Fraction = 0.5
    hue: Fraction = 0.1
    saturation: Fraction = 0.4
    value: Fraction = 0.3

    @field_validator("scale")
    @classmethod
    def _ordered(cls, scale: tuple[float, float]) -> tuple[float, float]:
        if scale[0] > scale[1]:
            raise ValueError("give the smaller scale first")
        return scale


class Train(Section):
    epochs: Count = 30
    batch: Annotated[Whole, Field(ge=2)] = 16
    optimizer: Literal["adam", "adamw"] = "adamw"
    lr: Positive = 2e-3
    weight_decay: Annotated[Number, Field(ge=0)] = 5e-4
    schedule: Literal["cosine", "exponential"] = "cosine"
    lr_decay: Annotated[Number, Field(gt=0, le=1)] = 0.94
    warmup: Annotated[Number, Field(ge=0, lt=1)] = 0.05
    augment: Augment = Augment()
    validate_every: Count = 1
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    seed: Seed = 0

    @model_validator(mode="after")
    def _decay_is_used(self) -> Self:
        if self.schedule != "exponential" and "lr_decay" in self.model_fields_set:
            raise ValueError("lr_decay needs `schedule: exponential`; add that, or remove lr_decay")
        return self


class Accuracy(Section):
    protocol: Literal["coco", "voc", "voc07"] = "coco"
    score_threshold: Fraction = 0.001
    nms_iou: Fraction = 0.5
    max_detections: Count = 100


class Latency(Section):
    seconds: Annotated[Number, Field(ge=0)] = 5.0
    score_threshold: Fraction = 0.25


class Published(Section):
    """One row of a paper's table. `flops` is in that paper's own convention."""

    map50: Fraction | None = None
    fps: Positive | None = None
    params: Count | None = None
    flops: Count | None = None
    note: Name | None = None


class Paper(Section):
    """Where the published figures come from, and what they were measured under."""

    source: Name
    conditions: Name | None = None
    flops: Literal["2 x thop", "2 x MACs"] = "2 x MACs"


class Row(Section):
    """One model. Keys that are not listed here are arguments of its builder, and are checked against it."""

    model_config = ConfigDict(extra="allow")

    model: str | Callable[..., Any]
    name: Name
    size: Size | None = None
    published: Published | None = None

    @model_validator(mode="before")
    @classmethod
    def _short_forms(cls, row: Any) -> Any:
        if not isinstance(row, dict):
            row = {"model": row}
        model = row.get("model")
        if "model" in row and not (isinstance(model, str) or callable(model)):
            raise ValueError(f"a model is a zoo name or path/to/file.py:callable, not {model!r}")
        name = model if isinstance(model, str) else getattr(model, "__name__", type(model).__name__)
        return {"name": name, **row}

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class Suite(Section):
    title: Name | None = None
    models: Annotated[list[Row], Field(min_length=1)]
    conditions: Conditions = Conditions()
    data: Data = Data()
    train: Train = Train()
    accuracy: Accuracy = Accuracy()
    latency: Latency = Latency()
    paper: Paper | None = None

    @field_validator("models")
    @classmethod
    def _distinct_names(cls, rows: list[Row]) -> list[Row]:
        name, count = Counter(row.name for row in rows).most_common(1)[0]
        if count > 1:
            raise ValueError(f"{count} rows are named {name!r}; give each its own `name`")
        return rows
