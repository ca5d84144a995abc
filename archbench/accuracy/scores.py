"""The protocols behind one function."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from archbench.accuracy import coco, voc
from archbench.boxes import Detections, Truth

THRESHOLDS = np.linspace(0.5, 0.95, 10)


@dataclass(frozen=True)
class Scores:
    map50: float
    map50_95: float
    classes: dict[str, dict[str, float | None]]  # ap50 and ap50_95; None for a class with nothing to find


def score(
    truths: Sequence[Truth],
    detections: Sequence[Detections],
    classes: Sequence[str],
    protocol: str,
    max_detections: int = 100,
) -> Scores:
    """Score one `Detections` for each `Truth`. Equal scores keep the order in which they are given.

    A class with no objects is left out of the means. `max_detections` is COCO's limit for each picture
    and class; VOC has none.
    """
    if protocol == "coco":
        precisions = coco.average_precisions(truths, detections, len(classes), max_detections)
    else:
        area = {"voc": voc.all_points, "voc07": voc.eleven_points}[protocol]
        precisions = voc.average_precisions(truths, detections, len(classes), THRESHOLDS, area)
    present = ~np.isnan(precisions[0])
    if not present.any():
        raise ValueError("there are no objects to find, so mAP is not defined")
    return Scores(
        float(precisions[0, present].mean()),
        float(precisions[:, present].mean()),
        {
            name: {"ap50": float(ap[0]) if found else None, "ap50_95": float(ap.mean()) if found else None}
            for name, ap, found in zip(classes, precisions.T, present, strict=True)
        },
    )
