"""The one training loop that every row goes through."""

from archbench.train.loop import Trainer

__all__ = ["Trainer"]
