"""Putting a picture on a square grey canvas, and moving boxes to and from it."""

from dataclasses import dataclass
from typing import cast

import cv2
import numpy as np

from archbench.boxes import Floats, Picture

GREY = 128


@dataclass(frozen=True)
class Placement:
    """Where a picture of `original` width and height lies on the canvas. It may hang over the edges."""

    original: tuple[int, int]
    resized: tuple[int, int]
    offset: tuple[int, int]
    canvas: int

    def draw(self, picture: Picture) -> Picture:
        shrinking = self.resized[0] < self.original[0] and self.resized[1] < self.original[1]
        resized = cv2.resize(
            picture, self.resized, interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_CUBIC
        )
        x, y = self.offset
        visible = resized[max(0, -y) : self.canvas - y, max(0, -x) : self.canvas - x]
        canvas = np.full((self.canvas, self.canvas, 3), GREY, np.uint8)
        canvas[max(0, y) :, max(0, x) :][: visible.shape[0], : visible.shape[1]] = visible
        return cast(Picture, canvas)

    def to_canvas(self, boxes: Floats) -> Floats:
        return np.clip(boxes * self._scale + self.offset * 2, 0, self.canvas)

    def to_picture(self, boxes: Floats) -> Floats:
        return np.clip((boxes - self.offset * 2) / self._scale, 0, self.original * 2)

    @property
    def _scale(self) -> Floats:
        return np.divide(self.resized * 2, self.original * 2)


def fit(width: float, height: float, longer_side: float) -> tuple[int, int]:
    scale = longer_side / max(width, height)
    return max(1, round(width * scale)), max(1, round(height * scale))


def letterbox(picture: Picture, size: int) -> Placement:
    """The whole picture, undistorted and centred."""
    height, width = picture.shape[:2]
    resized = fit(width, height, size)
    return Placement((width, height), resized, ((size - resized[0]) // 2, (size - resized[1]) // 2), size)
