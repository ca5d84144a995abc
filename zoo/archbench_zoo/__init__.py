"""The models that archbench compares, in plain PyTorch.

The `__init__` files of this package only list parts. They are left out of a model's fingerprint, so that
adding a model does not retrain the others; put no logic in them.
"""

from archbench_zoo import families
from archbench_zoo.detector import Detector, Targets
from archbench_zoo.registry import MODELS, Entry, register

__all__ = ["MODELS", "Detector", "Entry", "Targets", "families", "register"]
