"""Faster gradients for depthwise convolutions on the CPU.

oneDNN has no kernel for the input's gradient under a stride, nor for the weights' beyond 3x3, and its general
one takes 30 to 100 times as long as the forward pass.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

LARGEST_FAST_KERNEL = 3


class FastDepthwise(TorchFunctionMode):
    """Enter it around a forward pass, whose outputs it leaves as they were."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is torch.conv2d and len(args) == 7 and _is_slow(*args) and not _is_checkpointed():
            x, weight, bias, stride, padding = args[:5]
            return _Depthwise.apply(x, weight, bias, stride, padding)
        return func(*args, **(kwargs or {}))


def _is_slow(
    x: Tensor, weight: Tensor, _: Any, stride: Any, padding: Any, dilation: Any, groups: int
) -> bool:
    """Only calls as `nn.Conv2d` makes them."""
    pairs = all(isinstance(pair, tuple) and len(pair) == 2 for pair in (stride, padding))
    return (
        pairs
        and dilation == (1, 1)
        and x.dim() == 4
        and x.shape[1] == len(weight) == groups > 1
        and (max(stride) > 1 or max(weight.shape[2:]) > LARGEST_FAST_KERNEL)
    )


def _is_checkpointed() -> bool:
    """Such a pass is repeated outside this mode, and must save the same tensors both times."""
    return torch._C._autograd._top_saved_tensors_default_hooks(False) is not None


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, stride: Any, padding: Any
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride, ctx.padding = stride, padding
        return torch.conv2d(x, weight, bias, stride, padding, 1, len(weight))

    @staticmethod
    def backward(ctx: Any, above: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), wanted = ctx.saved_tensors, ctx.needs_input_grad

        def gradient(which: int, of: Tensor, stride: Any) -> Tensor:
            layer = (None, stride, ctx.padding, (1, 1), False, (0, 0), len(weight))
            mask = [place == which for place in range(3)]
            return torch.ops.aten.convolution_backward(of, x.to(of.dtype), weight.to(of.dtype), *layer, mask)[
                which
            ]

        # A stride keeps every so many outputs of a convolution without one. The others get no gradient.
        sides = [
            n + 2 * p - k + 1 for n, p, k in zip(x.shape[2:], ctx.padding, weight.shape[2:], strict=True)
        ]
        spread = above.new_zeros(len(x), *sides, len(weight)).permute(0, 3, 1, 2)
        spread[..., :: ctx.stride[0], :: ctx.stride[1]] = above
        # The general kernel is five times as fast in fp32.
        large = max(weight.shape[2:]) > LARGEST_FAST_KERNEL and above.dtype == torch.bfloat16
        return (
            gradient(0, spread, (1, 1)) if wanted[0] else None,
            gradient(1, above.float() if large else above, ctx.stride) if wanted[1] else None,
            above.sum((0, 2, 3)) if wanted[2] else None,
            None,
            None,
        )
