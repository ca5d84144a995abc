"""Compare neural architectures by parameters, FLOPs, latency and mAP under identical conditions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from archbench.errors import InputError

if TYPE_CHECKING:
    from archbench.api import profile, run
    from archbench.models.source import create_model, list_models, register

__version__ = "0.1.0"
__all__ = ["InputError", "create_model", "list_models", "profile", "register", "run"]


def __getattr__(name: str) -> Any:
    """Import on first use: torch takes seconds, and `archbench --help` does not need it."""
    if name not in __all__:
        raise AttributeError(f"module 'archbench' has no attribute {name!r}")
    module = "archbench.api" if name in ("profile", "run") else "archbench.models.source"
    return getattr(import_module(module), name)
