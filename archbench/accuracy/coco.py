"""COCO's protocol, computed by hotcoco."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from hotcoco import COCO, COCOeval
from numpy.typing import NDArray

from archbench.boxes import Detections, Floats, Truth

LARGEST_AREA = 1e10  # COCO ignores an object with a larger `area`, which is how a difficult one is marked


def average_precisions(
    truths: Sequence[Truth], detections: Sequence[Detections], classes: int, max_detections: int
) -> Floats:
    """AP by threshold and class; NaN for a class with no objects."""
    objects, found = [], []
    for picture, (truth, detected) in enumerate(zip(truths, detections, strict=True)):
        objects.append(_rows(picture, truth.boxes, truth.difficult, 0, truth.labels))
        # An ignored region is a crowd of each class that was detected there.
        labels = np.unique(detected.labels)
        regions = np.tile(truth.ignored, (len(labels), 1))
        objects.append(_rows(picture, regions, 0, 1, np.repeat(labels, len(truth.ignored))))
        found.append(_rows(picture, detected.boxes, detected.scores, detected.labels))
    table = np.concatenate(objects)
    ground_truth = COCO.from_arrays(
        [{"id": picture, "width": 0, "height": 0} for picture in range(len(truths))],
        [{"id": label, "name": str(label)} for label in range(classes)],
        table[:, 0].astype(np.int64),
        table[:, 7].astype(np.int64),
        table[:, 1:5],
        area=np.where(table[:, 5], 2 * LARGEST_AREA, table[:, 3] * table[:, 4]),
        iscrowd=table[:, 6].astype(np.int64),
    )
    evaluation = COCOeval(ground_truth, ground_truth.load_res(np.concatenate(found)), "bbox")
    evaluation.params.max_dets = [max_detections]
    evaluation.params.area_rng, evaluation.params.area_rng_lbl = [[0, LARGEST_AREA]], ["all"]
    evaluation.evaluate()
    evaluation.accumulate()
    assert evaluation.eval is not None
    precisions = np.asarray(evaluation.eval["precision"])[..., 0, 0].mean(1)
    return np.where(precisions < 0, np.nan, precisions)


def _rows(picture: int, boxes: Floats, *columns: NDArray[Any] | int) -> Floats:
    """The picture's number, x, y, width, height, and `columns`."""
    rows = np.empty((len(boxes), 5 + len(columns)))
    rows[:, 0], rows[:, 1:3], rows[:, 3:5] = picture, boxes[:, :2], boxes[:, 2:] - boxes[:, :2]
    for index, column in enumerate(columns, 5):
        rows[:, index] = column
    return rows
