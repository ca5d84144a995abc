"""YOLOX's head: no anchors, separate towers for boxes and classes, and SimOTA assignment."""

from collections.abc import Sequence

import torch
from timm.data.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from archbench_zoo.blocks import conv
from archbench_zoo.boxes import EPSILON, BoxLoss, centres, corners, iou, squared_iou_loss
from archbench_zoo.detector import Head, Targets
from archbench_zoo.heads import cells
from archbench_zoo.heads.weights import RARE, darknet_weights, yolov5_norms

CENTRE_RADIUS = 2.5  # strides
MOST_POSITIVES = 10  # of one object
OVERLAP_COST, OUTSIDE_COST = 3.0, 100_000.0
BOX_WEIGHT = 5.0


class Towers(nn.Module):
    """Each cell predicts x, y, width, height, objectness, classes."""

    def __init__(self, inputs: int, hidden: int, num_classes: int) -> None:
        super().__init__()
        self.stem = conv(inputs, hidden, 1, nn.SiLU)
        self.box_tower, self.class_tower = (
            nn.Sequential(conv(hidden, hidden, 3, nn.SiLU), conv(hidden, hidden, 3, nn.SiLU))
            for _ in range(2)
        )
        self.box = nn.Conv2d(hidden, 4, 1)
        self.objectness = nn.Conv2d(hidden, 1, 1)
        self.classes = nn.Conv2d(hidden, num_classes, 1)
        for layer in (self.objectness, self.classes):
            assert layer.bias is not None
            nn.init.constant_(layer.bias, RARE)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        located = self.box_tower(x)
        return torch.cat([self.box(located), self.objectness(located), self.classes(self.class_tower(x))], 1)


class YoloXHead(Head):
    own_box_loss = staticmethod(squared_iou_loss)
    mean_and_deviation = (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)

    def __init__(
        self, channels: Sequence[int], strides: Sequence[int], num_classes: int, box_loss: BoxLoss
    ) -> None:
        super().__init__(channels, strides, num_classes, box_loss)
        self.levels.extend(Towers(width, channels[0], num_classes) for width in channels)

    def initialise(self, model: nn.Module) -> None:
        darknet_weights(model)
        yolov5_norms(model)

    def decode(self, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        boxes, logits = self._candidates(maps)
        chances = logits.sigmoid()
        return boxes, chances[..., :1] * chances[..., 1:]

    def loss(self, maps: list[Tensor], targets: Targets) -> Tensor:
        """Box, objectness and class terms, summed, over the number of positives."""
        boxes, logits = self._candidates(maps)
        candidates, truth = boxes.shape[1], targets.boxes[:, :, None]
        slots, positive = self.assign(maps, boxes, logits, targets)

        chosen = cells.at(boxes, slots)
        box = BOX_WEIGHT * self.box_loss(chosen, truth)
        overlaps = iou(chosen.detach(), truth)[..., None]
        classes = cells.class_loss(cells.at(logits, slots)[..., 1:], targets.labels[..., None], overlaps)

        taken = cells.marked(slots, positive, candidates)
        counted = taken.bool() | ~cells.in_ignored_region(boxes, targets)
        objectness = cross_entropy(logits[..., 0], taken, weight=counted.float(), reduction="sum")
        return (((box + classes) * positive).sum() + objectness) / positive.sum().clamp(min=1)

    def assign(
        self, maps: list[Tensor], boxes: Tensor, logits: Tensor, targets: Targets
    ) -> tuple[Tensor, Tensor]:
        """SimOTA. Each object's cheapest slots, as (batch, objects, 10), and which of them it takes."""
        places, strides = self._cells(maps)
        middles, most = (places + 0.5) * strides, min(MOST_POSITIVES, len(places))

        def cheapest(group: Targets, boxes: Tensor, logits: Tensor) -> Tensor:
            truth, real = group.boxes[:, :, None], (group.labels >= 0)[..., None]
            inside = ((middles > truth[..., :2]) & (middles < truth[..., 2:])).all(-1)
            near = ((middles - centres(truth)).abs() < CENTRE_RADIUS * strides).all(-1)
            eligible = ((inside | near) & real).any(1, keepdim=True) & real
            overlaps = iou(boxes[:, None], truth) * eligible
            cost = _class_cost(logits, group.labels) - OVERLAP_COST * (overlaps + EPSILON).log()
            cost = (cost + OUTSIDE_COST * ~(inside & near)).masked_fill_(~eligible, torch.inf)
            wanted = overlaps.topk(most).values.sum(-1, keepdim=True).floor().clamp(min=1)
            lowest, slots = cost.topk(most, largest=False)
            lowest.masked_fill_(torch.arange(most, device=cost.device) >= wanted, torch.inf)
            return torch.stack([lowest, slots.float()], -1)

        cost, found = cells.in_groups(cheapest, targets, len(places), boxes, logits).unbind(-1)
        slots = found.long()
        return slots, cells.winners(slots, cost.isfinite(), len(places), merit=-cost)

    def _cells(self, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The column and row of every candidate's cell, and its stride."""
        grids = [cells.grid(raw) for raw in maps]
        strides = [torch.full_like(grid, stride) for grid, stride in zip(grids, self.strides, strict=True)]
        return torch.cat(grids), torch.cat(strides)

    def _candidates(self, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Boxes, and the logits of objectness and classes, by level, row and column."""
        outputs = torch.cat([cells.by_cell(raw) for raw in maps], 1)
        places, strides = self._cells(maps)
        size = outputs[..., 2:4].clamp(max=cells.LARGEST_LOG_SCALE).exp()
        return corners((outputs[..., :2] + places) * strides, size * strides), outputs[..., 4:]


def _class_cost(logits: Tensor, labels: Tensor) -> Tensor:
    """(batch, objects, candidates): the cross-entropy of a candidate's scores against an object's class.

    It is that of no class, corrected for the one class, which spares a tensor with a dimension for classes.
    """
    chances = logits.sigmoid()
    scores = (chances[..., :1] * chances[..., 1:]).sqrt().clamp(EPSILON, 1 - EPSILON)
    nothing = -(-scores).log1p().sum(-1)
    return nothing[:, None] - cells.at(scores.logit().transpose(1, 2), labels.clamp(min=0))
