from torch import nn
from torchvision.models.resnet import Bottleneck

from archbench_zoo.backbones.base import Backbone
from archbench_zoo.blocks import conv, scaled

STAGES = ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2))  # inner width, blocks, stride


class ResNet50(Backbone):
    """torchvision's blocks, with the stride moved from the 3x3 to the first 1x1, as in the original."""

    def __init__(self, width: float = 1.0) -> None:
        inputs = scaled(64, width)
        stem = nn.Sequential(conv(3, inputs, 7, nn.ReLU, stride=2), nn.MaxPool2d(3, 2, ceil_mode=True))
        stages, widths = [], []
        for channels, blocks, stride in STAGES:
            inner = scaled(channels, width)
            outputs = inner * Bottleneck.expansion
            first = Bottleneck(inputs, inner, downsample=conv(inputs, outputs, 1, None, stride=stride))
            first.conv1.stride = (stride, stride)
            stages.append(nn.Sequential(first, *(Bottleneck(outputs, inner) for _ in range(blocks - 1))))
            widths.append(inputs := outputs)
        super().__init__(stem, stages, dict(enumerate(widths[1:], 1)))
        for block in self.modules():
            if isinstance(block, Bottleneck):
                nn.init.zeros_(block.bn3.weight)  # it starts as its shortcut, and learns far sooner
