"""What a reader of a label format provides."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

Box = tuple[float, float, float, float]


class Object(NamedTuple):
    name: str
    box: Box
    difficult: bool = False


class Labels(NamedTuple):
    objects: list[Object]
    size: tuple[float, float] | None = None  # width and height, where the file declares them


@dataclass(frozen=True)
class Layout:
    """A dataset found in a folder. Labels and pictures are paired by their names, less the suffix."""

    format: str
    labels: Mapping[str, Path]
    pictures: Path
    read: Callable[[bytes], Labels]  # raises ValueError with the place and the cause
    lists: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the dataset's own splits


def listing(folder: Path, *suffixes: str) -> list[Path]:
    """The folder's files with these suffixes, without hidden ones such as macOS's `._*`."""
    return sorted(p for p in folder.iterdir() if p.suffix.lower() in suffixes and not p.name.startswith("."))


def parse_box(numbers: Iterable[str]) -> Box:
    """Left, top, right and bottom, with the corners put in order."""
    values = []
    for text in numbers:
        try:
            values.append(float(text))
        except ValueError:
            values.append(math.nan)
        if not math.isfinite(values[-1]):
            raise ValueError(f"the coordinate {text.strip()!r} is not a number such as 12 or 12.5")
    left, top, right, bottom = values
    return min(left, right), min(top, bottom), max(left, right), max(top, bottom)
