from torch import nn

from archbench_zoo.backbones.base import Backbone
from archbench_zoo.blocks import Residual, conv, depthwise, scaled

# Reduction, output width, blocks, stride. The paper's counts need two blocks at 960, where others have three.
STAGES = (
    (2, 96, 1, 2),
    (6, 144, 1, 1),
    (6, 192, 3, 2),
    (6, 288, 3, 2),
    (6, 384, 4, 1),
    (6, 576, 4, 2),
    (6, 960, 2, 1),
    (6, 1280, 1, 1),
)


def sandglass(inputs: int, outputs: int, reduction: int, stride: int) -> nn.Sequential:
    """Wide depthwise layers at both ends of a narrow pointwise pair."""
    waist = inputs // reduction
    chain = Residual if stride == 1 and inputs == outputs else nn.Sequential
    return chain(
        depthwise(inputs, nn.ReLU6),
        conv(inputs, waist, 1, None),
        conv(waist, outputs, 1, nn.ReLU6),
        depthwise(outputs, None, stride=stride),
    )


class MobileNeXt(Backbone):
    def __init__(self, width: float = 1.0) -> None:
        inputs = scaled(32, width)
        stem = conv(3, inputs, 3, nn.ReLU6, stride=2)
        stages = []
        for reduction, channels, blocks, stride in STAGES:
            outputs = scaled(channels, width)
            first = sandglass(inputs, outputs, reduction, stride)
            rest = (sandglass(outputs, outputs, reduction, 1) for _ in range(blocks - 1))
            stages.append(nn.Sequential(first, *rest))
            inputs = outputs
        super().__init__(stem, stages, {stage: scaled(STAGES[stage][1], width) for stage in (2, 4, 7)})
