"""The truth and the detections of one picture. Boxes are (left, top, right, bottom) in its pixels."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Picture = NDArray[np.uint8]  # rows, columns, RGB


@dataclass(frozen=True)
class Truth:
    boxes: Floats
    labels: Integers
    difficult: NDArray[np.bool_]  # objects that need not be found, and are no mistake to find
    ignored: Floats  # regions, such as KITTI's DontCare, where a detection of any class is no mistake


@dataclass(frozen=True)
class Detections:
    boxes: Floats
    labels: Integers
    scores: Floats
