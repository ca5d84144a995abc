"""Telling the user's files from installed ones."""

import sysconfig
from pathlib import Path

STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))


def is_library(file: Path) -> bool:
    """Whether `file` belongs to Python or to an installed package."""
    installed = {"site-packages", "dist-packages"}.intersection(file.parts)
    return bool(installed) or file.is_relative_to(STANDARD_LIBRARY)
