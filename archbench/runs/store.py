"""Finished jobs, under a hash of everything that went into them."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file as load_arrays
from safetensors.torch import load_file
from torch import Tensor

from archbench import files
from archbench.boxes import Found
from archbench.errors import InputError

FORMAT = 1
Record = dict[str, Any]


@dataclass(frozen=True)
class Store:
    root: Path

    def path(self, kind: str, inputs: Mapping[str, Any], suffix: str = ".json") -> Path:
        key = hashlib.sha256(json.dumps(inputs, sort_keys=True, default=repr).encode()).hexdigest()
        return self.root / kind / f"{key[:32]}{suffix}"

    def read(self, kind: str, inputs: Mapping[str, Any]) -> Record | None:
        """The job's record. One that a crash of the machine has left damaged counts as not done."""
        path = self.path(kind, inputs)
        try:
            stored = json.loads(path.read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        if stored["format"] > FORMAT:
            raise InputError(f"{path} is from a later archbench. Upgrade, or give --store another folder.")
        return stored["record"]

    def write(self, kind: str, inputs: Mapping[str, Any], record: Record) -> None:
        stored = {"format": FORMAT, "inputs": inputs, "record": record}
        files.write(self.path(kind, inputs), json.dumps(stored, default=repr))

    def keep(self, kind: str, content: bytes) -> str:
        """Store a safetensors file under a hash of its content, and return its path within the store."""
        name = f"{kind}/{hashlib.sha256(content).hexdigest()[:32]}.safetensors"
        files.write(self.root / name, content)
        return name

    def load_detections(self, name: str) -> Found:
        return Found(**load_arrays(self.root / name))

    def load_weights(self, name: str) -> dict[str, Tensor]:
        return load_file(self.root / name)
