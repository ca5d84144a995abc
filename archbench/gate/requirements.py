"""Whether two revisions declare the same dependencies. Comments, order and a project's own version do not
count."""

import ast
import configparser
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from archbench.gate.checkout import Trees

PYPROJECT = (
    "project.dependencies",
    "project.optional-dependencies",
    "dependency-groups",
    *(f"tool.poetry.{key}" for key in ("dependencies", "group")),
    *(f"tool.uv.{key}" for key in ("sources", "constraint-dependencies", "override-dependencies")),
    *(f"tool.pixi.{key}" for key in ("dependencies", "pypi-dependencies")),
)
SETUP_KEYS = ("install_requires", "extras_require")
NOT_THE_MODELS = {"doc", "docs"}  # folders


def changed(trees: Trees) -> list[str]:
    """The files whose declared dependencies differ between the two sides."""
    return [
        name
        for name in sorted(trees.files)
        for pattern, read in READERS.items()
        if re.fullmatch(f"(.*/)?({pattern})", name)
        and NOT_THE_MODELS.isdisjoint(Path(name).parts)
        and _declared(trees.base / name, read) != _declared(trees.head / name, read)
    ]


def _declared(file: Path, read: Callable[[str], Any]) -> Any:
    """A file that declares nothing is as good as none. One that cannot be parsed is compared whole."""
    if not file.is_file():
        return None
    try:
        return read(file.read_text("utf-8-sig")) or None
    except (ValueError, SyntaxError, configparser.Error):
        return file.read_bytes()


def _lines(text: str) -> list[str]:
    return sorted(
        filter(None, ("".join(re.sub(r"(^|\s)#.*", "", line).split()) for line in text.splitlines()))
    )


def _pyproject(text: str) -> dict[str, Any]:
    found, whole = {}, tomllib.loads(text)
    for path in PYPROJECT:
        value: Any = whole
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value:
            found[path] = _unordered(value)
    return found


def _unordered(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unordered(part) for key, part in value.items()}
    return sorted(repr(part).replace(" ", "") for part in value) if isinstance(value, list) else value


def _locked(text: str) -> list[str]:
    """The packages of a TOML lock file, but for the project's own."""
    whole = tomllib.loads(text)
    packages = [*whole.get("package", ()), *whole.get("packages", ())]
    fetched = (one for one in packages if {"editable", "virtual"}.isdisjoint(one.get("source", ())))
    return sorted(
        repr([one.get(key) for key in ("name", "version", "source", "vcs", "revision")]) for one in fetched
    )


def _setup_cfg(text: str) -> list[str]:
    (parser := configparser.ConfigParser(interpolation=None)).read_string(text)
    extras = parser["options.extras_require"].values() if parser.has_section("options.extras_require") else ()
    return _lines("\n".join([parser.get("options", "install_requires", fallback=""), *extras]))


def _setup_py(text: str) -> list[str]:
    """The two keywords, and the assignments to the names that they use. The file is never run."""
    nodes = list(ast.walk(ast.parse(text)))
    values = [node.value for node in nodes if isinstance(node, ast.keyword) and node.arg in SETUP_KEYS]
    names = {node.id for value in values for node in ast.walk(value) if isinstance(node, ast.Name)}
    for node in (node for node in nodes if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign)):
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        if node.value and isinstance(target, ast.Name) and target.id in names:
            values.append(node.value)
    return list(map(ast.unparse, values))


READERS: dict[str, Callable[[str], Any]] = {
    r"[^/]*(requirements|constraints)[^/]*\.(txt|in)|requirements/[^/]+\.(txt|in)": _lines,
    r"(environment|conda)[^/]*\.ya?ml|Pipfile(\.lock)?|pixi\.lock": _lines,
    r"pyproject\.toml": _pyproject,
    r"(uv|poetry|pdm)\.lock|pylock(\.\w+)?\.toml": _locked,
    r"setup\.cfg": _setup_cfg,
    r"setup\.py": _setup_py,
}
