"""Random scale, aspect, position, flips and colour for a training picture."""

from typing import cast

import cv2
import numpy as np

from archbench.boxes import Floats, Picture, Truth
from archbench.data.letterbox import Placement, fit
from archbench.suite.schema import Augment


def augment(
    picture: Picture, truth: Truth, size: int, settings: Augment, random: np.random.Generator
) -> tuple[Picture, Truth]:
    """Boxes are clipped to the canvas, and dropped if that leaves a side of one pixel or less."""
    height, width = picture.shape[:2]
    across, down = random.uniform(1 - settings.aspect, 1 + settings.aspect, 2)
    resized = fit(width * across, height * down, size * random.uniform(*settings.scale))
    x, y = (round((0.5 + (random.random() - 0.5) * settings.shift) * (size - side)) for side in resized)
    placement = Placement((width, height), resized, (x, y), size)
    canvas = placement.draw(picture)
    boxes, ignored = placement.to_canvas(truth.boxes), placement.to_canvas(truth.ignored)
    for axis, chance in enumerate((settings.flip, settings.flip_vertical)):
        if random.random() < chance:
            canvas = cast(Picture, cv2.flip(canvas, 1 - axis))
            boxes, ignored = _mirror(boxes, size, axis), _mirror(ignored, size, axis)
    gains = 1 + random.uniform(-1, 1, 3) * (settings.hue, settings.saturation, settings.value)
    kept = (boxes[:, 2:] - boxes[:, :2] > 1).all(1)
    return _recolour(canvas, gains), Truth(boxes[kept], truth.labels[kept], ignored)


def _mirror(boxes: Floats, size: int, axis: int) -> Floats:
    mirrored = boxes.copy()
    mirrored[:, [axis, axis + 2]] = size - boxes[:, [axis + 2, axis]]
    return mirrored


def _recolour(picture: Picture, gains: Floats) -> Picture:
    if (gains == 1).all():
        return picture  # the way to HSV and back would round its colours
    table = (np.arange(256)[:, None] * gains).round()
    table[:, 0] %= 180  # OpenCV's hue circle
    hsv = cv2.LUT(cv2.cvtColor(picture, cv2.COLOR_RGB2HSV), table.clip(0, 255).astype(np.uint8)[None])
    return cast(Picture, cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB))
