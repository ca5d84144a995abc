"""Necks, which mix a backbone's features across strides."""

from collections.abc import Callable, Sequence

import torch
from timm.models.convnext import ConvNeXtBlock
from torch import Tensor, nn

from archbench_zoo.blocks import Activation, conv, leaky_relu, scaled


class FiveConvs(nn.Sequential):
    """YOLOv3's alternating 1x1 and 3x3 convolutions."""

    def __init__(self, inputs: int, outputs: int, activation: Activation) -> None:
        super().__init__(conv(inputs, outputs, 1, activation))
        for _ in range(2):
            self.append(conv(outputs, 2 * outputs, 3, activation))
            self.append(conv(2 * outputs, outputs, 1, activation))


class CSPEB(nn.Module):
    """YOLO-ELWNet's cross-stage block: two branches, one of which ends in a ConvNeXt unit."""

    def __init__(self, inputs: int, outputs: int, activation: Activation) -> None:
        super().__init__()
        half = outputs // 2
        self.plain = conv(inputs, half, 3, activation)
        self.deep = nn.Sequential(
            conv(inputs, half, 3, activation), ConvNeXtBlock(half, conv_mlp=True, ls_init_value=None)
        )
        self.merge = conv(outputs, outputs, 3, activation)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([self.plain(x), self.deep(x)], 1))


class TopDown(nn.Module):
    """YOLOv3's feature pyramid, with `block` at each of its three levels. The head shares its activation."""

    def __init__(
        self,
        inputs: Sequence[int],
        width: float,
        block: Callable[[int, int, Activation], nn.Module],
        activation: Activation,
    ) -> None:
        super().__init__()
        self.activation = activation
        self.channels = fine, middle, coarse = tuple(scaled(channels, width) for channels in (128, 256, 512))
        self.coarse = block(inputs[2], coarse, activation)
        self.to_middle = nn.Sequential(conv(coarse, middle, 1, activation), nn.Upsample(scale_factor=2))
        self.middle = block(middle + inputs[1], middle, activation)
        self.to_fine = nn.Sequential(conv(middle, fine, 1, activation), nn.Upsample(scale_factor=2))
        self.fine = block(fine + inputs[0], fine, activation)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        coarse = self.coarse(features[2])
        middle = self.middle(torch.cat([self.to_middle(coarse), features[1]], 1))
        fine = self.fine(torch.cat([self.to_fine(middle), features[0]], 1))
        return [fine, middle, coarse]


NECKS: dict[str, Callable[[Sequence[int], float], TopDown]] = {
    "yolov3": lambda inputs, width: TopDown(inputs, width, FiveConvs, leaky_relu),
    "csp-eb": lambda inputs, width: TopDown(inputs, width, CSPEB, nn.Hardswish),
}
