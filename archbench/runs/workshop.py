"""How a row is made ready to be timed and scored: in a run, in the gate and under pytest alike."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from importlib import metadata
from pathlib import Path
from typing import cast

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from archbench.boxes import Picture
from archbench.data.dataset import Dataset
from archbench.data.letterbox import boxed
from archbench.data.street import draw_scene
from archbench.latency.session import Contender
from archbench.models.fingerprint import fingerprint
from archbench.runs.rows import Subject
from archbench.runtimes.export import Exporter
from archbench.runtimes.machine import Machine
from archbench.runtimes.prepare import CPU, prepare
from archbench.runtimes.prepared import Prepared, to_input
from archbench.runtimes.support import EXPORTED
from archbench.runtimes.suppression import Suppression
from archbench.suite.schema import Suite

UNTRAINED_CANDIDATES = 100
CALIBRATION_PICTURES, DRAWN_CALIBRATION_PICTURES = 128, 8
RUNTIME_LIBRARIES = ("onnx", "onnxscript", "onnxruntime", "onnxruntime-gpu", "tensorrt", "openvino", "nncf")


def drawn_picture(seed: int = 0) -> Picture:
    """What is timed where there is no dataset."""
    return cast(Picture, cv2.resize(draw_scene(np.random.default_rng(seed))[0], (640, 480)))


@cache
def installed(*names: str) -> dict[str, str]:
    return {name: release.version for name in names for release in metadata.distributions(name=name)}


@dataclass
class Workshop:
    suite: Suite
    machine: Machine
    exports: Path
    dataset: Dataset | None = None

    @cached_property
    def picture(self) -> Picture:
        """What latency is measured on: the test picture with the median number of objects, or a drawn one."""
        if self.dataset is None:
            return drawn_picture()
        samples = sorted(self.dataset.splits["test"], key=lambda sample: len(sample.truth.labels))
        return samples[len(samples) // 2].picture()

    def contender(self, subject: Subject, build: Callable[[], nn.Module], trained: bool) -> Contender:
        def load() -> Prepared:
            threshold, candidates = (
                self.suite.latency.score_threshold,
                None if trained else UNTRAINED_CANDIDATES,
            )
            return self.prepared(subject, build(), threshold, candidates)

        return Contender(load, [self.picture] * subject.row.batch)

    def prepared(
        self, subject: Subject, model: nn.Module, threshold: float, candidates: int | None = None
    ) -> Prepared:
        """With a fixed number of `candidates`, the model is taken to be untrained."""
        rules, row = self.suite.accuracy, subject.row
        suppression = Suppression(
            threshold, rules.nms_iou, rules.max_detections, candidates, self.meanings(subject)
        )
        return prepare(
            model,
            subject.size,
            self.machine.at(row.precision, row.runtime),
            suppression if subject.detector else None,
            self.picture,
            channels=subject.source.channels,
            batch=row.batch,
            trained=candidates is None or bool(subject.ready),
            exporter=self._exporter(subject) if row.runtime in EXPORTED else None,
        )

    def meanings(self, subject: Subject) -> tuple[int, ...] | None:
        """The dataset's class for each of the model's own, by name; None where they are the same."""
        if not (self.dataset and subject.names):
            return None
        meanings = tuple(self.dataset.numbers.get(name.casefold(), -1) for name in subject.names)
        return None if meanings == tuple(range(len(self.dataset.classes))) else meanings

    def conditions(self, subject: Subject) -> list[object]:
        """All that a row's detections depend on, but for its model and weights."""
        row, settings = subject.row, self.suite.conditions
        known = [
            self.machine.device.type,
            row.runtime,
            row.precision,
            settings.fold_batchnorm,
            settings.memory_format,
            self.meanings(subject),
        ]
        if row.runtime in EXPORTED:
            known += [
                row.batch,
                installed(*RUNTIME_LIBRARIES),
                row.precision == "int8" and self._calibration_key,
            ]
        return known

    def _exporter(self, subject: Subject) -> Exporter:
        def calibration(batch: int) -> Iterator[NDArray[np.float32]]:
            readers = self._calibration
            for first in range(0, len(readers), batch):
                pictures = [readers[(first + n) % len(readers)]() for n in range(batch)]
                if subject.source.channels != 3:
                    yield torch.randn(batch, subject.source.channels, subject.size, subject.size).numpy()
                    continue
                canvases = np.stack([boxed(picture, subject.size).canvas for picture in pictures])
                yield to_input(torch.from_numpy(canvases), CPU, torch.contiguous_format).numpy()

        identity = [
            subject.network,
            installed("torch", *RUNTIME_LIBRARIES),
            fingerprint([Exporter.__module__]),
        ]
        return Exporter(self.exports, identity, calibration, self._calibration_key)

    @cached_property
    def _calibration(self) -> list[Callable[[], Picture]]:
        """Training pictures, whatever their files are called. Without any, int8 is only for timing."""
        if self.dataset is None:
            return [partial(drawn_picture, seed) for seed in range(DRAWN_CALIBRATION_PICTURES)]
        samples = sorted(self.dataset.splits["train"], key=lambda sample: sample.digest)
        return [sample.picture for sample in samples[:CALIBRATION_PICTURES]]

    @cached_property
    def _calibration_key(self) -> str:
        digests = sorted(sample.pixels_key for sample in self.dataset.splits["train"]) if self.dataset else []
        return hashlib.sha256(repr(digests[:CALIBRATION_PICTURES]).encode()).hexdigest()
