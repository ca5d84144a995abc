"""CenterNet's head: an object is a peak in its class's heat map, with a size and an offset there."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, max_pool2d

from archbench_zoo.blocks import conv
from archbench_zoo.boxes import BoxLoss, area, centres, corners, no_loss, sides
from archbench_zoo.detector import Head, Targets
from archbench_zoo.heads import cells
from archbench_zoo.heads.weights import he_weights

RADIUS_OVERLAP = 0.7
SIZE_WEIGHT = 0.1
HEAT_BIAS = -2.19
LARGEST_IN_CELLS = 8  # under a neck with several levels, a larger object goes to the next coarser one


class Branches(nn.Module):
    """Each cell predicts offset x, offset y, width, height (all in cells), and the logit of each class."""

    def __init__(self, inputs: int, hidden: int, num_classes: int) -> None:
        super().__init__()
        self.offset, self.size, self.heat = (
            nn.Sequential(conv(inputs, hidden, 3, nn.ReLU), nn.Conv2d(hidden, outputs, 1))
            for outputs in (2, 2, num_classes)
        )

    def start_small(self) -> None:
        """He's rule gives layers with two outputs weights of about 1, whose errors drown the heat map's."""
        for branch, spread, bias in ((self.offset, 1e-3, 0), (self.size, 1e-3, 0), (self.heat, 0, HEAT_BIAS)):
            nn.init.normal_(branch.get_parameter("1.weight"), 0, spread)
            nn.init.constant_(branch.get_parameter("1.bias"), bias)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.offset(x), self.size(x), self.heat(x)], 1)


class CenterNetHead(Head):
    """A box loss is added to its L1 terms. Alone it would not do: a box of no size gets no gradient."""

    own_box_loss = staticmethod(no_loss)
    mean_and_deviation = ((0.470, 0.447, 0.408), (0.278, 0.274, 0.289))

    def __init__(
        self, channels: Sequence[int], strides: Sequence[int], num_classes: int, box_loss: BoxLoss
    ) -> None:
        super().__init__(channels, strides, num_classes, box_loss)
        self.levels.extend(Branches(width, channels[0], num_classes) for width in channels)

    def initialise(self, model: nn.Module) -> None:
        he_weights(model)
        for branches in self.modules():
            if isinstance(branches, Branches):
                branches.start_small()

    def decode(self, maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        boxes, scores = [], []
        for raw, stride in zip(maps, self.strides, strict=True):
            heat = raw[:, 4:].float()
            scores.append(cells.by_cell(heat.sigmoid() * (heat == max_pool2d(heat, 3, stride=1, padding=1))))
            boxes.append(_boxes(cells.by_cell(raw[:, :4]), cells.grid(raw)) * stride)
        return torch.cat(boxes, 1), torch.cat(scores, 1)

    def loss(self, maps: list[Tensor], targets: Targets) -> Tensor:
        """Heat, size and offset terms, summed, over the number of centres."""
        extent = area(targets.boxes).sqrt()
        levels = sum((extent > LARGEST_IN_CELLS * s for s in self.strides[:-1]), torch.zeros_like(extent))
        terms, counts = [], []
        for level, (raw, stride) in enumerate(zip(maps, self.strides, strict=True)):
            labels = torch.where(levels == level, targets.labels, -1)
            in_cells = Targets(targets.boxes / stride, labels, targets.ignored / stride)
            regression, count = self._regression(raw, in_cells)
            terms.append(self._heat_loss(raw, in_cells) + regression)
            counts.append(count)
        return torch.stack(terms).sum() / torch.stack(counts).sum().clamp(min=1)

    def _heat_loss(self, raw: Tensor, targets: Targets) -> Tensor:
        logits, places = cells.by_cell(raw[:, 4:]), cells.grid(raw)
        wanted = cells.in_groups(partial(heat_map, raw=raw), targets, len(places)).flatten(2).transpose(1, 2)
        counted = ~cells.in_ignored_region(torch.cat([places, places + 1], -1)[None], targets)
        chances = logits.sigmoid()
        peak = (1 - chances).square() * logsigmoid(logits)
        background = (1 - wanted) ** 4 * chances.square() * logsigmoid(-logits) * counted[..., None]
        return -torch.where(wanted == 1, peak, background).sum()

    def _regression(self, raw: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
        home = cells.cell_of(centres(targets.boxes), raw)
        slots = cells.cell_number(home, raw)
        assigned = cells.winners(slots, targets.labels >= 0, raw.shape[2] * raw.shape[3])
        outputs = cells.at(cells.by_cell(raw[:, :4]), slots)
        offset = (outputs[..., :2] + home - centres(targets.boxes)).abs().sum(-1)
        size = (outputs[..., 2:] - sides(targets.boxes)).abs().sum(-1)
        terms = offset + SIZE_WEIGHT * size + self.box_loss(_boxes(outputs, home), targets.boxes)
        return (terms * assigned).sum(), assigned.sum()


def _boxes(outputs: Tensor, places: Tensor) -> Tensor:
    return corners(outputs[..., :2] + places, outputs[..., 2:].clamp(min=0))


def radius(size: Tensor) -> Tensor:
    """CornerNet's radius, in cells. Of its three roots, this one is always the smallest."""
    width, height = size.ceil().unbind(-1)
    edge = RADIUS_OVERLAP * (width + height)
    return (
        (edge.square() + 4 * RADIUS_OVERLAP * (1 - RADIUS_OVERLAP) * width * height).sqrt() - edge
    ).floor()


def heat_map(targets: Targets, raw: Tensor) -> Tensor:
    """(batch, classes, rows, columns): a Gaussian around each centre, given in cells, with a peak of 1."""
    reach, home = radius(sides(targets.boxes))[..., None], cells.cell_of(centres(targets.boxes), raw)

    def bell(axis: int) -> Tensor:
        distance = torch.arange(raw.shape[3 - axis], device=raw.device) - home[..., axis, None]
        return torch.exp(-((6 * distance / (2 * reach + 1)).square()) / 2) * (distance.abs() <= reach)

    spots = (bell(1) * (targets.labels >= 0)[..., None])[..., None] * bell(0)[:, :, None]
    heat = spots.new_zeros(len(spots), raw.shape[1] - 4, *raw.shape[2:])
    return heat.scatter_reduce_(
        1, targets.labels.clamp(min=0)[..., None, None].expand_as(spots), spots, "amax"
    )
