"""The heads of YOLOv3 and YOLOv4: one positive for each object, and a summed loss."""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from archbench_zoo.boxes import area, centres, ciou_loss, iou, iou_loss, sides
from archbench_zoo.detector import Targets
from archbench_zoo.heads import cells
from archbench_zoo.heads.anchored import OBJECTNESS, AnchoredHead
from archbench_zoo.heads.weights import RARE, darknet_weights

IGNORE_OVERLAP = 0.5
YOLOV4 = ((12, 16), (19, 36), (40, 28), (36, 75), (76, 55), (72, 146), (142, 110), (192, 243), (459, 401))


class YoloV3Head(AnchoredHead):
    own_box_loss = staticmethod(iou_loss)

    def initialise(self, model: nn.Module) -> None:
        darknet_weights(model)
        for bias in self._biases():
            bias[:, OBJECTNESS] = RARE

    def _offset_and_scale(self, place: Tensor, size: Tensor) -> tuple[Tensor, Tensor]:
        return place.sigmoid(), size.clamp(max=cells.LARGEST_LOG_SCALE).exp()

    def loss(self, maps: list[Tensor], targets: Targets) -> Tensor:
        """Box, objectness and class terms, summed, over the number of positives (at least 1 a level)."""
        boxes, logits = (torch.cat(parts, 1) for parts in zip(*self._candidates(maps), strict=True))
        candidates = boxes.shape[1]
        slots, levels = self._assign(maps, targets)
        assigned = cells.winners(slots, targets.labels >= 0, candidates)

        smallness = 2 - area(targets.boxes) / self._input_area(maps)
        box = self.box_loss(cells.at(boxes, slots), targets.boxes) * smallness
        classes = cells.class_loss(cells.at(logits, slots)[..., 1:], targets.labels)

        positive = cells.marked(slots, assigned, candidates)
        excused = cells.in_groups(_on_object, targets, candidates, boxes)
        counted = positive.bool() | ~(excused | cells.in_ignored_region(boxes, targets))
        objectness = cross_entropy(logits[..., 0], positive, weight=counted.float(), reduction="sum")

        per_level = boxes.new_zeros(len(maps)).index_add_(0, levels.flatten(), assigned.flatten().float())
        return (((box + classes) * assigned).sum() + objectness) / per_level.clamp(min=1).sum()

    def _assign(self, maps: list[Tensor], targets: Targets) -> tuple[Tensor, Tensor]:
        """Each object's slot and level: the anchor nearest to its shape, in the cell of its centre."""
        size, anchors = sides(targets.boxes)[:, :, None], self.anchors.flatten(0, 1)
        shared = torch.minimum(size, anchors).prod(-1)
        best = (shared / (size.prod(-1) + anchors.prod(-1) - shared)).argmax(-1)
        levels = best // self.per_cell

        slots, first = torch.zeros_like(best), 0
        for level, (raw, stride) in enumerate(zip(maps, self.strides, strict=True)):
            cell = first + cells.cell_number(cells.cell_of(centres(targets.boxes) / stride, raw), raw)
            slots = torch.where(levels == level, cell * self.per_cell + best % self.per_cell, slots)
            first += raw.shape[2] * raw.shape[3]
        return slots, levels


class YoloV4Head(YoloV3Head):
    own_anchors = YOLOV4
    own_box_loss = staticmethod(ciou_loss)


def _on_object(targets: Targets, boxes: Tensor) -> Tensor:
    overlapping = iou(boxes[:, None], targets.boxes[:, :, None]) > IGNORE_OVERLAP
    return (overlapping & (targets.labels[..., None] >= 0)).any(1)
