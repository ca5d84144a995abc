"""What the jobs of one run share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from importlib import metadata
from platform import python_version
from typing import Any

import cv2
from torch import nn

from archbench import __version__
from archbench.boxes import Picture
from archbench.data.dataset import Dataset, Sample
from archbench.runs.rows import Subject
from archbench.runs.store import Store
from archbench.runs.timing import drawn_picture
from archbench.runtimes.eager import Prepared
from archbench.runtimes.machine import Machine
from archbench.suite.schema import Suite, Train

LIBRARIES = ("torch", "torchvision", "timm", "thop", "ultralytics-thop", "ptflops")


@cache
def versions() -> dict[str, str]:
    """Ultralytics installs a fork over `thop`, and then both names are listed."""
    found = {name: release.version for name in LIBRARIES for release in metadata.distributions(name=name)}
    return {"archbench": __version__, "python": python_version(), **found, "opencv": cv2.__version__}


def thop_is_forked() -> bool:
    """The fork counts otherwise than the thop that papers used."""
    return "ultralytics-thop" in versions()


def describe_conditions(suite: Suite, machine: Machine) -> dict[str, Any]:
    return {**suite.conditions.model_dump(), **machine.describe(), "versions": versions()}


@dataclass
class Context:
    suite: Suite
    machine: Machine
    store: Store
    dataset: Dataset | None
    epoch_seconds: dict[tuple[str, int], float] = field(default_factory=dict)  # by network and batch
    _pass_seconds: dict[str, float] = field(default_factory=dict)

    @cached_property
    def conditions(self) -> dict[str, Any]:
        return describe_conditions(self.suite, self.machine)

    def recipe(self, train: Train) -> dict[str, Any]:
        """The settings that take effect, with the precision resolved."""
        values = train.model_dump(mode="json", exclude=train.unused)
        return {**values, "precision": self.machine.training_precision(train.precision)}

    @cached_property
    def digests(self) -> dict[str, str]:
        assert self.dataset is not None
        return {name: self.dataset.digest(name) for name in self.dataset.splits}

    @cached_property
    def picture(self) -> Picture:
        """What latency is measured on: the test picture with the median number of objects, or a drawn one."""
        if self.dataset is None:
            return drawn_picture()
        samples = sorted(self.split("test"), key=lambda sample: len(sample.truth.labels))
        return samples[len(samples) // 2].picture()

    def split(self, name: str) -> Sequence[Sample]:
        assert self.dataset is not None
        return self.dataset.splits[name]

    def load(self, subject: Subject, weights: str | None) -> nn.Module:
        model = subject.build()
        if weights:
            model.load_state_dict(self.store.load_weights(weights))
        return model

    def pass_seconds(self, subject: Subject) -> float:
        """A rough time for one forward pass, for estimates only."""
        if subject.network not in self._pass_seconds:
            prepared = Prepared(
                subject.build(),
                subject.size,
                replace(self.machine, cuda_graphs=False),
                None,
                subject.source.channels,
            )
            self._pass_seconds[subject.network] = min(
                prepared.time([self.picture])["forward"] for _ in range(2)
            )
        return self._pass_seconds[subject.network]
