"""Telling the user's files from installed ones."""

import sysconfig
from pathlib import Path


def is_library(file: Path) -> bool:
    """Whether `file` belongs to Python or to an installed package."""
    installed = {"site-packages", "dist-packages"}.intersection(file.parts)
    return bool(installed) or file.is_relative_to(sysconfig.get_path("stdlib"))
