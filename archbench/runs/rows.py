"""A suite's rows, each with its model found and tried."""

import json
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn

from archbench import cost
from archbench.errors import MODEL_FAILURES, InputError, describe
from archbench.models.contract import why_not_a_detector
from archbench.models.source import Source, resolve
from archbench.results import Cost
from archbench.suite.origin import Origin
from archbench.suite.rows import Entry
from archbench.suite.schema import Paper
from archbench_zoo import Detector


@dataclass
class Subject:
    row: Entry
    source: Source
    size: int
    classes: int
    not_detector: str | None = None  # why it cannot be trained and scored
    identity: dict[str, Any] = field(default_factory=dict)
    error: str | None = None  # the builder raised, which fails this row and no other

    @property
    def name(self) -> str:
        return self.row.name

    @property
    def detector(self) -> bool:
        return not (self.error or self.not_detector)

    @property
    def network(self) -> str:
        """Equal for rows that differ only in how they are trained."""
        return json.dumps(self.source.network(self.identity), sort_keys=True, default=repr)

    @property
    def as_run(self) -> str:
        """Equal for rows that have the same forward time."""
        return f"{self.network} {self.row.precision} {self.row.batch}"

    def build(self, seed: int = 0) -> nn.Module:
        """A new model, with the same weights every time."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            model = self.source.build()
            if any(map(nn.parameter.is_lazy, (*model.parameters(), *model.buffers()))):
                with torch.no_grad():
                    model.eval()(torch.zeros(1, 3, self.size, self.size))
        return model

    def cost(self, skipped: Container[str] = ()) -> Cost:
        return cost.count(self._outline, self.size, self.source.channels, self._outline_device, skipped)

    @property
    def _outline_device(self) -> str:
        return "meta" if self.source.in_zoo else "cpu"

    def _outline(self) -> nn.Module:
        """The model for counting and identifying. A zoo model needs no weights for that."""
        if not self.source.in_zoo:
            return self.build()
        with torch.device(self._outline_device):
            return self.build()

    def examine(self) -> None:
        try:
            model = self._outline()
            self.identity = {**self.source.identify(model), "size": self.size}
        except InputError:
            raise
        except MODEL_FAILURES as error:
            self.error = describe(error)
            return
        if not isinstance(model, Detector):
            self.not_detector = why_not_a_detector(model, self.size)
        check_size(model, self.source.label, self.size)


def check_size(model: nn.Module, label: str, size: int) -> None:
    if isinstance(model, Detector) and size % (stride := model.stride):
        below = size // stride * stride
        sizes = " or ".join(str(other) for other in (below, below + stride) if other)
        raise InputError(f"{label} needs a size that is a multiple of {stride}, not {size}. Use {sizes}.")


class Roster:
    """Turns rows into subjects. A model that several rows name is imported and tried once."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self._sources: dict[str, Source] = {}
        self._examined: dict[tuple[str, int, int], Subject] = {}

    def subjects(self, rows: Sequence[Entry], classes: int) -> list[Subject]:
        return [self._subject(row, row.size, classes) for row in rows]

    def as_published(self, row: Entry, paper: Paper | None, classes: int) -> Subject | None:
        """The row's model as its paper counted it, if the paper gives its parameters or FLOPs."""
        if not (row.published and (row.published.params or row.published.flops)):
            return None
        said = [row.published.counted, *([paper.counted] if paper else [])]
        size = next((counted.size for counted in said if counted.size), row.size)
        return self._subject(
            row, size, next((counted.classes for counted in said if counted.classes), classes)
        )

    def _subject(self, row: Entry, size: int, classes: int) -> Subject:
        folder = self.origin.folder(*row.model_key)
        named = repr((row.model if isinstance(row.model, str) else id(row.model), folder, row.arguments))
        with self.at(row):
            if named not in self._sources:
                self._sources[named] = resolve(row.model, row.arguments, folder)
            if (named, size, classes) not in self._examined:
                subject = Subject(row, self._sources[named].with_classes(classes), size, classes)
                subject.examine()
                self._examined[named, size, classes] = subject
        return replace(self._examined[named, size, classes], row=row)

    @contextmanager
    def at(self, row: Entry) -> Iterator[None]:
        """Put the row's place before an `InputError`."""
        try:
            yield
        except InputError as error:
            place = f"{self.origin.place(*row.key, 'model')}: " if self.origin.file else ""
            raise InputError(f"{place}{f'{row.name}: ' if row.grid else ''}{error}") from error.__cause__
