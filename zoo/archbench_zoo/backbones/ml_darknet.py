"""The backbones of Deng et al. (2022): DarkNet53's outline, with Ghost modules in cross-stage blocks."""

from collections.abc import Callable

from torch import nn

from archbench_zoo.backbones.base import Backbone
from archbench_zoo.blocks import CGR, CrossStage, conv, scaled

STAGES = ((64, 1), (128, 2), (256, 2), (512, 2), (1024, 2))  # width, Ghost units


class MLStage(CrossStage):
    """A second split around a CGR, which leaves a quarter of the channels to the Ghost units."""

    def __init__(self, inputs: int, outputs: int, repeats: int) -> None:
        super().__init__(inputs, outputs, lambda half: CGR(half, half, repeats), 1, merge=False)


class _Outline(Backbone):
    def __init__(self, body: Callable[[int, int, int], nn.Module], width: float) -> None:
        inputs = scaled(32, width)
        stem, stages = conv(3, inputs, 3, nn.SiLU), []
        for channels, repeats in STAGES:
            outputs = scaled(channels, width)
            halve = conv(inputs, outputs, 3, nn.SiLU, stride=2)
            stages.append(nn.Sequential(halve, body(outputs, outputs, repeats)))
            inputs = outputs
        super().__init__(stem, stages, {stage: scaled(STAGES[stage][0], width) for stage in (2, 3, 4)})


class CGRDarkNet(_Outline):
    def __init__(self, width: float = 1.0) -> None:
        super().__init__(CGR, width)


class MLDarkNet(_Outline):
    def __init__(self, width: float = 1.0) -> None:
        super().__init__(MLStage, width)
