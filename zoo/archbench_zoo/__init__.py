"""The models that archbench compares, in plain PyTorch."""

from archbench_zoo import families
from archbench_zoo.detector import Detector, Targets
from archbench_zoo.registry import MODELS, Entry, register

__all__ = ["MODELS", "Detector", "Entry", "Targets", "families", "register"]
