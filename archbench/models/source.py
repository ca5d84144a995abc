"""What a row names: a zoo model, `file.py:callable`, or from Python a callable or a live module."""

import copy
import fnmatch
import hashlib
import inspect
import re
import sys
import uuid
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import nn

from archbench.errors import InputError, NoSuchModel, suggest
from archbench.models.fingerprint import fingerprint
from archbench.models.userfile import UserFile
from archbench.suite.rows import training_homes
from archbench.suite.schema import Step
from archbench_zoo import MODELS, register
from archbench_zoo.assembly import TRAINING_ARGUMENTS
from archbench_zoo.units import UNITS

__all__ = ["Source", "create_model", "list_models", "register", "resolve"]

DEFAULT_CLASSES = 2
BLOCK = "block:"


@dataclass(frozen=True)
class Source:
    label: str
    builder: Callable[..., Any]
    arguments: Mapping[str, Any]
    file: UserFile | None = None
    single_use: bool = False  # whether nobody minds a change to layers that the builder hands out again

    @property
    def in_zoo(self) -> bool:
        return self.file is None and self._module.startswith("archbench_zoo.")

    @property
    def home(self) -> Path:
        """The file that the row names, or that of its builder."""
        return Path(inspect.getfile(self.file.module if self.file else sys.modules[self._module]))

    @property
    def channels(self) -> int:
        """Of its input: a picture's three, or the features that a block takes."""
        return self._all_arguments()["channels"] if self.builder in UNITS.values() else 3

    def _all_arguments(self) -> dict[str, Any]:
        bound = inspect.signature(self.builder).bind(**self.arguments)
        bound.apply_defaults()
        return dict(bound.arguments)

    @property
    def _module(self) -> str:
        return getattr(getattr(self.builder, "func", self.builder), "__module__", None) or ""

    def _imports(self) -> AbstractContextManager[None]:
        return self.file.active() if self.file else nullcontext()

    def with_classes(self, classes: int) -> "Source":
        """Pass `num_classes` if the builder takes it, unless the row gives its own."""
        if "num_classes" not in inspect.signature(self.builder).parameters:
            return self
        return replace(self, arguments={"num_classes": classes, **self.arguments})

    def build(self) -> nn.Module:
        """A model that the caller may change freely."""
        return _copy(self._call()) if self._shares else self._call()

    @cached_property
    def _shares(self) -> bool:
        """Whether the builder hands out the same layers each time. Copying the others would be wrong: a
        closure in the copy would still call the layers of the original."""
        if self.in_zoo or self.single_use:
            return False
        with torch.random.fork_rng(devices=[]):
            return not set(self._call().modules()).isdisjoint(self._call().modules())

    def _call(self) -> nn.Module:
        try:
            with self._imports():
                model = self.builder(**copy.deepcopy(self.arguments))
        except ValueError as error:
            if self.in_zoo:
                raise NoSuchModel(f"{self.label}: {error}.") from None
            raise
        if not isinstance(model, nn.Module):
            raise InputError(
                f"{self.label} returned {type(model).__name__}. It must return a torch.nn.Module."
            )
        return model

    def identify(self, model: nn.Module) -> dict[str, Any]:
        """Everything that decides what `model`, which this source built with a fixed seed, computes."""
        if not self.in_zoo and self.file is None:
            return {"live": uuid.uuid4().hex}  # its code cannot be known, so nothing of it is ever reused
        modules = {self._module, *(type(layer).__module__ for layer in model.modules())}
        if self.file is None:
            return {"code": fingerprint(modules), "builder": self._name, "arguments": self._all_arguments()}
        # A user's builder may also read files or use libraries, which shows in the layers or the weights.
        built = hashlib.sha256(re.sub(r"0x[0-9a-fA-F]+", "", repr(model)).encode())
        for tensor in model.state_dict().values():
            if isinstance(tensor, torch.Tensor) and not tensor.is_quantized:
                built.update(tensor.cpu().to_dense().contiguous().flatten().view(torch.uint8).numpy().data)
        with self._imports():
            code = fingerprint({self.file.module.__name__, *modules}, self.file.root)
        return {
            "code": code,
            "builder": self._name,
            "arguments": dict(self.arguments),
            "built": built.hexdigest(),
        }

    def network(self, identity: dict[str, Any]) -> dict[str, Any]:
        """`identity`, less the arguments that matter only in training."""
        if not self.in_zoo:
            return identity
        kept = {
            name: value for name, value in identity["arguments"].items() if name not in TRAINING_ARGUMENTS
        }
        return {**identity, "arguments": kept}

    @property
    def _name(self) -> str:
        return (
            self.label.rpartition(":")[2]
            if self.file
            else getattr(self.builder, "func", self.builder).__name__
        )


def _copy(model: nn.Module) -> nn.Module:
    """deepcopy refuses tensors that were computed from parameters, as weight_norm keeps."""
    kept = [value for layer in model.modules() for value in vars(layer).values()]
    computed = {id(t): t.detach().clone() for t in kept if isinstance(t, torch.Tensor) and not t.is_leaf}
    return copy.deepcopy(model, computed)


def resolve(model: str | Callable[..., Any], arguments: Mapping[str, Any], folder: Path = Path()) -> Source:
    """Find the builder and check the arguments against it. A file's path is relative to `folder`."""
    if isinstance(model, nn.Module):
        source = Source(type(model).__name__, lambda: model, arguments)
    elif not isinstance(model, str):
        source = Source(getattr(model, "__name__", "model"), model, arguments)
    elif model in MODELS:
        source = Source(model, MODELS[model].build, arguments)
    elif model.startswith(BLOCK) and model.removeprefix(BLOCK) in UNITS:
        source = Source(model, UNITS[model.removeprefix(BLOCK)], arguments)
    elif named := split_file(model):
        file = UserFile(folder / Path(named[0]).expanduser())
        source = Source(model, _builder(file, *named), arguments, file)
    else:
        known = [BLOCK + name for name in UNITS] if model.startswith(BLOCK) else MODELS
        raise NoSuchModel(
            f"There is no model {model!r}. {suggest(model, known)} `archbench models` lists the zoo; "
            "your own model is path/to/file.py:callable."
        )
    _check_arguments(source)
    return source


def split_file(model: str) -> tuple[str, str | None] | None:
    """The path and the callable of `file.py:callable`."""
    match = re.fullmatch(r"(.+\.py)(?::(.*))?", model)
    return (match[1], match[2]) if match else None


def _builder(file: UserFile, path: str, name: str | None) -> Callable[..., Any]:
    builder = getattr(file.module, name or "", None)
    if isinstance(builder, nn.Module):
        return lambda: builder
    if not callable(builder):
        own = [n for n, v in vars(file.module).items() if getattr(v, "__module__", 0) == file.module.__name__]
        cause = (
            f"{path} has no callable {name!r}" if name else f"Name the model's builder, as in {path}:build"
        )
        raise NoSuchModel(f"{cause}. {suggest(name or '', own)}")
    return builder


def _check_arguments(source: Source) -> None:
    parameters = inspect.signature(source.builder).parameters.values()
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    if not any(p.kind == p.VAR_KEYWORD for p in parameters):
        for name in source.arguments:
            if name not in named:
                home = training_homes().get(name)
                remedy = f"Did you mean `{home}`?" if home else suggest(name, [*Step.model_fields, *named])
                raise NoSuchModel(f"unknown key `{name}`: {source.label} has no such argument. {remedy}")
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in {"num_classes", *source.arguments}:
            raise InputError(
                f"{source.label} needs the argument `{name}`. Add it to the row, or give it a default."
            )


def create_model(model: str, *, num_classes: int = DEFAULT_CLASSES, **arguments: Any) -> nn.Module:
    """Build a zoo model or `path/to/file.py:callable`, with new random weights."""
    return resolve(model, arguments).with_classes(num_classes).build()


def list_models(pattern: str = "*") -> dict[str, str]:
    """The registered names that match a shell pattern or contain a word, each with its summary."""
    pattern = pattern.lower() if re.search(r"[*?\[]", pattern) else f"*{pattern.lower()}*"
    return {
        name: entry.summary for name, entry in MODELS.items() if fnmatch.fnmatchcase(name.lower(), pattern)
    }
