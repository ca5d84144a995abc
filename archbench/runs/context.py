"""What the jobs of one run share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from importlib import metadata
from platform import python_version
from typing import Any, cast

import cv2
import numpy as np
from torch import nn

from archbench import __version__
from archbench.accuracy import Scores, score
from archbench.boxes import Detections, Picture
from archbench.data.dataset import Dataset, Sample, digest
from archbench.data.street import draw_scene
from archbench.progress import Advance, unwatched
from archbench.runs.rows import Subject
from archbench.runs.store import Store
from archbench.runtimes.eager import Prepared
from archbench.runtimes.machine import Machine
from archbench.runtimes.suppression import Suppression
from archbench.suite.schema import Accuracy, Suite, Train
from archbench.train import TRAINING_FORMAT

SCORING_BATCH = 8
VALIDATION = Accuracy(protocol="coco", score_threshold=0.001, nms_iou=0.5, max_detections=100)
LIBRARIES = ("torch", "torchvision", "timm", "thop", "ultralytics-thop", "ptflops", "hotcoco")


@cache
def versions() -> dict[str, str]:
    """Ultralytics installs a fork over `thop`, and then both names are listed."""
    found = {name: release.version for name in LIBRARIES for release in metadata.distributions(name=name)}
    return {"archbench": __version__, "python": python_version(), **found, "opencv": cv2.__version__}


def thop_is_forked() -> bool:
    """The fork counts otherwise than the thop that papers used."""
    return "ultralytics-thop" in versions()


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
        return {**self.suite.conditions.model_dump(), **self.machine.describe(), "versions": versions()}

    def recipe(self, train: Train) -> dict[str, Any]:
        """The settings that take effect, with the precision resolved."""
        values = train.model_dump(mode="json", exclude=train.unused)
        return {**values, "precision": self.machine.training_precision(train.precision)}

    @cached_property
    def digests(self) -> dict[str, str]:
        return {name: digest(self.split(name)) for name in ("train", "val", "test")}

    @cached_property
    def picture(self) -> Picture:
        """What latency is measured on: the test picture with the median number of objects, or a drawn one."""
        if self.dataset is None:
            return cast(Picture, cv2.resize(draw_scene(np.random.default_rng(0))[0], (640, 480)))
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

    def validate(self, model: nn.Module, size: int) -> dict[str, float]:
        """Score a model in training. By fixed rules, so that the suite's can change without retraining."""
        machine = replace(self.machine, memory_format=TRAINING_FORMAT)
        scores = self._evaluate(model, size, self.split("val"), VALIDATION, machine, unwatched)
        return {"map50": scores.map50, "map50_95": scores.map50_95}

    def test(self, model: nn.Module, size: int, advance: Advance) -> Scores:
        return self._evaluate(model, size, self.split("test"), self.suite.accuracy, self.machine, advance)

    def _evaluate(
        self,
        model: nn.Module,
        size: int,
        samples: Sequence[Sample],
        rules: Accuracy,
        machine: Machine,
        advance: Advance,
    ) -> Scores:
        assert self.dataset is not None
        suppression = Suppression(rules.score_threshold, rules.nms_iou, rules.max_detections)
        prepared = Prepared(model, size, machine, suppression)
        found: list[Detections] = []
        for first in range(0, len(samples), SCORING_BATCH):
            found += prepared.detect([sample.picture() for sample in samples[first : first + SCORING_BATCH]])
            advance(len(found) / len(samples), "")
        classes = self.dataset.classes
        if any((detections.labels >= len(classes)).any() for detections in found):
            raise ValueError(
                f"`decode` scores more than the dataset's {len(classes)} classes; take `num_classes`"
            )
        return score(
            [sample.truth for sample in samples], found, classes, rules.protocol, rules.max_detections
        )

    def pass_seconds(self, subject: Subject) -> float:
        """A rough time for one forward pass, for estimates only."""
        if subject.network not in self._pass_seconds:
            prepared = Prepared(subject.build(), subject.size, self.machine, None, subject.source.channels)
            self._pass_seconds[subject.network] = min(
                prepared.time(self.picture)["forward"] for _ in range(2)
            )
        return self._pass_seconds[subject.network]
