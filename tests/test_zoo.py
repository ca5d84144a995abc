import csv
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import box_iou

import archbench
from archbench.cost.macs import count_macs
from archbench_zoo import MODELS, Targets, register
from archbench_zoo.boxes import corners, iou, siou_loss
from archbench_zoo.families.yolov3 import ANCHORS

# Parameters, and MACs at 416, for two classes: worked out layer by layer from the paper.
COUNTS = {
    "yolov3": (61_529_119, 32_648_571_904),
    "elwnet-b": (27_668_639, 10_929_464_832),
    "yolo-elwnet": (23_867_743, 9_925_350_656),
    "yolov3-mobilenetv3": (23_183_127, 8_622_735_296),
    "yolov3-mobilenext": (22_728_463, 8_998_436_096),
    "yolov3-ghostnet": (22_250_723, 8_329_022_848),
    "yolov3-efficientnetv2": (31_865_599, 10_488_502_304),
}
SIZE, STRIDES = 256, (8, 16, 32)


@pytest.fixture(scope="module")
def head():
    return archbench.create_model("yolov3", width=0.125).head


def targets(boxes, labels, ignored=()):
    def batch(values):
        return torch.tensor(values, dtype=torch.float32).reshape(1, len(values), 4)

    return Targets(batch(boxes), torch.tensor([labels], dtype=torch.long), batch(ignored))


def blank_maps(objectness=-30.0):
    maps = [torch.zeros(1, 3, 7, SIZE // stride, SIZE // stride) for stride in STRIDES]
    for level in maps:
        level[:, :, 4] = objectness
    return maps


def flat(maps):
    return [level.flatten(1, 2) for level in maps]


@pytest.mark.parametrize("name", MODELS)
def test_counts_are_exact(name):
    model = archbench.create_model(name).eval()
    macs, uncounted = count_macs(model, torch.zeros(1, 3, 416, 416))
    assert (sum(p.numel() for p in model.parameters()), macs) == COUNTS[name]
    assert uncounted == []


def test_counts_are_those_of_the_reference_table(shared):
    with (shared / "cases/model_counts.csv").open() as file:
        table = {row["name"]: (int(row["params"]), int(row["macs"])) for row in csv.DictReader(file)}
    assert {name: table[name] for name in COUNTS} == COUNTS


@pytest.mark.parametrize("name", MODELS)
def test_every_parameter_learns_and_both_modes_give_the_same_maps(name):
    torch.manual_seed(0)
    model = archbench.create_model(name, num_classes=3, width=0.25)
    pictures = torch.rand(1, 3, 96, 128)
    maps = model(pictures)
    model.loss(maps, targets([[10, 10, 40, 60]], [2])).backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())
    shapes = [(1, 24, 12, 16), (1, 24, 6, 8), (1, 24, 3, 4)]
    assert [m.shape for m in maps] == [m.shape for m in model.eval()(pictures)] == shapes


@given(st.tuples(*[st.floats(0.05, 0.95)] * 2), st.tuples(*[st.floats(4, 250)] * 2), st.integers(0, 1))
def test_decoding_inverts_the_targets(head, place, size, label):
    """Encode an object by the specification, with no help from the head. It decodes, and costs nothing."""
    (x, y), (width, height) = (int(SIZE * p) + 0.5 for p in place), size

    def fit(anchor):
        shared = min(width, anchor[0]) * min(height, anchor[1])
        return shared / (width * height + anchor[0] * anchor[1] - shared)

    level, slot = max(((n, k) for n in range(3) for k in range(3)), key=lambda at: fit(ANCHORS[at[0]][at[1]]))
    anchor, (column, across), (row, down) = (
        ANCHORS[level][slot],
        *(divmod(v / STRIDES[level], 1) for v in (x, y)),
    )
    maps = blank_maps()
    offsets = [math.log(v / (1 - v)) for v in (across, down)]
    scales = [math.log(width / anchor[0]), math.log(height / anchor[1])]
    classes = [30 if n == label else -30 for n in range(2)]
    maps[level][0, slot, :, int(row), int(column)] = torch.tensor([*offsets, *scales, 30, *classes])
    box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]

    boxes, scores = head.decode(flat(maps))
    ((_, candidate, found),) = (scores > 0.5).nonzero().tolist()
    assert found == label
    assert boxes[0, candidate].tolist() == pytest.approx(box, abs=1e-2)
    assert head.loss(flat(maps), targets([box], [label])) < 1e-3


def test_loss_in_closed_form(head):
    """The 10x13 anchor at (4, 4), on an object of 8x13 there. No other anchor overlaps it by half."""
    maps = blank_maps()
    maps[0][0, 0, 4, 0, 0] = 0
    box_term, chance_terms = (1 - 0.8) * (2 - 8 * 13 / SIZE**2), 3 * math.log(2)
    loss = head.loss(flat(maps), targets([[0, -2.5, 8, 10.5]], [1]))
    assert loss.item() == pytest.approx((box_term + chance_terms) / 3, rel=1e-4)


def test_background_costs_unless_it_is_ignored(head):
    maps, candidates = flat(blank_maps(0.0)), 3 * sum((SIZE // stride) ** 2 for stride in STRIDES)
    assert head.loss(maps, targets([], [])).item() == pytest.approx(candidates * math.log(2) / 3)
    assert head.loss(maps, targets([], [], [[-999, -999, 999, 999]])) == 0


def test_padding_and_a_repeated_object_change_nothing(head):
    maps, box = [torch.randn_like(level) for level in flat(blank_maps())], [20, 30, 70, 90]
    plain = head.loss(maps, targets([box], [1])).item()
    assert head.loss(maps, targets([box, [0] * 4], [1, -1], [[0] * 4])).item() == pytest.approx(plain)
    assert head.loss(maps, targets([box, box], [0, 1])).item() == pytest.approx(plain)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ((5, 5, 4, 4), (5, 5, 4, 4), 0),
        ((5, 5, 4, 4), (6, 7, 6, 3), 0.879896),
        ((0, 0, 2, 2), (4, 0, 2, 2), 1.294444),
    ],
)
def test_siou(a, b, expected):
    a, b = (corners(*torch.tensor(box, dtype=torch.float64).split(2)) for box in (a, b))
    assert siou_loss(a, b).item() == pytest.approx(expected, abs=1e-6)


def test_iou_is_torchvisions():
    boxes = corners(*(1 + 20 * torch.rand(40, 4, generator=torch.Generator().manual_seed(0))).split(2, 1))
    torch.testing.assert_close(iou(boxes[:, None], boxes), box_iou(boxes, boxes))


def test_a_name_is_registered_once():
    with pytest.raises(ValueError, match="already registered"):
        register("yolov3")(torch.nn.Identity)
