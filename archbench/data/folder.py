"""From a dataset as it is written to a checked `Dataset`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from archbench.boxes import PLAIN, Floats, Objects, areas_of
from archbench.data import pictures
from archbench.data.classes import classify
from archbench.data.dataset import Dataset, Sample
from archbench.data.depth import bit_depth, refuse_mixed_depths
from archbench.data.known import KNOWN
from archbench.data.problems import UNREADABLE
from archbench.data.recognise import read_written
from archbench.data.scan import Scanner
from archbench.data.splits import divide
from archbench.data.written import Entry, Written
from archbench.errors import InputError
from archbench.memory import uncollected
from archbench.progress import Advance, unwatched
from archbench.suite.schema import Data

ROUNDING = 0.05  # pixels by which a box may cross an edge unremarked


@uncollected()
def open_dataset(
    path: Path, settings: Data, cache: Path, advance: Advance = unwatched, otherwise: Data | None = None
) -> tuple[Dataset, bool]:
    """A dataset that can be trained on, and whether it is the one that `settings` were written for."""
    written = read_written(path, settings.format, cache, advance)
    if not written.has_pictures:
        raise InputError(
            f"{path} has {written.format} labels but not their pictures. Give the folder that holds both."
        )
    facts = check_pictures(written, cache, advance)
    written.refuse_unreadable()
    settings, intended = settings_for(written, settings, otherwise)
    if settings.bit_depth is None:
        refuse_mixed_depths(facts, "`data.bit_depth`")
    dataset = assemble(written, facts, settings)
    if shortage := why_too_small(dataset):
        raise InputError("\n  ".join([f"{path}: {shortage}", *dataset.problems.lines()]))
    return dataset, intended


def settings_for(written: Written, settings: Data, otherwise: Data | None = None) -> tuple[Data, bool]:
    """Another dataset than `settings` name gets `otherwise`, or its own classes and the default split."""
    intended = settings.dataset is None or KNOWN[settings.dataset].is_it(written.format, written.spellings)
    return settings if intended else otherwise or Data(bit_depth=settings.bit_depth), intended


def check_pictures(written: Written, cache: Path | None, advance: Advance) -> list[pictures.Facts | None]:
    """For each entry; None where its picture is missing or cannot be read."""
    files = [entry.picture for entry in written.entries if entry.picture]
    scan = Scanner(written.root, cache, advance)
    outcomes = iter(scan(pictures.check_picture, pictures.Facts, files, pictures.MAX_BYTES, "pictures"))
    facts = []
    for number, entry in enumerate(written.entries):
        outcome = next(outcomes) if entry.picture else None
        if isinstance(outcome, str):
            written.problems.add(UNREADABLE, entry.picture or "", outcome)
        elif outcome is None and files:
            written.problems.add("Labels without a picture, left out", written.file_of(number))
        facts.append(None if isinstance(outcome, str) else outcome)
    return facts


def size_and_upright(entry: Entry, facts: pictures.Facts) -> tuple[tuple[int, int], bool]:
    """Some labelling tools disregard EXIF orientation. The size that they declare gives them away."""
    stored = facts.height, facts.width
    return (stored, False) if facts.turned and entry.size == stored else ((facts.width, facts.height), True)


def assemble(written: Written, facts: Sequence[pictures.Facts | None], settings: Data) -> Dataset:
    classes, numbers, objects = classify(written, settings.classes)
    root, entries = written.root.resolve(), written.entries
    shapes = {n: size_and_upright(entries[n], known) for n, known in enumerate(facts) if known}
    sizes = np.zeros((len(entries), 2))
    sizes[list(shapes)] = np.reshape([size for size, _ in shapes.values()], (-1, 2))
    for n, (size, _) in shapes.items():
        if (declared := entries[n].size) and declared != size and all(declared):
            detail = "it says {:g}×{:g}, and the picture is {}×{}".format(*declared, *size)
            written.problems.add(
                "Labels that declare another size, taken as pixels of the picture", written.file_of(n), detail
            )
    objects = objects.where(np.flatnonzero(sizes[objects.pictures, 0]))
    objects = _inside(written, objects.scaled(sizes) if written.in_fractions else objects, sizes)
    bits = settings.bit_depth or bit_depth(facts)
    samples = [
        Sample(
            entry.name,
            root,
            entry.picture or "",
            known.digest,
            *shapes[n],
            objects,
            n,
            known.look,
            bits if known.peak else 16,
        )
        for n, (entry, known) in enumerate(zip(entries, facts, strict=True))
        if known
    ]
    scaled = (sample.file for sample in samples if sample.bits < 16)
    written.problems.add_each(f"16-bit pictures whose data has {bits} bits, scaled from those", scaled)
    splits, method = divide(samples, written.lists, settings.split, written.problems)
    ordered = bool(settings.classes or written.numbers) or classes == tuple(map(str, range(len(classes))))
    return Dataset(
        root.name,
        written.format,
        classes,
        splits,
        method,
        written.problems,
        objects,
        written,
        numbers,
        ordered or len(classes) == 1,
        bits if any(known and known.peak for known in facts) else None,
    )


def _inside(written: Written, objects: Objects, sizes: Floats) -> Objects:
    boxes = np.clip(objects.boxes, 0, np.tile(sizes, 2)[objects.pictures])
    empty, moved = (boxes[:, 2:] <= boxes[:, :2]).any(1), np.abs(boxes - objects.boxes).max(1, initial=0)
    for kind, rows in (
        ("Boxes with no area inside their picture, dropped", empty),
        ("Boxes that cross their picture's edge, clipped", ~empty & (moved > ROUNDING)),
    ):
        for entry, box in zip(objects.pictures[rows].tolist(), objects.boxes[rows].tolist(), strict=True):
            written.problems.add(kind, written.file_of(entry), "{:g}, {:g}, {:g}, {:g}".format(*box))
    areas = np.where(moved > 0, areas_of(boxes), objects.areas)
    return replace(objects, boxes=boxes, areas=areas, extents=np.minimum(objects.extents, areas)).where(
        np.flatnonzero(~empty)
    )


def why_too_small(dataset: Dataset) -> str | None:
    for name, part in dataset.splits.items():
        objects = dataset.objects_of(name)
        if not (objects.kinds == PLAIN).any() or (name == "train" and len(part) < 2):
            return (
                f"too little is left for the {name} split: {len(part)} of {dataset.entries} pictures, with "
                f"{len(objects)} objects ({dataset.split_method}). Add labelled pictures, or change the "
                "split lists or `data.split`."
            )
    return None
