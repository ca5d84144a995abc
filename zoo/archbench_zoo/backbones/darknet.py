from dataclasses import replace

from timm.models.cspnet import CspNet, model_cfgs

from archbench_zoo.backbones.base import Backbone
from archbench_zoo.blocks import leaky_relu, scaled


class DarkNet53(Backbone):
    """timm's darknet53, with a LeakyReLU slope of 0.1 where timm has 0.01."""

    def __init__(self, width: float = 1.0) -> None:
        stock = model_cfgs["darknet53"]
        widths = tuple(scaled(channels, width) for channels in (64, 128, 256, 512, 1024))
        network = CspNet(
            stock,
            num_classes=0,
            act_layer=leaky_relu,
            stem=replace(stock.stem, out_chs=scaled(32, width)),
            stages=replace(stock.stages, out_chs=widths),
        )
        super().__init__(network.stem, list(network.stages), {stage: widths[stage] for stage in (2, 3, 4)})
