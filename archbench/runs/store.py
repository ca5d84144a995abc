"""Finished jobs, under a hash of everything that went into them."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

from archbench import files
from archbench.boxes import Found
from archbench.errors import InputError
from archbench.results import Export

FORMAT = 1
Record = dict[str, Any]


def key_of(inputs: Any) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True, default=repr).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Store:
    root: Path

    def path(self, kind: str, inputs: Mapping[str, Any], suffix: str = ".json") -> Path:
        return self.root / kind / f"{key_of(inputs)}{suffix}"

    def read(self, kind: str, inputs: Mapping[str, Any]) -> Record | None:
        """The job's record. One that is damaged counts as not done."""
        path = self.path(kind, inputs)
        try:
            stored = json.loads(path.read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        if stored["format"] > FORMAT:
            raise InputError(f"{path} is from a later archbench. Upgrade, or give --store another folder.")
        with suppress(OSError):  # it may be another user's
            os.utime(path)  # for pruning
        return stored["record"]

    def write(self, kind: str, inputs: Mapping[str, Any], record: Record, label: str) -> None:
        stored = {"format": FORMAT, "label": label, "inputs": inputs, "record": record}
        files.write(self.path(kind, inputs), json.dumps(stored, default=repr), durable=True)

    def keep(self, kind: str, content: bytes) -> str:
        """Store a safetensors file under a hash of its content, and return its path within the store."""
        name = f"{kind}/{hashlib.sha256(content).hexdigest()[:32]}.safetensors"
        files.write(self.root / name, content, durable=True)
        return name

    def load_detections(self, name: str) -> Found:
        return Found(**load_file(self.root / name))

    def holds(self, *names: str | None) -> bool:
        """Whether these files, which a record points to, are still there."""
        return all((self.root / name).is_file() for name in names if name)

    def note_export(self, export: Export | None) -> Record | None:
        """With its paths within the store, which may be moved."""
        return export.moved(lambda file: Path(file).relative_to(self.root)).model_dump() if export else None
