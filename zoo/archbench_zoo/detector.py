"""A detector is a backbone, a neck and a head."""

from typing import NamedTuple

from torch import Tensor, nn


class Targets(NamedTuple):
    """The truth for a batch, padded to one length. Boxes are (left, top, right, bottom) in input pixels."""

    boxes: Tensor  # (batch, objects, 4)
    labels: Tensor  # (batch, objects): class numbers, and -1 for padding
    ignored: Tensor  # (batch, regions, 4): where nothing counts as background; padding has no area


class Head(nn.Module):
    """The part of a detector that knows what its raw maps mean."""

    def decode(self, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Boxes (batch, candidates, 4) in input pixels, and scores (batch, candidates, classes)."""
        raise NotImplementedError

    def loss(self, maps: list[Tensor], targets: Targets) -> Tensor:
        raise NotImplementedError


class Detector(nn.Module):
    """Takes RGB in 0 to 1, and returns the same raw maps in training and in evaluation."""

    def __init__(self, backbone: nn.Module, neck: nn.Module, head: Head, *, stride: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.neck = neck
        self.head = head
        self.stride = stride  # the sides of the input must be multiples of this

    def forward(self, pictures: Tensor) -> list[Tensor]:
        return self.head(self.neck(self.backbone(pictures)))

    def decode(self, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        return self.head.decode(maps)

    def loss(self, maps: list[Tensor], targets: Targets) -> Tensor:
        return self.head.loss(maps, targets)
