"""YOLOv3: its head, with decoding, assignment and loss, and the builder that its variants share."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from archbench_zoo.backbones import BACKBONES
from archbench_zoo.blocks import Activation, conv
from archbench_zoo.boxes import BOX_LOSSES, BoxLoss, area, centres, corners, intersection, iou, sides
from archbench_zoo.detector import Detector, Head, Targets
from archbench_zoo.necks import NECKS
from archbench_zoo.registry import register

Part = TypeVar("Part")

# Width and height in input pixels, three for each stride.
ANCHORS = (
    ((10, 13), (16, 30), (33, 23)),
    ((30, 61), (62, 45), (59, 119)),
    ((116, 90), (156, 198), (373, 326)),
)
PER_CELL = 3
IGNORE_OVERLAP = 0.5
LARGEST_LOG_SCALE = 10.0  # keeps exp() and the areas that follow from it finite
OBJECT_PRIOR = 0.01


class YoloV3Head(Head):
    """Each cell predicts, for each anchor: x, y, width, height, objectness, classes."""

    anchors: Tensor
    strides: Tensor

    def __init__(
        self,
        channels: Sequence[int],
        strides: Sequence[int],
        num_classes: int,
        activation: Activation,
        box_loss: BoxLoss,
    ) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.box_loss = box_loss
        self.levels = nn.ModuleList()
        for width in channels:
            predict = nn.Conv2d(2 * width, PER_CELL * (5 + num_classes), 1)
            # Nearly every cell is background. Starting there spares the first epochs from learning it.
            assert predict.bias is not None
            predict.bias.data.view(PER_CELL, -1)[:, 4] = math.log(OBJECT_PRIOR / (1 - OBJECT_PRIOR))
            self.levels.append(nn.Sequential(conv(width, 2 * width, 3, activation), predict))
        self.register_buffer("anchors", torch.tensor(ANCHORS, dtype=torch.float32))
        self.register_buffer("strides", torch.tensor(strides, dtype=torch.float32), persistent=False)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        return [level(feature) for level, feature in zip(self.levels, features, strict=True)]

    def decode(self, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        boxes, logits = self._candidates(maps)
        chances = logits.sigmoid()
        return boxes, chances[..., :1] * chances[..., 1:]

    def loss(self, maps: list[Tensor], targets: Targets) -> Tensor:
        """Box, objectness and class terms, summed, over the number of positives (at least 1 a level)."""
        boxes, logits = self._candidates(maps)
        slots, levels, assigned = self._assign(maps, targets, boxes.shape[1])
        pictures = torch.arange(len(boxes), device=boxes.device)[:, None]

        input_area = maps[0].shape[2] * maps[0].shape[3] * self.strides[0] ** 2
        box = self.box_loss(boxes[pictures, slots], targets.boxes) * (2 - area(targets.boxes) / input_area)
        one_hot = targets.labels[..., None] == torch.arange(self.num_classes, device=boxes.device)
        classes = cross_entropy(logits[pictures, slots, 1:], one_hot.float(), reduction="none").sum(-1)

        positive = torch.zeros_like(logits[..., 0]).scatter_add_(1, slots, assigned.float())
        counted = positive.bool() | ~_excused(boxes.detach(), targets)
        objectness = cross_entropy(logits[..., 0], positive, weight=counted.float(), reduction="sum")

        per_level = boxes.new_zeros(len(maps)).index_add_(0, levels.flatten(), assigned.flatten().float())
        return (((box + classes) * assigned).sum() + objectness) / per_level.clamp(min=1).sum()

    def _candidates(self, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Boxes, and objectness and class logits, ordered by level, row, column and anchor."""
        boxes, logits = [], []
        for raw, anchors, stride in zip(maps, self.anchors, self.strides, strict=True):
            batch, _, rows, columns = raw.shape
            cells = raw.float().permute(0, 2, 3, 1).reshape(batch, rows, columns, PER_CELL, -1)
            across, down = torch.arange(columns, device=raw.device), torch.arange(rows, device=raw.device)
            grid = torch.stack(torch.meshgrid(across, down, indexing="xy"), -1)[:, :, None]
            centre = (cells[..., :2].sigmoid() + grid) * stride
            size = cells[..., 2:4].clamp(max=LARGEST_LOG_SCALE).exp() * anchors
            boxes.append(corners(centre, size).flatten(1, 3))
            logits.append(cells[..., 4:].flatten(1, 3))
        return torch.cat(boxes, 1), torch.cat(logits, 1)

    def _assign(self, maps: list[Tensor], targets: Targets, candidates: int) -> tuple[Tensor, Tensor, Tensor]:
        """For each object: its candidate, its level, and whether it keeps that candidate.

        An object takes the anchor nearest to its shape, in the cell that holds its centre. Of two objects
        that want one candidate, the later keeps it.
        """
        size, anchors = sides(targets.boxes)[:, :, None], self.anchors.flatten(0, 1)
        shared = torch.minimum(size, anchors).prod(-1)
        best = (shared / (size.prod(-1) + anchors.prod(-1) - shared)).argmax(-1)
        levels = best // PER_CELL

        slots, first = torch.zeros_like(best), 0
        for level, raw in enumerate(maps):
            rows, columns = raw.shape[2:]
            column, row = (centres(targets.boxes) / self.strides[level]).long().unbind(-1)
            cell = row.clamp(0, rows - 1) * columns + column.clamp(0, columns - 1)
            slots = torch.where(levels == level, first + cell * PER_CELL + best % PER_CELL, slots)
            first += rows * columns * PER_CELL

        real = targets.labels >= 0
        claims = torch.where(real, torch.arange(real.shape[1], device=real.device), -1)
        owners = slots.new_full((len(slots), candidates), -1).scatter_reduce_(1, slots, claims, "amax")
        return slots, levels, real & (owners.gather(1, slots) == claims)


def _excused(boxes: Tensor, targets: Targets) -> Tensor:
    """Candidates that are not punished as background: those on an object or inside an ignored region."""
    boxes = boxes[:, None]
    on_object = (iou(boxes, targets.boxes[:, :, None]) > IGNORE_OVERLAP) & (targets.labels[..., None] >= 0)
    inside = intersection(boxes, targets.ignored[:, :, None]) > IGNORE_OVERLAP * area(boxes)
    return on_object.any(1) | inside.any(1)


def _part(kind: str, name: str, parts: Mapping[str, Part]) -> Part:
    if not isinstance(name, str) or name not in parts:
        raise ValueError(f"there is no {kind} {name!r}; choose one of {', '.join(parts)}")
    return parts[name]


@register("yolov3", "YOLOv3 with DarkNet53")
def yolov3(
    *,
    num_classes: int = 2,
    backbone: str = "darknet53",
    neck: str = "yolov3",
    box_loss: str = "iou",
    width: float = 1.0,
) -> Detector:
    if not isinstance(width, int | float) or not 0 < width <= 4:
        raise ValueError(f"width must be a number above 0 and at most 4, not {width!r}")
    features = _part("backbone", backbone, BACKBONES)(width)
    pyramid = _part("neck", neck, NECKS)(features.channels, width)
    loss = _part("box_loss", box_loss, BOX_LOSSES)
    head = YoloV3Head(pyramid.channels, features.strides, num_classes, pyramid.activation, loss)
    model = Detector(features, pyramid, head, stride=max(features.strides))
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.normal_(layer.weight, 0, 0.02)
        elif isinstance(layer, nn.BatchNorm2d):
            nn.init.normal_(layer.weight, 1, 0.02)
    return model
