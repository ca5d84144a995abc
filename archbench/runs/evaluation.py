"""A model's detections on a split, and their scores."""

from torch import nn

from archbench.accuracy import Scores, score
from archbench.boxes import Detections, Found
from archbench.data.dataset import Dataset
from archbench.progress import Advance, unwatched
from archbench.runtimes.eager import Prepared
from archbench.runtimes.machine import Machine
from archbench.runtimes.suppression import Suppression
from archbench.suite.schema import Accuracy

BATCH = 8


def evaluate(
    model: nn.Module,
    size: int,
    dataset: Dataset,
    split: str,
    rules: Accuracy,
    machine: Machine,
    *,
    resamples: int = 0,
    advance: Advance = unwatched,
) -> tuple[Scores, Found]:
    samples = dataset.splits[split]
    prepared = Prepared(
        model, size, machine, Suppression(rules.score_threshold, rules.nms_iou, rules.max_detections)
    )
    detections: list[Detections] = []
    for first in range(0, len(samples), BATCH):
        detections += prepared.detect([sample.picture() for sample in samples[first : first + BATCH]])
        advance(len(detections) / len(samples), "")
    found, classes = Found.gather(detections), dataset.classes
    if (found.labels >= len(classes)).any():
        raise ValueError(
            f"`decode` scores more than the dataset's {len(classes)} classes; take `num_classes`"
        )
    objects, limit = dataset.objects_of(split), rules.max_detections
    return score(
        objects, found, len(samples), classes, rules.protocol, max_detections=limit, resamples=resamples
    ), found
