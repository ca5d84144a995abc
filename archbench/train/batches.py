"""Augmented batches that depend on the seed and the epoch alone, so that every row sees the same."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from archbench.boxes import Picture, Truth
from archbench.data.augment import augment
from archbench.data.dataset import Sample
from archbench.suite.schema import Train
from archbench_zoo import Targets


class Batches:
    """The pictures left over after the last whole batch wait for another epoch's shuffle."""

    def __init__(self, samples: Sequence[Sample], size: int, recipe: Train, *, ahead: bool) -> None:
        self.samples, self.size, self.recipe = samples, size, recipe
        self.ahead = ahead  # prepare the next batch on other cores while the device works on this one
        self.batch = min(recipe.batch, len(samples))
        self.per_epoch = len(samples) // self.batch

    def epoch(self, number: int) -> Iterator[tuple[Tensor, Targets]]:
        def load(index: int) -> tuple[Picture, Truth]:
            sample, random = self.samples[index], np.random.default_rng([self.recipe.seed, number, 1, index])
            return augment(sample.picture(), sample.truth, self.size, self.recipe.augment, random)

        order = np.random.default_rng([self.recipe.seed, number]).permutation(len(self.samples))
        groups = order[: self.per_epoch * self.batch].reshape(self.per_epoch, self.batch)
        if not self.ahead:
            yield from (_collate(list(map(load, group))) for group in groups)
            return
        with ThreadPoolExecutor(min(self.batch, os.cpu_count() or 1)) as pool:
            current = pool.map(load, groups[0])
            for group in groups[1:]:
                following = pool.map(load, group)
                yield _collate(list(current))
                current = following
            yield _collate(list(current))


def _collate(items: Sequence[tuple[Picture, Truth]]) -> tuple[Tensor, Targets]:
    boxes = [torch.tensor(truth.boxes, dtype=torch.float32) for _, truth in items]
    labels = [torch.tensor(truth.labels) for _, truth in items]
    ignored = [torch.tensor(truth.ignored, dtype=torch.float32) for _, truth in items]
    targets = Targets(
        pad_sequence(boxes, batch_first=True),
        pad_sequence(labels, batch_first=True, padding_value=-1),
        pad_sequence(ignored, batch_first=True),
    )
    return torch.from_numpy(np.stack([picture for picture, _ in items])), targets
