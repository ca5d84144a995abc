"""Backbones by name. Each takes a width multiplier."""

from collections.abc import Callable

from archbench_zoo.backbones.base import Backbone
from archbench_zoo.backbones.darknet import DarkNet53
from archbench_zoo.backbones.elwnet import ELWNet
from archbench_zoo.backbones.ghostnet import GhostNet
from archbench_zoo.backbones.inverted import EfficientNetV2, MobileNetV3
from archbench_zoo.backbones.mobilenext import MobileNeXt

BACKBONES: dict[str, Callable[[float], Backbone]] = {
    "darknet53": DarkNet53,
    "elwnet": ELWNet,
    "mobilenetv3": MobileNetV3,
    "mobilenext": MobileNeXt,
    "ghostnet": GhostNet,
    "efficientnetv2": EfficientNetV2,
}
