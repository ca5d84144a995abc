"""Files of weights. Those that archbench trains say which model and classes they are for."""

import json
import pickle
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from archbench.errors import InputError

FORMAT = 1
KEY = "archbench"  # one key, since safetensors writes several in no fixed order
SHOWN_KEYS = 5


@dataclass(frozen=True)
class Origin:
    model: str
    arguments: dict[str, Any]
    size: int
    classes: list[str]


def serialised(weights: dict[str, Tensor], origin: Origin) -> bytes:
    return save(weights, {KEY: json.dumps({"format": FORMAT, **asdict(origin)}, default=repr)})


def read_weights(path: Path) -> tuple[dict[str, Tensor], Origin | None]:
    """safetensors, or a state dict that torch loads without running any of its code."""
    if not path.is_file():
        raise InputError(
            f"There is no file {path}. A run's results.json has each row's under `training.weights`."
        )
    try:
        if path.suffix == ".safetensors":
            with safe_open(path, "pt") as file:
                notes = json.loads((file.metadata() or {}).get(KEY, "{}"))
            if notes.pop("format", FORMAT) > FORMAT:
                raise InputError(f"{path} is from a later archbench. Upgrade to read it.")
            return load_file(path), Origin(**notes) if notes else None
        weights = torch.load(path, "cpu", weights_only=True)
        if not (
            isinstance(weights, dict) and weights and all(isinstance(t, Tensor) for t in weights.values())
        ):
            raise ValueError("it holds more than tensors")
    except (
        SafetensorError,
        pickle.UnpicklingError,
        RuntimeError,
        ValueError,
        TypeError,
        EOFError,
        KeyError,
        IndexError,
    ):
        raise InputError(
            f"{path} is not a whole safetensors file or state dict. Save `model.state_dict()` alone."
        ) from None
    return weights, None


def load_into(model: nn.Module, weights: dict[str, Tensor], path: Path) -> None:
    own = model.state_dict()
    faults = {
        "lacks": [key for key in own if key not in weights],
        "also has": [key for key in weights if key not in own],
        "has another shape for": [
            key for key in own if key in weights and weights[key].shape != own[key].shape
        ],
    }
    if lines := [
        f"  it {fault} {', '.join(keys[:SHOWN_KEYS])}"
        + (f" and {len(keys) - SHOWN_KEYS} more" if keys[SHOWN_KEYS:] else "")
        for fault, keys in faults.items()
        if keys
    ]:
        raise InputError(
            "\n".join([f"{path} does not fit the model. Check its name, --set and --names:", *lines])
        )
    model.load_state_dict(weights)
