"""The one type that every format is read into."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from archbench.boxes import Picture, Truth
from archbench.data.pictures import read_picture


@dataclass(frozen=True)
class Sample:
    name: str
    path: Path
    digest: str  # of the picture's file
    size: tuple[int, int]  # width and height
    upright: bool  # whether the boxes were drawn on the picture as its EXIF orientation turns it
    truth: Truth

    def picture(self) -> Picture:
        return read_picture(self.path, upright=self.upright)


@dataclass(frozen=True)
class Dataset:
    name: str
    format: str
    classes: tuple[str, ...]
    splits: Mapping[str, Sequence[Sample]]  # train, val and test, each in order of name
    split_method: str
    problems: Sequence[str]


def digest(samples: Iterable[Sample]) -> str:
    """Changes with any pixel or label of `samples`, and not with where the files lie."""
    content = hashlib.sha256()
    for sample in samples:
        arrays = [array.tolist() for array in vars(sample.truth).values()]
        content.update(repr((sample.digest, sample.upright, arrays)).encode())
    return content.hexdigest()
