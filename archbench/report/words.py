"""Wording that several reports share."""

from collections.abc import Sequence

PROTOCOLS = {"coco": "COCO (101 points)", "voc": "Pascal VOC (all points)", "voc07": "VOC07 (11 points)"}


def listed(names: Sequence[str], most: int = 5) -> str:
    """A, B and C; or the first few, and how many more."""
    shown = [*names[: most - 1], f"{len(names) - most + 1} others"] if len(names) > most else list(names)
    return " and ".join(filter(None, (", ".join(shown[:-1]), *shown[-1:])))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
