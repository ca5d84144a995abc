"""From a picture's candidate boxes to its detections."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.ops import batched_nms


@dataclass(frozen=True)
class Suppression:
    """Every class of a box is scored, and non-maximum suppression is within each class."""

    score_threshold: float
    nms_iou: float
    max_detections: int
    fixed_candidates: int | None = None  # if set, just this many of the best enter NMS, whatever their scores

    def __call__(self, boxes: Tensor, scores: Tensor) -> Tensor:
        """Rows of left, top, right, bottom, score and class, best first."""
        classes, flat = scores.shape[1], scores.flatten()
        if self.fixed_candidates:
            chosen = flat.topk(min(self.fixed_candidates, len(flat))).indices
        else:
            chosen = torch.nonzero(flat >= self.score_threshold)[:, 0]
            chosen = chosen[flat[chosen].argsort(descending=True, stable=True)]
        # A box is suppressed only by better ones, so the best few settle the first detections exactly.
        considered = 4 * self.max_detections
        while True:
            best = chosen[:considered]
            kept = best[batched_nms(boxes[best // classes], flat[best], best % classes, self.nms_iou)]
            if len(kept) >= self.max_detections or considered >= len(chosen):
                kept = kept[: self.max_detections]
                return torch.column_stack([boxes[kept // classes], flat[kept], kept % classes])
            considered *= 4
