import inspect
from collections.abc import Callable

import torch
from torch import nn

from archbench.cost.counters import COUNTERS
from archbench.cost.macs import count_macs
from archbench.errors import describe
from archbench.results import Cost


def count(build: Callable[[], nn.Module], size: int) -> Cost:
    """The cost of one RGB picture of `size` x `size`. `build` makes a new model for each counter."""
    picture = torch.rand(1, 3, size, size, generator=torch.Generator().manual_seed(0))
    model = build().cpu().eval()
    params = _parameters(model)
    # The counter follows modules through autograd, and trips over a view of a parameter without it.
    for parameter in model.parameters():
        parameter.requires_grad_(False)
    macs, uncounted = count_macs(model, picture)
    counters: dict[str, int | None] = {}
    errors = {}
    for name, counter in COUNTERS.items():
        try:
            counters[name] = counter(build().cpu().eval(), picture)
        except Exception as error:
            counters[name], errors[name] = None, describe(error)
    return Cost(
        params=params,
        macs=macs,
        flops=2 * macs,
        counters=counters,
        counter_errors=errors,
        uncounted=uncounted,
    )


def _parameters(model: nn.Module) -> int:
    """Shared parameters count once. torch's quantised layers pack theirs away, behind methods."""
    methods = (getattr(layer, name, None) for layer in model.modules() for name in ("weight", "bias"))
    packed = [method() for method in methods if inspect.ismethod(method)]
    return sum(
        tensor.numel() for tensor in (*model.parameters(), *packed) if isinstance(tensor, torch.Tensor)
    )
