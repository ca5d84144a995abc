"""A suite's rows, each with its model found and tried."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from archbench.errors import MODEL_FAILURES, InputError, describe
from archbench.models.contract import why_not_a_detector
from archbench.models.source import Source
from archbench.suite.schema import Row
from archbench_zoo import Detector


@dataclass
class Subject:
    row: Row
    source: Source
    size: int
    seed: int
    not_detector: str | None = None  # why it cannot be trained and scored
    identity: dict[str, Any] = field(default_factory=dict)
    error: str | None = None  # the builder raised, which fails this row and no other

    @property
    def name(self) -> str:
        return self.row.name

    @property
    def detector(self) -> bool:
        return not (self.error or self.not_detector)

    def build(self) -> nn.Module:
        """A new model, with the same weights every time."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            model = self.source.build()
            if any(map(nn.parameter.is_lazy, (*model.parameters(), *model.buffers()))):
                with torch.no_grad():
                    model.eval()(torch.zeros(1, 3, self.size, self.size))
        return model

    def examine(self) -> None:
        try:
            model = self.build()
            self.identity = {**self.source.identify(model), "size": self.size}
        except InputError:
            raise
        except MODEL_FAILURES as error:
            self.error = describe(error)
            return
        if not isinstance(model, Detector):
            self.not_detector = why_not_a_detector(model, self.size)
        elif self.size % (stride := model.stride):
            below = self.size // stride * stride
            sizes = " or ".join(str(size) for size in (below, below + stride) if size)
            raise InputError(
                f"{self.source.label} needs a size that is a multiple of {stride}, not {self.size}. "
                f"Use {sizes}."
            )
