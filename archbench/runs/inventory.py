"""What a store holds, and pruning it."""

import json
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import Timeout

from archbench import files
from archbench.errors import InputError, suggest

RECORDS = ("train", "score", "cost", "latency")
KEPT = ("weights", "detections")  # what records point to
REMADE = ("pictures", "scans", "leftovers")  # what costs no more than a read of the dataset, or is of no use
KINDS = (*RECORDS, "checkpoints", "exports", "tasks", *REMADE)
SETTLED_SECONDS = 3600  # a younger file may belong to a job that is running


@dataclass
class Item:
    kind: str
    label: str
    path: Path
    used: float  # when it was last read or written
    bytes: int
    kept: list[Path] = field(default_factory=list)


def inventory(root: Path) -> list[Item]:
    """By kind, and in each the last used first. Datasets under `data` are neither listed nor pruned."""
    if not any((root / kind).is_dir() for kind in (*KINDS, "data")):
        raise InputError(f"There is no store in {root}. Give --store the folder that a run used.")
    items: list[Item] = []
    for kind in (*KINDS, *KEPT):
        for path in (root / kind).glob("*"):
            with suppress(FileNotFoundError):  # another run has just renamed it
                items += _read(root, kind, path)
    wanted = {path for item in items for path in item.kept}
    items = [item for item in items if item.path not in wanted]
    return sorted(items, key=lambda item: (KINDS.index(item.kind), -item.used))


def _read(root: Path, kind: str, path: Path) -> Iterator[Item]:
    if not re.fullmatch(rf"({re.escape(files.TEMPORARY)})?[0-9a-f]{{16,}}([.-].*)?", path.name):
        return  # a lock, or not ours
    item = Item(kind, path.stem[:12], path, path.stat().st_mtime, _size(path))
    if kind in KEPT or path.name.startswith(files.TEMPORARY):
        item.kind, item.label = "leftovers", f"in {kind}"
    elif kind in RECORDS:
        with suppress(ValueError, KeyError):
            stored = json.loads(path.read_bytes())
            item.label = stored.get("label", item.label)
            item.kept = [root / name for key in KEPT if (name := stored["record"].get(key))]
            item.bytes += sum(_size(kept) for kept in item.kept if kept.exists())
    yield item


def _size(path: Path) -> int:
    return sum(map(_size, path.iterdir())) if path.is_dir() else path.stat().st_size


def prune(root: Path, kinds: Sequence[str], days: float | None, *, dry: bool) -> list[Item]:
    """Remove the items of these kinds that no run has used for `days`, or is using now, and return them.

    With neither, only what is quick to make again.
    """
    for kind in (kind for kind in kinds if kind not in KINDS):
        raise InputError(f"--kind: there is no {kind!r}. {suggest(kind, KINDS)}")
    kinds, items, now = kinds or (REMADE if days is None else KINDS), inventory(root), time.time()
    removed = []
    for item in items:
        least = max(86400 * (days or 0), SETTLED_SECONDS * (item.kind in ("leftovers", "tasks")))
        if item.kind in kinds and now - item.used >= least:
            guard = root / "train" / item.path.name if item.kind == "checkpoints" else item.path
            with suppress(Timeout), files.lock(guard).acquire(timeout=0) if _locked(item) else nullcontext():
                removed.append(item)
                if not dry:
                    files.remove(item.path)
    gone = {item.path for item in removed}
    wanted = {
        path for item in items if item.path not in gone for path in item.kept
    }  # two records may share one
    for path in () if dry else {path for item in removed for path in item.kept} - wanted:
        if path.parent in (root / kind for kind in KEPT):
            files.remove(path)
    return removed


def _locked(item: Item) -> bool:
    return item.kind in ("train", "checkpoints", "exports", "pictures")
