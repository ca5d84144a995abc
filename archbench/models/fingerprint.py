"""A hash of Python code that comments, docstrings and formatting do not change."""

import ast
import hashlib
import importlib.util
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from archbench.installed import is_library

OURS = ("archbench", "archbench_zoo")


def fingerprint(modules: Iterable[str], root: Path | None = None, package: str | None = None) -> str:
    """Covers `modules` and all that they import, short of installed libraries other than `package`.

    A module that has not been imported yet, as inside a function, is looked for under `root`.
    """
    pending, seen, hashes = list(modules), set(), []
    while pending:
        name = pending.pop()
        if name in seen or (file := _file(name, root, package)) is None:
            continue
        seen.add(name)
        is_package = file.name == "__init__.py"
        top = name.partition(".")[0]
        if is_package and (top == "archbench_zoo" or name == "archbench"):
            continue  # these only list parts, and a new part must not change the fingerprint of the others
        code, imports = _parse(file.read_bytes(), name if is_package else name.rpartition(".")[0])
        hashes.append(code)
        pending += imports
        if top not in OURS:
            pending.append(name.rpartition(".")[0])
    return hashlib.sha256(" ".join(sorted(hashes)).encode()).hexdigest()


def _file(name: str, root: Path | None, package: str | None) -> Path | None:
    if module := sys.modules.get(name):
        file = Path(vars(module).get("__file__") or "")
        wanted = name.partition(".")[0] in (*OURS, package) or not is_library(file)
        return file if wanted and file.suffix == ".py" and file.is_file() else None
    if root is None or not name or package not in (None, name.partition(".")[0]):
        return None
    base = root.joinpath(*name.split("."))
    return next((file for file in (base / "__init__.py", base.with_suffix(".py")) if file.is_file()), None)


@lru_cache(maxsize=1024)
def _parse(source: bytes, package: str) -> tuple[str, tuple[str, ...]]:
    try:
        tree = ast.parse(source)
    except SyntaxError:  # imported only on a path that never runs
        return hashlib.sha256(source).hexdigest(), ()
    for node in ast.walk(tree):
        documented = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef)
        if documented and ast.get_docstring(node) is not None:  # type: ignore[arg-type]
            del node.body[0]  # type: ignore[attr-defined]
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest(), tuple(_imports(tree, package))


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package.split(".") if package else ()):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
