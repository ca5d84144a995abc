"""From a suite's name, file or mapping, and `--set`, to a checked `Suite`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from archbench.errors import InputError, suggest
from archbench.suite.document import MAX_BYTES, Key, parse
from archbench.suite.schema import Suite

SuiteSource = str | Path | Mapping[str, Any]


@dataclass(frozen=True)
class Origin:
    """Where each value of a suite was written."""

    file: Path | None
    lines: Mapping[Key, int]
    overridden: Mapping[Key, str]

    @property
    def name(self) -> str:
        return self.file.stem if self.file else "suite"

    def place(self, *key: str | int) -> str:
        if (option := self._option(key)) is not None:
            return option
        line = next((self.lines[key[:n]] for n in range(len(key), 0, -1) if key[:n] in self.lines), None)
        return f"{self.file or 'suite'}" + (f", line {line}" if line else "")

    def folder(self, *key: str | int) -> Path:
        """What a relative path under `key` is relative to: its suite, or the working folder after `--set`."""
        return self.file.parent if self.file and self._option(key) is None else Path()

    def _option(self, key: Key) -> str | None:
        for changed, option in reversed(list(self.overridden.items())):
            if key[: len(changed)] == changed or (changed[: len(key)] == key and key not in self.lines):
                return option
        return None


def load(source: SuiteSource, overrides: Sequence[str] = ()) -> tuple[Suite, Origin]:
    """Read and check a suite. Each override is `KEY=VALUE`, with a dotted key and a YAML value."""
    file: Path | None = None
    lines: dict[Key, int] = {}
    if isinstance(source, Mapping):
        values: Any = dict(source)
    else:
        file = _find(Path(source).expanduser())
        try:
            with file.open("rb") as stream:
                values, lines = parse(stream.read(MAX_BYTES + 1), str(file))
        except OSError as error:
            raise InputError(f"Cannot read the suite {file}: {error.strerror}.") from None
    if not isinstance(values, dict):
        raise InputError(f"{file} is not a suite. The smallest suite is one line: `models: [yolo-elwnet]`.")
    values = {name: value for name, value in values.items() if value is not None}

    overridden: dict[Key, str] = {}
    for override in overrides:
        option = f"--set {override}"
        dotted, equals, text = override.partition("=")
        if not equals or not dotted.strip():
            raise InputError(f"{option}: write KEY=VALUE, as in --set train.epochs=30.")
        key = tuple(int(part) if part.isdecimal() else part for part in dotted.strip().split("."))
        value = parse(text, option)[0]
        values = _with(values, key, value, option)
        overridden |= dict.fromkeys(_leaves(key, value), option)

    origin = Origin(file, lines, overridden)
    try:
        return Suite.model_validate(values), origin
    except ValidationError as error:
        raise InputError("\n".join(_explain(problem, origin) for problem in error.errors())) from None


def _find(path: Path) -> Path:
    if path.is_file():
        return path
    shipped = {suite.stem: suite for suite in sorted(Path(str(files("archbench_suites"))).glob("*.yaml"))}
    if path.stem in shipped and path.as_posix() in (path.stem, f"suites/{path.stem}.yaml"):
        return shipped[path.stem]
    raise InputError(f"There is no suite file {path}. Give a YAML file, or one of: {', '.join(shipped)}.")


def _leaves(key: Key, value: Any) -> list[Key]:
    """The keys that an override sets. A mapping sets only those that it names."""
    if not (isinstance(value, dict) and value):
        return [key]
    return [leaf for name, part in value.items() for leaf in _leaves((*key, name), part)]


def _with(node: Any, key: Key, value: Any, option: str) -> Any:
    """A copy of `node` with `value` under `key`. Mappings merge, and null restores the default."""
    if not key:
        if isinstance(node, dict) and isinstance(value, dict):
            for name, part in value.items():
                node = _with(node, (name,), part, option)
            return node
        return value
    first, rest = key[0], key[1:]
    if isinstance(node, list):
        if not isinstance(first, int) or first >= len(node):
            raise InputError(f"{option}: {first!r} is not a place in that list; use 0 to {len(node) - 1}.")
        return [_with(item, rest, value, option) if n == first else item for n, item in enumerate(node)]
    if isinstance(node, str) and option.startswith("--set models."):
        node = {"model": node}  # a row in its short form
    if not isinstance(node, dict | None):
        raise InputError(f"{option}: {node!r} is a single value and has no key {first!r}; set it whole.")
    changed = dict(node or {})
    changed[str(first)] = _with(changed.get(str(first)), rest, value, option)
    return {name: item for name, item in changed.items() if item is not None or name != str(first)}


def _explain(problem: ErrorDetails, origin: Origin) -> str:
    key = problem["loc"]
    dotted = ".".join(map(str, key))
    if problem["type"] == "extra_forbidden":
        message = f"unknown key `{dotted}`. {_remedy_for_key(key)}"
    elif problem["type"] == "missing":
        message = f"`{dotted}` is missing; add it."
    elif problem["type"] == "value_error":
        message = f"`{dotted}`: {problem['ctx']['error']}."
    elif problem["type"] == "model_type":
        keys = ", ".join(_section(key).model_fields)
        message = f"`{dotted}` should be a mapping with keys from: {keys}. It is {problem['input']!r:.80}."
    else:
        message = f"`{dotted}` {problem['msg'].removeprefix('Input ')}. It is {problem['input']!r:.80}."
    return f"{origin.place(*key)}: {message}"


def _remedy_for_key(key: Key) -> str:
    word, known = str(key[-1]), list(_section(key[:-1]).model_fields)
    if len(key) == 1:
        homes = [name for name in known if name != "models" and word in _section((name,)).model_fields]
        if homes:
            return f"Did you mean {' or '.join(f'`{home}.{word}`' for home in homes)}?"
    return suggest(word, known)


def _section(key: Key) -> type[BaseModel]:
    """The schema of the mapping under `key`."""
    section: type[BaseModel] = Suite
    for name in key:
        if isinstance(name, str):
            kind = section.model_fields[name].annotation
            kinds = [k for k in (kind, *get_args(kind)) if isinstance(k, type) and issubclass(k, BaseModel)]
            section = kinds[0] if kinds else BaseModel
    return section
