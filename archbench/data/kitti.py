"""KITTI's 2D object labels."""

from collections.abc import Sequence
from pathlib import Path

from archbench.data.layout import Labels, Layout, Object, listing, parse_box


def find(folders: Sequence[Path]) -> list[Layout]:
    """Each `label_2` with its `image_2`: beside it, or where the two archives were unpacked apart."""
    layouts = []
    for labels in (folder for folder in folders if folder.name == "label_2"):
        candidates = [f for f in folders if f.name == "image_2" and f.parent.name == labels.parent.name]
        if candidates:
            pictures = min(candidates, key=lambda folder: folder.parent != labels.parent)
            layouts.append(Layout("kitti", {p.stem: p for p in listing(labels, ".txt")}, pictures, read))
    return layouts


def read(content: bytes) -> Labels:
    objects = []
    for number, line in enumerate(content.decode("utf-8-sig").splitlines(), 1):
        if not (columns := line.split()):
            continue
        try:
            if len(columns) not in (15, 16):
                raise ValueError(f"{len(columns)} columns, where KITTI has 15 with spaces between them")
            objects.append(Object(columns[0], parse_box(columns[4:8])))
        except ValueError as error:
            raise ValueError(f"line {number}: {error}") from None
    return Labels(objects)
