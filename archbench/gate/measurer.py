"""What a worker process does with its side of a row."""

import gc
import random
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from archbench.cost.counters import COUNTERS
from archbench.errors import InputError
from archbench.gate.imports import strays
from archbench.gate.worker import Order, Side
from archbench.installed import is_library
from archbench.latency.sampler import HANDOVER_SECONDS, refilled, warm_up
from archbench.models.resolve import imported, resolve
from archbench.models.source import DEFAULT_CLASSES
from archbench.runs.context import describe_conditions
from archbench.runs.fitting import obstacle
from archbench.runs.rows import Subject
from archbench.runs.workshop import Workshop
from archbench.runtimes.footprint import footprint
from archbench.runtimes.machine import Machine
from archbench.runtimes.support import EXPORTED, check_installed


class Measurer:
    def __init__(self, order: Order, side: Side) -> None:
        self.order, row = order, order.row
        self.tree = order.trees.base if side == "base" else order.trees.head
        self.machine = Machine.choose(order.suite.conditions)
        self._settings = ExitStack()
        self._settings.enter_context(self.machine.settings())
        self._padding = _shift_memory()

        def locate(key: str, path: str) -> Path:
            file = order.folders.get(key, order.folders["model"]) / Path(path).expanduser()
            return order.trees.in_base(file) if side == "base" else file

        if reason := obstacle(row, self.machine.device.type, order.suite):
            raise InputError(reason)
        check_installed(row.runtime, row.precision, self.machine.device.type)
        classes = len(order.suite.data.classes or ()) or DEFAULT_CLASSES
        registered = imported(locate("imports", file) for file in order.suite.imports)
        source = resolve(row.model, row.arguments, locate, registered)
        source = replace(source.offered(num_classes=classes, input_size=row.size), single_use=True)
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
        modules = [
            *sys.modules.values(),
            *(m for part in subject.source.parts if part.file for m in part.file.modules),
        ]
        if found := strays(filter(None, modules), self.order.trees, self.tree):
            raise RuntimeError(
                f"both sides would import the same copy of {found[0]}. Uninstall that copy, or install this "
                "repository with `pip install -e`"
            )
        home = subject.source.home.resolve()
        return {
            "params": cost.params,
            "macs": cost.macs,
            "memory_mb": (peak := footprint(self.prepared, self.pictures).peak) and peak / 1e6,
            "own_code": home.is_relative_to(self.tree) and not is_library(home),
            "from_library": subject.source.from_library,
            "conditions": describe_conditions(self.order.suite, self.machine, [subject]),
        }

    def load(self) -> None:
        subject, suite = self.subject, self.order.suite
        if suite.gate.metric == "pipeline":
            subject.not_detector = None
        if suite.gate.metric == "pipeline" or subject.row.runtime in EXPORTED:  # whose key is its identity
            subject.examine()
        entered = Workshop(suite, self.machine, self.order.exports).contender(subject, subject.build, False)
        self.prepared, self.pictures = entered.load(), entered.pictures
        self._settings.enter_context(self.machine.settings())  # again, in case a builder has changed one
        gc.freeze()
        gc.disable()

    def warm(self) -> None:
        warm_up(partial(self.prepared.time, self.pictures))

    def turn(self) -> float:
        """Seconds."""
        gc.collect(0)
        seconds = refilled(partial(self.prepared.time, self.pictures), HANDOVER_SECONDS)()
        return seconds.get(self.order.suite.gate.metric, seconds["forward"])

    def layers(self) -> Mapping[str, float]:
        self.turn()
        seconds = self.prepared.time_layers(self.pictures)
        steps = self.prepared.time(self.pictures) if self.prepared.suppression else {}
        return seconds | {f"({step})": steps[step] for step in steps.keys() - {"forward", "pipeline"}}


def _shift_memory() -> list[Any]:
    """Forked processes would all lay out their memory alike, and a layout that favours one side by chance
    would then favour it every time."""
    chance = random.SystemRandom()
    blocks = [torch.empty(int(2 ** chance.uniform(4, 21)), dtype=torch.uint8) for _ in range(64)]
    return chance.sample(blocks, len(blocks) // 2)
