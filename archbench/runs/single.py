"""One model's forward pass, ready for another tool to time."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from archbench.cost.counters import COUNTERS
from archbench.latency.sampler import warm_up
from archbench.models.source import DEFAULT_CLASSES
from archbench.runs.context import describe_conditions
from archbench.runs.rows import Roster
from archbench.runs.timing import contender, drawn_picture
from archbench.runtimes.machine import Machine
from archbench.suite.load import load
from archbench.suite.rows import expand


@contextmanager
def forward_pass(
    row: Mapping[str, Any], conditions: Mapping[str, Any]
) -> Iterator[tuple[Callable[[], None], dict[str, Any]]]:
    """A warmed-up call that returns once the device has finished, and the model's cost and conditions."""
    suite, origin = load({"models": [dict(row)], "conditions": dict(conditions)})
    machine = Machine.choose(suite.conditions)
    with machine.settings():
        (subject,) = Roster(origin).subjects(expand(suite, origin), DEFAULT_CLASSES)
        if subject.error:
            raise RuntimeError(f"{subject.name} cannot be built: {subject.error}")
        cost = subject.cost(skipped=COUNTERS)
        entered = contender(subject, subject.build, False, suite, machine, drawn_picture())
        prepared = entered.load()
        warm_up(partial(prepared.time, entered.pictures))
        facts = {"params": cost.params, "macs": cost.macs, "conditions": describe_conditions(suite, machine)}
        with torch.inference_mode(), prepared.machine.arithmetic():
            inputs = prepared.inputs(entered.pictures)

            def call() -> None:
                prepared.forward(inputs)
                machine.now()

            yield call, facts
