"""Another framework's detections, as a row of a run."""

from pathlib import Path

import numpy as np

from archbench.boxes import Found
from archbench.data.dataset import Dataset
from archbench.errors import InputError
from archbench.scoring.detections import read_detections
from archbench.scoring.naming import classes_of, pictures_of
from archbench.scoring.truth import restricted


def on_test_split(path: Path, dataset: Dataset, names: Path | list[str] | None, notes: list[str]) -> Found:
    """Detections on the other splits are left out."""
    samples, listed = dataset.splits["test"], read_detections(path)
    numbers = [sample.number for sample in samples]
    places = pictures_of(listed, restricted(dataset.written, numbers), dataset.written)
    if (places < 0).any() and (covered := len(np.unique(places[places >= 0]))) < len(samples) / 2:
        raise InputError(
            f"{path} seems to be for another split: it has detections on only {covered:,} of the "
            f"{len(samples):,} test pictures. `archbench data --suite SUITE --json` lists those."
        )
    labels = classes_of(listed, dataset.written, dataset.numbers, names, notes)
    found = Found(np.argsort(numbers)[places], labels, listed.boxes, listed.areas, listed.scores)
    found = found.where((places >= 0) & (labels >= 0))
    return (
        found.scaled(np.array([sample.size for sample in samples], float))
        if listed.format == "yolo"
        else found
    )
