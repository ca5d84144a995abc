"""What the process imports from which workers are forked: the libraries, and never a model."""

from importlib import import_module

from archbench.memory import importing_torch

with importing_torch():
    for name in (
        "torchvision",
        "timm",
        "archbench.results",
        "archbench.runtimes.machine",
        "archbench.gate.worker",
    ):
        import_module(name)
