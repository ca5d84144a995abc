"""Putting a picture on a square grey canvas, and moving boxes to and from it."""

from dataclasses import dataclass
from typing import NamedTuple, cast

import cv2
import numpy as np

from archbench.boxes import Floats, Picture

Sides = tuple[int, int]  # width and height
Window = tuple[int, int, int, int]  # left, top, right, bottom

GREY = 128


@dataclass(frozen=True)
class Placement:
    """Where a picture of `original` width and height lies on the canvas. It may hang over the edges."""

    original: tuple[int, int]
    resized: tuple[int, int]
    offset: tuple[int, int]
    canvas: int

    def draw(self, picture: Picture, canvas: Picture, window: Window | None = None) -> None:
        """`picture` is the original or any of its `halved` forms that is large enough: all give the same."""
        resized = cv2.resize(halved(picture, self.resized), self.resized, interpolation=cv2.INTER_LINEAR)
        (x, y), (width, height) = self.offset, self.resized
        left, top, right, bottom = window or (0, 0, self.canvas, self.canvas)
        left, top, right, bottom = max(left, x), max(top, y), min(right, x + width), min(bottom, y + height)
        canvas[top:bottom, left:right] = resized[top - y : bottom - y, left - x : right - x]

    def to_canvas(self, boxes: Floats) -> Floats:
        return boxes * self._scale + self.offset * 2

    def to_picture(self, boxes: Floats) -> Floats:
        return np.clip((boxes - self.offset * 2) / self._scale, 0, self.original * 2)

    @property
    def _scale(self) -> Floats:
        return np.divide(self.resized * 2, self.original * 2)


class Boxed(NamedTuple):
    canvas: Picture
    placement: Placement


def halvings(sides: Sides, least: Sides) -> list[Sides]:
    """`sides`, and each half after it that is no smaller than `least`."""
    chain = [sides]
    while all(side // 2 >= bound for side, bound in zip(chain[-1], least, strict=True)):
        chain.append((chain[-1][0] // 2, chain[-1][1] // 2))
    return chain


def halved(picture: Picture, least: Sides) -> Picture:
    """Bilinear shrinking by more than half would skip pixels, so a picture is first averaged down."""
    for sides in halvings((picture.shape[1], picture.shape[0]), least)[1:]:
        picture = cast(Picture, cv2.resize(picture, sides, interpolation=cv2.INTER_AREA))
    return picture


def blank(size: int) -> Picture:
    return np.full((size, size, 3), GREY, np.uint8)


def fit(width: float, height: float, longer_side: float) -> Sides:
    scale = longer_side / max(width, height)
    return max(1, round(width * scale)), max(1, round(height * scale))


def boxed(picture: Picture, size: int, original: Sides | None = None) -> Boxed:
    """The whole picture, undistorted and centred. `original` is its size, if it has been halved."""
    original = original or (picture.shape[1], picture.shape[0])
    resized = fit(*original, size)
    placement = Placement(original, resized, ((size - resized[0]) // 2, (size - resized[1]) // 2), size)
    placement.draw(picture, canvas := blank(size))
    return Boxed(canvas, placement)
