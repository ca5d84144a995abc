from torch import nn


class Neck(nn.Module):
    """Takes a backbone's features at strides 8, 16 and 32, and gives those of the head, finest first."""

    channels: tuple[int, ...]
    strides: tuple[int, ...] = (8, 16, 32)
