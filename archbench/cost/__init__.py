"""Parameters and multiply-accumulates of any `nn.Module`."""

from archbench.cost.conventions import flops_as
from archbench.cost.count import count
from archbench.cost.onnx import count as count_onnx

__all__ = ["count", "count_onnx", "flops_as"]
