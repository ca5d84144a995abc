"""How a row is made ready for timing: in a run, in the gate and under pytest alike."""

from collections.abc import Callable
from typing import cast

import cv2
import numpy as np
from torch import nn

from archbench.boxes import Picture
from archbench.data.street import draw_scene
from archbench.latency.session import Contender
from archbench.runs.rows import Subject
from archbench.runtimes.eager import Prepared
from archbench.runtimes.machine import Machine
from archbench.runtimes.suppression import Suppression
from archbench.suite.schema import Suite

UNTRAINED_CANDIDATES = 100


def drawn_picture() -> Picture:
    """What is timed where there is no dataset."""
    return cast(Picture, cv2.resize(draw_scene(np.random.default_rng(0))[0], (640, 480)))


def contender(
    subject: Subject,
    build: Callable[[], nn.Module],
    trained: bool,
    suite: Suite,
    machine: Machine,
    picture: Picture,
) -> Contender:
    rules = suite.accuracy
    candidates = None if trained else UNTRAINED_CANDIDATES
    suppression = Suppression(suite.latency.score_threshold, rules.nms_iou, rules.max_detections, candidates)

    def load() -> Prepared:
        own, channels = machine.at(subject.row.precision), subject.source.channels
        prepared = Prepared(build(), subject.size, own, suppression if subject.detector else None, channels)
        if not trained:
            prepared.settle(picture)
        return prepared

    return Contender(load, [picture] * subject.row.batch)
