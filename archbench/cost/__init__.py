"""Parameters and multiply-accumulates of any `nn.Module`."""

from archbench.cost.conventions import flops_as
from archbench.cost.count import count

__all__ = ["count", "flops_as"]
