"""The one type that every format is read into."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import NamedTuple

import numpy as np

from archbench.boxes import REGION, Objects, Picture, Truth
from archbench.data.pictures import read_picture
from archbench.data.problems import Problems
from archbench.data.written import Written


class Sample(NamedTuple):
    name: str
    root: Path
    file: str
    digest: str  # of the picture's file
    size: tuple[int, int]  # width and height
    upright: bool  # whether the boxes were drawn on the picture as its EXIF orientation turns it
    objects: Objects  # of the whole dataset
    number: int  # its place there

    @property
    def path(self) -> Path:
        return self.root / self.file

    @property
    def truth(self) -> Truth:
        return self.objects.truth(self.number)

    def picture(self, *, checked: bool = False) -> Picture:
        """What is stored under the dataset's digest must be `checked` to be that picture still."""
        return read_picture(self.path, upright=self.upright, digest=self.digest if checked else None)


@dataclass(frozen=True)
class Dataset:
    name: str
    format: str
    classes: tuple[str, ...]
    splits: Mapping[str, Sequence[Sample]]  # train, val and test, each in the order that settles equal scores
    split_method: str
    problems: Problems
    objects: Objects
    written: Written
    numbers: Mapping[str, int]  # the class of each case-folded name, the labels' own and the suite's

    @property
    def entries(self) -> int:
        """Pictures, with those that were left out."""
        return len(self.written.entries)

    def objects_of(self, split: str) -> Objects:
        return self.objects.of_pictures([sample.number for sample in self.splits[split]], self.entries)

    def counts(self, split: str) -> dict[str, int]:
        objects = self.objects_of(split)
        counts = np.bincount(objects.labels[objects.kinds != REGION], minlength=len(self.classes))
        return dict(zip(self.classes, counts.tolist(), strict=True))

    def digest(self, split: str) -> str:
        """Changes with any pixel or label of the split, and not with where the files lie."""
        content = hashlib.sha256(
            repr([(sample.digest, sample.upright) for sample in self.splits[split]]).encode()
        )
        objects = self.objects_of(split)
        for column in fields(objects):
            content.update(getattr(objects, column.name).tobytes())
        return content.hexdigest()
