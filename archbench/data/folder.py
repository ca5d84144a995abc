"""From a folder to a checked `Dataset`."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from archbench.boxes import Truth
from archbench.data import kitti, voc
from archbench.data.classes import IGNORED, number_classes
from archbench.data.dataset import Dataset, Sample
from archbench.data.known import KNOWN
from archbench.data.layout import Box, Labels, Layout, listing
from archbench.data.pictures import SUFFIXES, Facts, check_pictures, read_picture
from archbench.data.problems import Problems
from archbench.data.splits import divide
from archbench.errors import InputError
from archbench.progress import Advance, unwatched
from archbench.suite.schema import Data

SEARCH_DEPTH = 4
MAX_LABEL_BYTES = 16_000_000


def open_dataset(
    root: Path, settings: Data, cache: Path, advance: Advance = unwatched, otherwise: Data | None = None
) -> tuple[Dataset, bool]:
    """The dataset under `root`, and whether it is the one that `settings` were written for.

    If it is not, its classes and split are those of `otherwise`, or its own classes and the default split.
    """
    layout, problems = _find(root), Problems()
    entries = _read(layout, cache, problems, advance)
    names = [item.name for _, _, labels in entries for item in labels.objects]
    if not (intended := settings.dataset is None or KNOWN[settings.dataset].is_it(layout.format, names)):
        settings = otherwise or Data()
    classes, numbers = number_classes(names, settings.classes, problems)
    samples = [_sample(path, facts, labels, numbers, problems) for path, facts, labels in entries]
    splits, method = divide(samples, layout.lists, settings.split, problems)
    for name, part in splits.items():
        if not any((~sample.truth.difficult).any() for sample in part) or (name == "train" and len(part) < 2):
            raise InputError(
                f"{root}: too little is left for the {name} split: {len(part)} of {len(samples)} pictures, "
                f"with {sum(len(sample.truth.labels) for sample in part)} objects ({method}). Add labelled "
                "pictures, or change the split lists or `data.split`."
                + "".join(f"\n  {p}" for p in problems.lines())
            )
    return Dataset(root.resolve().name, layout.format, classes, splits, method, problems.lines()), intended


def _find(root: Path) -> Layout:
    if not root.is_dir():
        cause = "is not a folder" if root.exists() else "does not exist"
        raise InputError(f"The dataset {root} {cause}. Give a KITTI or Pascal VOC folder, or `demo`.")
    folders, level = [], [root.resolve()]
    try:
        for _ in range(SEARCH_DEPTH):
            level = [
                path
                for folder in level
                for path in sorted(folder.glob("*/"))
                if not path.name.startswith((".", "__MACOSX"))
            ]
            folders += level
        layouts = kitti.find(folders) + voc.find(folders)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from None
    if not layouts:
        raise InputError(
            f"No dataset was found in {root}. Give the folder that holds KITTI's image_2/ and label_2/, or "
            "Pascal VOC's Annotations/ (XML files) and JPEGImages/ or images/."
        )
    if len(layouts) > 1:
        found = ", ".join(str(layout.pictures.parent) for layout in layouts)
        raise InputError(f"{root} holds several datasets. Give one of them: {found}.")
    return layouts[0]


def _read(
    layout: Layout, cache: Path, problems: Problems, advance: Advance
) -> list[tuple[Path, Facts, Labels]]:
    """Every labelled picture. All the files that cannot be read are named in one error."""
    pictures: dict[str, Path] = {}
    errors = []
    for path in listing(layout.pictures, *SUFFIXES):
        if path.stem not in layout.labels:
            problems.add("Pictures without a label file, left out", path.name)
        elif (first := pictures.setdefault(path.stem, path)) != path:
            errors.append(f"{path}: {first.name} has the same name, so the labels could be for either")
    for name, path in layout.labels.items():
        if name not in pictures:
            problems.add("Label files without a picture, left out", path.name)

    index = cache / f"{hashlib.sha256(bytes(layout.pictures)).hexdigest()[:16]}.json"
    entries = []
    for path, facts in zip(
        pictures.values(), check_pictures(list(pictures.values()), index, advance), strict=True
    ):
        if isinstance(facts, str):
            errors.append(facts)
        file = layout.labels[path.stem]
        try:
            if file.stat().st_size > MAX_LABEL_BYTES:
                raise ValueError(f"larger than {MAX_LABEL_BYTES:,} bytes, the limit for a label file")
            labels = layout.read(file.read_bytes())
        except UnicodeDecodeError:
            errors.append(f"{file}: not UTF-8 text; save it as UTF-8")
        except (OSError, ValueError) as error:
            errors.append(f"{file}: {error}")
        else:
            if isinstance(facts, Facts):
                entries.append((path, facts, labels))
    if errors:
        raise InputError("\n  ".join(["Mend or remove these files, which cannot be read:", *errors]))
    return entries


def _sample(
    path: Path, facts: Facts, labels: Labels, numbers: Mapping[str, int], problems: Problems
) -> Sample:
    width, height, upright = facts.width, facts.height, True
    if width != height and labels.size == (height, width):
        # Some labelling tools disregard EXIF orientation. The size that they declare gives them away.
        height, width = read_picture(path, upright=False).shape[:2]
        upright = width == facts.width
    boxes: list[Box] = []
    ignored: list[Box] = []
    classes, difficult = [], []
    for item in labels.objects:
        left, top, right, bottom = item.box
        box = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
        name = item.name.casefold()
        if name != IGNORED and name not in numbers:
            problems.add("Boxes of classes that the suite does not map, dropped", item.name)
        elif box[2] <= box[0] or box[3] <= box[1]:
            problems.add("Boxes with no area inside their picture, dropped", path.stem)
        elif name == IGNORED:
            ignored.append(box)
        else:
            if box != item.box:
                problems.add("Boxes that cross their picture's edge, clipped", path.stem)
            boxes.append(box)
            classes.append(numbers[name])
            difficult.append(item.difficult)
    truth = Truth(
        np.array(boxes, np.float64).reshape(-1, 4),
        np.array(classes, np.int64),
        np.array(difficult, np.bool_),
        np.array(ignored, np.float64).reshape(-1, 4),
    )
    return Sample(path.stem, path, facts.digest, (width, height), upright, truth)
