"""Backbones of inverted residual blocks, built by timm from its block notation."""

from collections.abc import Callable
from functools import partial

from timm.models._efficientnet_blocks import SqueezeExcite
from timm.models._efficientnet_builder import EfficientNetBuilder, decode_arch_def, round_channels
from torch import nn

from archbench_zoo.backbones.base import Backbone
from archbench_zoo.blocks import conv, scaled

MOBILENETV3_LARGE = [
    ["ds_r1_k3_s1_e1_c16_nre"],
    ["ir_r1_k3_s2_e4_c24_nre", "ir_r1_k3_s1_e3_c24_nre"],
    ["ir_r3_k5_s2_e3_c40_se0.25_nre"],
    ["ir_r1_k3_s2_e6_c80", "ir_r1_k3_s1_e2.5_c80", "ir_r2_k3_s1_e2.3_c80"],
    ["ir_r2_k3_s1_e6_c112_se0.25"],
    ["ir_r3_k5_s2_e6_c160_se0.25"],
]
EFFICIENTNETV2_B0 = [
    ["cn_r1_k3_s1_e1_c16"],
    ["er_r2_k3_s2_e4_c32"],
    ["er_r2_k3_s2_e4_c48"],
    ["ir_r3_k3_s2_e4_c96_se0.25"],
    ["ir_r5_k3_s1_e6_c112_se0.25"],
    ["ir_r8_k3_s2_e6_c192_se0.25"],
]


def _stages(
    notation: list[list[str]],
    inputs: int,
    width: float,
    activation: type[nn.Module],
    squeeze: Callable[..., nn.Module],
) -> list[nn.Sequential]:
    """timm's stages, with squeeze-and-excitation sized from the expanded width and without biases."""
    builder = EfficientNetBuilder(
        round_chs_fn=partial(round_channels, multiplier=width),
        se_from_exp=True,
        act_layer=activation,
        norm_layer=nn.BatchNorm2d,
        se_layer=squeeze,
    )
    stages = builder(inputs, decode_arch_def(notation))
    for layer in nn.ModuleList(stages).modules():
        if isinstance(layer, SqueezeExcite):
            layer.conv_reduce.bias = layer.conv_expand.bias = None
    return stages


class MobileNetV3(Backbone):
    """MobileNetV3-Large without its last convolution."""

    def __init__(self, width: float = 1.0) -> None:
        inputs = scaled(16, width)
        squeeze = partial(
            SqueezeExcite, gate_layer=nn.Hardsigmoid, force_act_layer=nn.ReLU, rd_round_fn=round_channels
        )
        super().__init__(
            conv(3, inputs, 3, nn.Hardswish, stride=2),
            _stages(MOBILENETV3_LARGE, inputs, width, nn.Hardswish, squeeze),
            {2: scaled(40, width), 4: scaled(112, width), 5: scaled(160, width)},
        )


class EfficientNetV2(Backbone):
    """EfficientNetV2-B0 with a wider squeeze-and-excitation: near the paper's counts, but not a match."""

    def __init__(self, width: float = 1.0) -> None:
        inputs, outputs = scaled(32, width), scaled(1280, width)
        super().__init__(
            conv(3, inputs, 3, nn.SiLU, stride=2),
            [
                *_stages(EFFICIENTNETV2_B0, inputs, width, nn.SiLU, SqueezeExcite),
                conv(scaled(192, width), outputs, 1, nn.SiLU),
            ],
            {2: scaled(48, width), 4: scaled(112, width), 6: outputs},
        )
