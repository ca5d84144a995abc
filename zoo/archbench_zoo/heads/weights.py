"""Ways to start a detector's weights."""

import math

from torch import nn

RARE = math.log(0.01 / 0.99)  # nearly every cell is background; starting there spares the first epochs


def darknet_weights(model: nn.Module) -> None:
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.normal_(layer.weight, 0, 0.02)
        elif isinstance(layer, nn.BatchNorm2d):
            nn.init.normal_(layer.weight, 1, 0.02)


def torch_weights(model: nn.Module) -> None:
    """torch's own, also for the parts that timm has started in its way."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            layer.reset_parameters()


def he_weights(model: nn.Module) -> None:
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")


def yolov5_norms(model: nn.Module) -> None:
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.eps, layer.momentum = 1e-3, 0.03
