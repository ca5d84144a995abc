"""Gradients of the convolutions that oneDNN, on the CPU, gets slowly or wrongly.

For depthwise layers it has no kernel for the input's gradient under a stride, nor for the weights' beyond
3x3, and its general one takes 30 to 100 times as long as the forward pass. In bf16 it leaves stray memory in
the weights' gradient when the map is one pixel wide, as the last levels of an SSD are.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

LARGEST_FAST_KERNEL = 3
Pair = tuple[int, ...]


class CpuGradients(TorchFunctionMode):
    """Enter it around a forward pass, whose outputs it leaves as they were."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return (_conv2d if func is torch.conv2d else func)(*args, **(kwargs or {}))


@dataclass(frozen=True)
class _Layer:
    stride: Pair
    padding: Pair
    dilation: Pair
    groups: int
    spread: bool  # the input's gradient is taken as if there were no stride
    wide: bool  # the weights' gradient is taken in fp32


def _conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor:
    kernel, stride, dilation = weight.shape[2:], _pair(stride), _pair(dilation)
    if padding == "same" and all(side % 2 for side in kernel):
        padding = [step * (side // 2) for step, side in zip(dilation, kernel, strict=True)]
    if input.dim() == 4 and not isinstance(padding, str):
        depthwise = input.shape[1] == len(weight) == groups > 1 and dilation == (1, 1)
        narrow = any(have < need for have, need in zip(input.shape[2:], kernel, strict=True))
        spread = depthwise and max(stride) > 1
        wide = narrow or (depthwise and max(kernel) > LARGEST_FAST_KERNEL)  # five times as fast as in bf16
        if spread or wide:
            layer = _Layer(stride, _pair(padding), dilation, groups, spread, wide)
            return _Convolution.apply(input, weight, bias, layer)
    return torch.conv2d(input, weight, bias, stride, padding, dilation, groups)


def _pair(value: int | Sequence[int]) -> Pair:
    return (value, value) if isinstance(value, int) else (value[0], value[-1])


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, layer: _Layer) -> Tensor:
        output = torch.conv2d(x, weight, bias, layer.stride, layer.padding, layer.dilation, layer.groups)
        # Just what torch saves, since a checkpointed pass is repeated outside the mode and must match.
        ctx.save_for_backward(x.to(output.dtype), weight.to(output.dtype))
        ctx.layer = layer
        return output

    @staticmethod
    def backward(ctx: Any, above: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), wanted, layer = ctx.saved_tensors, ctx.needs_input_grad, ctx.layer

        def gradient(which: int, of: Tensor, stride: Pair) -> Tensor:
            shape = (None, stride, layer.padding, layer.dilation, False, (0, 0), layer.groups)
            mask = [place == which for place in range(3)]
            found = torch.ops.aten.convolution_backward(of, x.to(of.dtype), weight.to(of.dtype), *shape, mask)
            return found[which]

        def of_input() -> Tensor:
            if not layer.spread:
                return gradient(0, above, layer.stride)
            # A stride keeps every so many outputs of a convolution without one. The others get no gradient.
            sides = zip(x.shape[2:], layer.padding, weight.shape[2:], strict=True)
            spread = above.new_zeros(len(x), *(n + 2 * p - k + 1 for n, p, k in sides), len(weight))
            spread = spread.permute(0, 3, 1, 2)
            spread[..., :: layer.stride[0], :: layer.stride[1]] = above
            return gradient(0, spread, (1, 1))

        widen = layer.wide and above.dtype == torch.bfloat16
        return (
            of_input() if wanted[0] else None,
            gradient(1, above.float() if widen else above, layer.stride) if wanted[1] else None,
            above.sum((0, 2, 3)) if wanted[2] else None,
            None,
        )
