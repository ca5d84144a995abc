"""The test pictures on which a run's models disagree most, with what each model found there."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from archbench.accuracy import CURVE_POINTS
from archbench.accuracy.matching import match
from archbench.boxes import PLAIN, REGION, Found, Integers, Objects
from archbench.data.dataset import Dataset, Sample
from archbench.files import replacing
from archbench.results import Example, Mark

LONGEST_SIDE = 640
MOST_MARKS = 150  # on one picture
FALSE, RIGHT, NEITHER = 0, 1, 2


def confident(found: Found, f1: list[float]) -> Found:
    """Above the score that gives the model its best F1, so that a modest model is not shown
    finding nothing."""
    return found.where(found.scores >= max(CURVE_POINTS[int(np.argmax(f1))], CURVE_POINTS[1]))


def choose(dataset: Dataset, detections: Mapping[str, Found], count: int) -> list[Example]:
    """The pictures are ranked by the spread of the models' F1 on each."""
    samples, objects = dataset.splits["test"], dataset.objects_of("test")
    wanted = np.bincount(objects.pictures[objects.kinds == PLAIN], minlength=len(samples))
    outcomes = {name: _outcomes(objects, found, len(dataset.classes)) for name, found in detections.items()}
    scores = []
    for name, found in detections.items():
        right, false = (
            np.bincount(found.pictures[outcomes[name] == k], minlength=len(samples)) for k in (RIGHT, FALSE)
        )
        # One more of each keeps a picture with a single object from swinging between 0 and 1.
        scores.append((2 * right + 1) / (right + false + wanted + 1))
    examples = []
    for picture in np.lexsort((np.mean(scores, 0), -np.std(scores, 0).round(9)))[:count].tolist():
        sample = samples[picture]
        own = objects.where((objects.pictures == picture) & (objects.kinds != REGION))
        examples.append(
            Example(
                name=sample.name,
                file=_file_name(sample),
                size=sample.size,
                truth=_marks(own, np.where(own.kinds == PLAIN, RIGHT, NEITHER)),
                found={
                    name: _marks(found.where(here := found.pictures == picture), outcomes[name][here])[
                        :MOST_MARKS
                    ]
                    for name, found in detections.items()
                },
            )
        )
    return examples


def save(dataset: Dataset, examples: Sequence[Example], folder: Path) -> None:
    samples = {_file_name(sample): sample for sample in dataset.splits["test"]}
    for example in examples:
        image = Image.fromarray(samples[example.file].picture())
        image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        with replacing(folder / example.file) as temporary:
            image.save(temporary, quality=88)


def _file_name(sample: Sample) -> str:
    return f"{sample.digest[:16]}.jpg"


def _outcomes(objects: Objects, found: Found, classes: int) -> Integers:
    matches = match(objects, found, classes, np.array([0.5]), voc=False, limit=len(found) + 1)
    outcomes = np.full(len(found), FALSE)
    for kind, bits in ((RIGHT, matches.right), (NEITHER, matches.excused)):
        outcomes[matches.rows[matches.touching[(bits & matches.bit(0, 0)) != 0]]] = kind
    return outcomes


def _marks(boxes: Objects | Found, outcomes: Integers) -> list[Mark]:
    rows = zip(boxes.boxes.round(1).tolist(), boxes.labels.tolist(), outcomes.tolist(), strict=True)
    return [
        Mark(box=box, label=label, right=None if kind == NEITHER else kind == RIGHT)
        for box, label, kind in rows
    ]
