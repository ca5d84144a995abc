"""A run's folder. Drawing takes seconds, so a run that has nothing new to show leaves it as it is."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from archbench import files
from archbench.report.write import write_report
from archbench.results import Results

RECEIPT = ".written"  # what the files show, and how each was left


def write_run(results: Results, folder: Path) -> Results:
    """Returns the results as results.json has them: unchanged ones keep their date."""
    code = [path for path in sorted(Path(__file__).parent.rglob("*.*")) if path.suffix != ".pyc"]
    shown = hashlib.sha256(f"{results.model_dump_json(exclude={'created'})} {_stamps(code)}".encode())
    with suppress(OSError, ValueError):
        digest, created, names, stamps = json.loads((folder / RECEIPT).read_bytes())
        if digest == shown.hexdigest() and stamps == _stamps(folder / name for name in names):
            return results.model_copy(update={"created": created})
    # First, in case a format fails.
    files.write(first := folder / "results.json", results.model_dump_json(indent=1), durable=True)
    written = [first, *write_report(results, folder)]
    names = [path.relative_to(folder).as_posix() for path in written]
    files.write(folder / RECEIPT, json.dumps([shown.hexdigest(), results.created, names, _stamps(written)]))
    return results


def _stamps(paths: Iterable[Path]) -> list[list[int]]:
    return [[stat.st_size, stat.st_mtime_ns] for stat in map(Path.stat, paths)]
