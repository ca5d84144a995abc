"""What a worker process does with its side of a row."""

import gc
import random
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from archbench.cost.counters import COUNTERS
from archbench.gate.imports import strays
from archbench.gate.worker import Order, Side
from archbench.installed import is_library
from archbench.latency.sampler import warm_up
from archbench.models.source import DEFAULT_CLASSES, resolve, split_file
from archbench.runs.context import describe_conditions
from archbench.runs.rows import Subject
from archbench.runs.timing import contender, drawn_picture
from archbench.runtimes.footprint import footprint
from archbench.runtimes.machine import Machine

# The other side's threads spin for a few milliseconds after its turn, and have emptied the caches.
HANDOVER_SECONDS = 0.01


class Measurer:
    def __init__(self, order: Order, side: Side) -> None:
        self.order, row = order, order.row
        self.tree = order.trees.base if side == "base" else order.trees.head
        self.machine = Machine.choose(order.suite.conditions)
        self._settings = ExitStack()
        self._settings.enter_context(self.machine.settings())
        self._padding = _shift_memory()

        model = row.model
        if isinstance(model, str) and (named := split_file(model)):
            file = order.folder / Path(named[0]).expanduser()
            model = f"{order.trees.in_base(file) if side == 'base' else file}:{named[1] or ''}"
        classes = len(order.suite.data.classes or ()) or DEFAULT_CLASSES
        source = replace(resolve(model, row.arguments).with_classes(classes), single_use=True)
        self.subject = Subject(row, source, row.size, classes, not_detector="only its forward pass is timed")

    def describe(self) -> dict[str, Any]:
        """Once for each side: its cost, and whether its code is this side's own."""
        subject = self.subject
        subject.source = replace(subject.source, single_use=False)
        subject.examine()
        if subject.error:
            raise RuntimeError(subject.error)
        cost = subject.cost(skipped=COUNTERS)
        self.load()
        modules = [*sys.modules.values(), *(subject.source.file.modules if subject.source.file else ())]
        if found := strays(filter(None, modules), self.order.trees, self.tree):
            raise RuntimeError(
                f"both sides would import the same copy of {found[0]}. Uninstall that copy, or install this "
                "repository with `pip install -e`"
            )
        home = subject.source.home.resolve()
        return {
            "params": cost.params,
            "macs": cost.macs,
            "memory_mb": footprint(self.prepared, self.pictures).peak / 1e6,
            "own_code": home.is_relative_to(self.tree) and not is_library(home),
            "in_zoo": subject.source.in_zoo,
            "conditions": describe_conditions(self.order.suite, self.machine),
        }

    def load(self) -> None:
        subject, suite = self.subject, self.order.suite
        if suite.gate.metric == "pipeline":
            subject.not_detector = None
            subject.examine()
        entered = contender(subject, subject.build, False, suite, self.machine, drawn_picture())
        self.prepared, self.pictures = entered.load(), entered.pictures
        self._settings.enter_context(self.machine.settings())  # again, in case a builder has changed one
        gc.freeze()
        gc.disable()

    def warm(self) -> None:
        warm_up(partial(self.prepared.time, self.pictures))

    def turn(self) -> float:
        """Seconds."""
        self._take_over()
        seconds = self.prepared.time(self.pictures)
        return seconds.get(self.order.suite.gate.metric, seconds["forward"])

    def layers(self) -> Mapping[str, float]:
        self._take_over()
        seconds = self.prepared.time_layers(self.pictures)
        steps = self.prepared.time(self.pictures) if self.prepared.suppression else {}
        return seconds | {f"({step})": steps[step] for step in steps.keys() - {"forward", "pipeline"}}

    def _take_over(self) -> None:
        gc.collect(0)
        start = time.perf_counter()
        self.prepared.time(self.pictures)
        while time.perf_counter() - start < HANDOVER_SECONDS:
            self.prepared.time(self.pictures)


def _shift_memory() -> list[Any]:
    """Forked processes would all lay out their memory alike, and a layout that favours one side by chance
    would then favour it every time."""
    chance = random.SystemRandom()
    blocks = [torch.empty(int(2 ** chance.uniform(4, 21)), dtype=torch.uint8) for _ in range(64)]
    return chance.sample(blocks, len(blocks) // 2)
