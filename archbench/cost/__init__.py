"""Parameters and multiply-accumulates of any `nn.Module`."""

from archbench.cost.count import count

__all__ = ["count"]
