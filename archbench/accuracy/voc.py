"""Pascal VOC's matching, and its two ways of taking the area under a precision-recall curve."""

from collections.abc import Callable, Sequence

import numpy as np

from archbench.boxes import Detections, Floats, Integers, Truth


def average_precisions(
    truths: Sequence[Truth],
    detections: Sequence[Detections],
    classes: int,
    thresholds: Floats,
    area: Callable[[Floats, Floats], float],
) -> Floats:
    """AP by threshold and class; NaN for a class with no objects."""
    firsts = np.cumsum([0, *(len(truth.labels) for truth in truths)])
    nearest = [_nearest(*picture) for picture in zip(truths, detections, firsts[:-1], strict=True)]
    order = np.argsort(-np.concatenate([found.scores for found in detections]), kind="stable")
    objects, overlaps, covered = (np.concatenate(column)[order] for column in zip(*nearest, strict=True))
    labels = np.concatenate([found.labels for found in detections])[order]
    difficult = np.concatenate([*(truth.difficult for truth in truths), [False]])  # -1 is "no object"
    to_find = np.bincount(
        np.concatenate([truth.labels for truth in truths])[~difficult[:-1]], minlength=classes
    )
    by_class = {label: np.flatnonzero(labels == label) for label in np.flatnonzero(to_find)}

    result = np.full((len(thresholds), classes), np.nan)
    for row, threshold in enumerate(thresholds):
        hit = overlaps >= threshold
        # The best detection of each object is right. A later one does not fall back on another object.
        right = np.zeros_like(hit)
        right[np.flatnonzero(hit)[np.unique(objects[hit], return_index=True)[1]]] = True
        counted = ~(hit & difficult[objects]) & (right | (covered < threshold))
        for label, members in by_class.items():
            found = np.cumsum(right[members[counted[members]]])
            precision = found / np.arange(1, len(found) + 1)
            best_from_here = np.maximum.accumulate(precision[::-1])[::-1]
            result[row, label] = area(found / to_find[label], best_from_here)
    return result


def all_points(recall: Floats, precision: Floats) -> float:
    return float(np.diff(recall, prepend=0) @ precision)


def eleven_points(recall: Floats, precision: Floats) -> float:
    return float(np.append(precision, 0)[np.searchsorted(recall, np.arange(11) / 10)].mean())


def _nearest(truth: Truth, found: Detections, first: int) -> tuple[Integers, Floats, Floats]:
    """For each detection: the object of its class that it overlaps most, their IoU, and the most of it
    that one ignored region covers."""
    areas = _areas(found.boxes)[:, None]
    covered = (_shared(found.boxes, truth.ignored) / areas).max(1, initial=0)
    if not len(truth.labels):
        return np.full(len(areas), -1), np.zeros(len(areas)), covered
    shared = _shared(found.boxes, truth.boxes)
    overlaps = shared / (areas + _areas(truth.boxes) - shared) * (found.labels[:, None] == truth.labels)
    return first + overlaps.argmax(1), overlaps.max(1), covered


def _areas(boxes: Floats) -> Floats:
    """VOC counts the pixels at both ends of a side."""
    return (boxes[:, 2:] - boxes[:, :2] + 1).prod(1)


def _shared(a: Floats, b: Floats) -> Floats:
    sides = np.minimum(a[:, None, 2:], b[:, 2:]) - np.maximum(a[:, None, :2], b[:, :2]) + 1
    return sides.clip(min=0).prod(2)
