"""Reading pictures, and checking all of a dataset's before any work starts."""

import hashlib
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, cast

import cv2
import numpy as np

from archbench import files
from archbench.boxes import Picture
from archbench.progress import Advance

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")


class Facts(NamedTuple):
    width: int
    height: int
    digest: str


def read_picture(path: Path, *, upright: bool = True) -> Picture:
    """8-bit RGB, whatever the file holds."""
    return _decode(path.read_bytes(), upright)


def _decode(content: bytes, upright: bool) -> Picture:
    flags = cv2.IMREAD_COLOR_RGB | (0 if upright else cv2.IMREAD_IGNORE_ORIENTATION)
    picture = cv2.imdecode(np.frombuffer(content, np.uint8), flags) if content else None
    if picture is None:
        raise ValueError("the picture is cut short or damaged")
    return cast(Picture, picture)


def check_pictures(paths: Sequence[Path], index: Path, advance: Advance) -> list[Facts | str]:
    """Each picture's facts, or what is wrong with it. `index` spares unchanged files a second decoding."""
    known = json.loads(index.read_bytes()) if index.is_file() else {}
    seen = {}

    def check(path: Path) -> Facts | str:
        try:
            stat = path.stat()
            stamp = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {path.name}"
            if stamp in known:
                seen[stamp] = Facts(*known[stamp])
            else:
                content = path.read_bytes()
                height, width = _decode(content, True).shape[:2]
                seen[stamp] = Facts(width, height, hashlib.sha256(content).hexdigest())
            return seen[stamp]
        except (OSError, ValueError, cv2.error) as error:
            return f"{path}: {error}"

    results = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for result in pool.map(check, paths):
            results.append(result)
            advance(len(results) / len(paths), "")
    if seen.keys() != known.keys():
        files.write(index, json.dumps(seen))
    return results
