"""Path aggregation with cross-stage blocks: the necks of YOLOv5, YOLOX and ML-YOLOv3."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from archbench_zoo.blocks import C3, CGR, YOLOV5_SIZES, conv, scaled
from archbench_zoo.necks.base import Neck


class _PAN(Neck):
    """`returning` is the width at which the finest level joins the path back."""

    def __init__(
        self,
        inputs: Sequence[int],
        widths: Sequence[int],
        block: Callable[[int, int], nn.Module],
        *,
        inner_blocks: int,
        returning: int,
    ) -> None:
        super().__init__()
        self.channels = fine, middle, coarse = tuple(widths)
        self.up = nn.Upsample(scale_factor=2)
        self.top = conv(inputs[2], middle, 1, nn.SiLU)
        self.inner = nn.Sequential(
            block(middle + inputs[1], middle),
            *(block(middle, middle) for _ in range(inner_blocks - 1)),
            conv(middle, fine, 1, nn.SiLU),
        )
        self.fine = block(fine + inputs[0], fine)
        self.to_middle = conv(fine, returning, 3, nn.SiLU, stride=2)
        self.middle = block(returning + fine, middle)
        self.to_coarse = conv(middle, middle, 3, nn.SiLU, stride=2)
        self.coarse = block(2 * middle, coarse)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        top = self.top(features[2])
        inner = self.inner(torch.cat([self.up(top), features[1]], 1))
        fine = self.fine(torch.cat([self.up(inner), features[0]], 1))
        middle = self.middle(torch.cat([self.to_middle(fine), inner], 1))
        return [fine, middle, self.coarse(torch.cat([self.to_coarse(middle), top], 1))]


class YoloV5Neck(_PAN):
    def __init__(self, base: int, depth: int, inputs: Sequence[int], width: float) -> None:
        widths = [scaled(base * multiple, width) for multiple in (4, 8, 16)]
        block = partial(C3, repeats=depth, residual=False)
        super().__init__(inputs, widths, block, inner_blocks=1, returning=widths[0])


class CGRNeck(_PAN):
    """Fitted to the paper's two rounded counts by its second inner block and its wider return. Other
    layouts fit them too."""

    def __init__(self, inputs: Sequence[int], width: float) -> None:
        widths = [scaled(channels, width) for channels in (256, 512, 1024)]
        super().__init__(inputs, widths, partial(CGR, repeats=2), inner_blocks=2, returning=widths[1])


SIZES = {name: partial(YoloV5Neck, *size) for name, size in YOLOV5_SIZES.items()}
