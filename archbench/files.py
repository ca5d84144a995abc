"""Writing files whole or not at all."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from archbench.errors import InputError

if TYPE_CHECKING:
    from filelock import BaseFileLock

DEFAULT_STORE = Path(".archbench")
TEMPORARY = ".unfinished-"


@contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yield a temporary name for a file or folder, which becomes `path` if the block succeeds.

    A `durable` file is on the disk before it has its name, so that a power cut cannot leave half of it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{TEMPORARY}{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary
        if durable:
            with temporary.open("r+b") as stream:
                os.fsync(stream)
        temporary.replace(path)
    finally:
        remove(temporary)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def write(path: Path, content: str | bytes, *, durable: bool = False) -> None:
    with replacing(path, durable=durable) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)


def lock(path: Path) -> "BaseFileLock":
    """Held by whichever process is making or using `path`. The system frees it when that process dies."""
    from filelock import FileLock

    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path.with_name(f".{path.stem}.lock"))


def check_writable(option: str, folder: Path) -> None:
    """Find out now, not after the work, that `folder` cannot take files. Leaves nothing behind."""
    try:
        existing = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Give {option} another folder."
        ) from None
