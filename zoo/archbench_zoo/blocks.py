"""Layers that several backbones and necks share."""

from collections.abc import Callable
from functools import partial

import torch
from timm.layers import make_divisible
from torch import Tensor, nn

Activation = Callable[..., nn.Module]
leaky_relu: Activation = partial(nn.LeakyReLU, 0.1)


def scaled(channels: int, width: float) -> int:
    """`channels` at another width, rounded to a multiple of 8."""
    return make_divisible(channels * width)


def conv(
    inputs: int, outputs: int, kernel: int, activation: Activation | None, *, stride: int = 1, groups: int = 1
) -> nn.Sequential:
    """A convolution without bias, BatchNorm, and the activation if there is one."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
        *([activation(inplace=True)] if activation else []),
    )


def depthwise(channels: int, activation: Activation | None, *, stride: int = 1) -> nn.Sequential:
    return conv(channels, channels, 3, activation, stride=stride, groups=channels)


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class SPPF(nn.Module):
    """Spatial pyramid pooling as three chained max-pools."""

    def __init__(self, channels: int, activation: Activation) -> None:
        super().__init__()
        self.reduce = conv(channels, channels // 2, 1, activation)
        self.pool = nn.MaxPool2d(5, stride=1, padding=2)
        self.merge = conv(channels // 2 * 4, channels, 1, activation)

    def forward(self, x: Tensor) -> Tensor:
        pyramid = [self.reduce(x)]
        for _ in range(3):
            pyramid.append(self.pool(pyramid[-1]))
        return self.merge(torch.cat(pyramid, 1))
