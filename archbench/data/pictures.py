"""Reading pictures, and checking one before any work starts."""

import hashlib
import io
from pathlib import Path
from typing import cast

import cv2
import numpy as np
from msgspec import Struct
from PIL import ExifTags, Image

from archbench.boxes import Picture

MAX_BYTES = 1_000_000_000
MAX_PIXELS = 175_000_000  # half a gigabyte of RGB, and just under what Pillow will open
FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF")


class Facts(Struct, array_like=True, gc=False):
    width: int  # as the EXIF orientation turns it
    height: int
    turned: bool  # whether that swapped the two
    digest: str


def read_picture(path: Path, *, upright: bool = True, digest: str | None = None) -> Picture:
    """8-bit RGB, whatever the file holds."""
    content = path.read_bytes()
    if digest and hashlib.sha256(content).hexdigest() != digest:
        raise ValueError(f"{path} has changed since the run began; run the command again")
    return _decode(content, cv2.IMREAD_COLOR_RGB | (0 if upright else cv2.IMREAD_IGNORE_ORIENTATION))


def check_picture(content: bytes) -> Facts:
    """The size is read from the header first, so that a small file cannot inflate to gigabytes."""
    too_large = ValueError(f"more than {MAX_PIXELS:,} pixels, the limit for a picture; shrink or tile it")
    try:
        with Image.open(io.BytesIO(content), formats=FORMATS) as header:
            width, height = stored = header.size
            plain_jpeg = header.format == "JPEG" and header.getexif().get(ExifTags.Base.Orientation, 1) == 1
    except Image.DecompressionBombError:
        raise too_large from None
    except (OSError, SyntaxError):
        raise ValueError(f"not a whole picture in one of these formats: {', '.join(FORMATS)}") from None
    if width * height > MAX_PIXELS:
        raise too_large
    if plain_jpeg:
        _decode(content, cv2.IMREAD_REDUCED_GRAYSCALE_8)  # reads every byte, in a third of the time
    else:
        height, width = _decode(content, cv2.IMREAD_COLOR_RGB).shape[:2]
    return Facts(width, height, (width, height) != stored, hashlib.sha256(content).hexdigest())


def _decode(content: bytes, flags: int) -> Picture:
    try:
        picture = cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    except cv2.error:
        picture = None
    if picture is None:
        raise ValueError("the picture is cut short or damaged")
    return cast(Picture, picture)
