import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from archbench.accuracy import score
from archbench.boxes import Detections, Truth

A, B, FAR = [0, 0, 20, 20], [50, 50, 80, 90], [200, 200, 220, 220]
every_protocol = pytest.mark.parametrize("protocol", ["voc", "voc07", "coco"])


def boxes(values):
    return np.array(values, float).reshape(-1, 4)


def truth(objects, labels=None, difficult=None, ignored=()):
    none = [0] * len(objects)
    return Truth(
        boxes(objects), np.array(labels or none, int), np.array(difficult or none, bool), boxes(ignored)
    )


def found(detected, scores=None, labels=None):
    scores = np.linspace(0.9, 0.1, len(detected)) if scores is None else np.array(scores, float)
    return Detections(boxes(detected), np.array(labels or [0] * len(detected), int), scores)


def map50(truths, detections, protocol, **options):
    return pytest.approx(score(truths, detections, ["a", "b"], protocol, **options).map50)


@pytest.mark.parametrize(("protocol", "expected"), [("voc", 0.5), ("voc07", 6 / 11), ("coco", 51 / 101)])
def test_one_of_two_objects(protocol, expected):
    assert map50([truth([A, B])], [found([A])], protocol) == expected


@every_protocol
def test_a_difficult_object_counts_neither_way(protocol):
    objects = truth([A, B], difficult=[False, True])
    assert map50([objects], [found([A])], protocol) == 1
    assert map50([objects], [found([B, A])], protocol) == 1


@every_protocol
def test_a_detection_in_an_ignored_region_counts_neither_way(protocol):
    region = [150, 150, 400, 400]
    assert map50([truth([A], ignored=[region])], [found([FAR, FAR, A])], protocol) == 1
    assert map50([truth([FAR], ignored=[region])], [found([FAR])], protocol) == 1
    assert map50([truth([A])], [found([FAR, A])], protocol) == 0.5


@every_protocol
def test_empty_pictures_and_no_detections(protocol):
    assert map50([truth([]), truth([A])], [found([A], [0.9]), found([A], [0.8])], protocol) == 0.5
    assert map50([truth([A])], [found([])], protocol) == 0


@every_protocol
def test_equal_scores_keep_their_order(protocol):
    assert map50([truth([A]), truth([])], [found([A], [0.5]), found([A], [0.5])], protocol) == 1
    assert map50([truth([]), truth([A])], [found([A], [0.5]), found([A], [0.5])], protocol) == 0.5


@every_protocol
def test_a_class_without_objects_is_left_out(protocol):
    scores = score([truth([A])], [found([B, A], labels=[1, 0])], ["a", "b"], protocol, max_detections=300)
    assert (scores.map50, scores.map50_95) == pytest.approx((1, 1))
    assert scores.classes["b"] == {"ap50": None, "ap50_95": None}


def test_voc_takes_the_best_overlap_even_if_it_is_matched():
    pair, detections = truth([[0, 0, 100, 100], [0, 0, 100, 80]]), found([[0, 0, 100, 100], [0, 0, 100, 95]])
    assert map50([pair], [detections], "voc") == 0.5
    assert map50([pair], [detections], "coco") == 1


def test_voc_counts_pixels_inclusively():
    assert map50([truth([[0, 0, 9, 9]])], [found([[0, 0, 9, 4]])], "voc") == 1
    assert map50([truth([[0, 0, 9, 9]])], [found([[0, 0, 9, 4]])], "coco") == 0


def xywh(box):
    return [box[0], box[1], box[2] - box[0], box[3] - box[1]]


@given(st.integers(0, 2**32))
def test_coco_agrees_with_pycocotools(seed):
    random = np.random.default_rng(seed)

    def scatter(count):
        corner = random.integers(0, 4, (count, 2)) * 4
        return np.hstack([corner, corner + random.integers(4, 8, (count, 2)) * 4]).tolist()

    def labels(count):
        return random.integers(0, 2, count).tolist()

    counts = [(1, 0, 1), *random.integers(0, (5, 2, 9), (4, 3))]
    truths = [truth(scatter(n), labels(n), ignored=scatter(regions)) for n, regions, _ in counts]
    detections = [found(scatter(n), random.integers(1, 5, n) / 5, labels(n)) for _, _, n in counts]
    annotations, results = [], []
    for picture, (objects, detected) in enumerate(zip(truths, detections, strict=True)):
        plain = [(box, label, 0) for box, label in zip(objects.boxes, objects.labels, strict=True)]
        for box, label, crowd in plain + [(box, label, 1) for box in objects.ignored for label in (0, 1)]:
            entry = {"image_id": picture, "category_id": label, "bbox": xywh(box), "iscrowd": crowd}
            annotations.append({**entry, "id": len(annotations) + 1, "area": 1})
        for box, label, chance in zip(detected.boxes, detected.labels, detected.scores, strict=True):
            results.append({"image_id": picture, "category_id": label, "bbox": xywh(box), "score": chance})
    reference = COCO()
    images, categories = [{"id": n} for n in range(5)], [{"id": 0}, {"id": 1}]
    reference.dataset = {"info": {}, "images": images, "categories": categories, "annotations": annotations}
    reference.createIndex()
    evaluation = COCOeval(reference, reference.loadRes(results), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    scores = score(truths, detections, ["a", "b"], "coco")
    assert [scores.map50_95, scores.map50] == pytest.approx(evaluation.stats[:2], abs=1e-9)


@pytest.mark.parametrize(("protocol", "expected"), [("voc", 0.310477), ("voc07", 0.316965)])
def test_cartuchos_published_example(shared, protocol, expected):
    root = shared / "data/scored/cartucho-map"
    names = sorted(path.name for path in (root / "ground-truth").iterdir())
    objects, detected = (
        [[line.split() for line in (root / folder / name).read_text().splitlines()] for name in names]
        for folder in ("ground-truth", "detection-results")
    )
    classes = sorted({row[0] for rows in objects + detected for row in rows})
    truths = [truth([r[1:] for r in rows], [classes.index(r[0]) for r in rows]) for rows in objects]
    detections = [
        found([r[2:] for r in rows], [r[1] for r in rows], [classes.index(r[0]) for r in rows])
        for rows in detected
    ]
    assert score(truths, detections, classes, protocol).map50 == pytest.approx(expected, abs=1e-6)


def test_results_are_plain_json():
    assert json.dumps(vars(score([truth([A])], [found([A])], ["a", "b"], "voc")), allow_nan=False)
