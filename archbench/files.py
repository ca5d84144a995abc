"""Writing files whole or not at all, and telling the user's files from installed ones."""

import shutil
import sysconfig
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DEFAULT_STORE = Path(".archbench")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name for a file or folder, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        if temporary.is_dir():
            shutil.rmtree(temporary)
        temporary.unlink(missing_ok=True)


def write(path: Path, content: str | bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def is_library(file: Path) -> bool:
    """Whether `file` belongs to Python or to an installed package."""
    installed = {"site-packages", "dist-packages"}.intersection(file.parts)
    return bool(installed) or file.is_relative_to(sysconfig.get_path("stdlib"))
