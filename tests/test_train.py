import pytest
import torch

import archbench
from archbench.data.folder import open_dataset
from archbench.runtimes.machine import Machine
from archbench.suite.load import load
from archbench.suite.schema import Conditions, Data, Train
from archbench.train import Trainer, finished_epochs, loop
from archbench.train.batches import Batches
from archbench.train.schedule import learning_rate
from user_nets import Guesser

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.fixture(scope="module")
def samples(scenes, tmp_path_factory):
    return open_dataset(scenes, Data(), tmp_path_factory.mktemp("cache"))[0].splits["train"]


def trainer(samples, device="cpu", build=lambda: Guesser(2), **recipe):
    torch.manual_seed(0)
    settings = Train(**{"epochs": 3, "batch": 8, "precision": "fp32", **recipe})
    return Trainer(build(), samples, 64, settings, Machine.choose(Conditions(device=device)))


def scripted(*values):
    """A validation that gives these scores, and then is interrupted."""
    remaining = list(values)

    def validate(model):
        if not remaining:
            raise KeyboardInterrupt
        model.eval()
        return {"map50": remaining.pop(0)}

    return validate


def test_the_papers_schedule():
    recipe = load("backbones")[0].train
    rates = [learning_rate(recipe, step, 189) for step in (0, 188, 189, 189 * 99)]
    assert rates == pytest.approx([1e-3, 1e-3, 0.94e-3, 1e-3 * 0.94**99])


def test_cosine_warms_up_and_falls():
    rates = [learning_rate(Train(epochs=10, lr=1, warmup=0.1), step, 10) for step in range(100)]
    assert rates[0] == pytest.approx(0.1) and rates[50] == pytest.approx(0.505) and rates[-1] < 0.011


def test_batches_depend_on_seed_and_epoch_and_not_on_workers(samples):
    def epoch(number, seed=0, ahead=False):
        return list(Batches(samples, 32, Train(batch=5, seed=seed), ahead=ahead).epoch(number))

    assert len(epoch(1)) == 3
    torch.testing.assert_close(epoch(1), epoch(1, ahead=True), rtol=0, atol=0)
    assert not epoch(1)[0][0].equal(epoch(2)[0][0]) and not epoch(1)[0][0].equal(epoch(1, seed=1)[0][0])


def test_the_best_epoch_is_kept_and_not_the_last(samples, tmp_path):
    fitting = trainer(samples)
    state = fitting.fit(scripted(0.1, 0.5, 0.2), tmp_path / "saved")
    assert state.best_epoch == 2 and state.best_weights["layers.1.num_batches_tracked"] == 4
    assert not state.best_weights["layers.0.weight"].equal(fitting.model.layers[0].weight)


@pytest.mark.parametrize("device", DEVICES)
def test_an_interrupted_training_ends_as_an_unbroken_one(samples, tmp_path, monkeypatch, device):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    unbroken = trainer(samples, device).fit(scripted(1, 2, 3), tmp_path / "a")
    with pytest.raises(KeyboardInterrupt):
        trainer(samples, device).fit(scripted(1), tmp_path / "b")
    assert finished_epochs(tmp_path / "b") == 1
    seen = []
    resumed = trainer(samples, device).fit(scripted(2, 3), tmp_path / "b", lambda at, _: seen.append(at))
    assert seen == [0.25, 0.5, 0.75, 1]
    slack = 0 if device == "cpu" else 2e-2
    torch.testing.assert_close(resumed.best_weights, unbroken.best_weights, rtol=slack, atol=slack)
    assert [entry["val"]["map50"] for entry in resumed.history] == [1, 2, 3]


@pytest.mark.parametrize("device", DEVICES)
def test_bf16_gives_nearly_the_loss_of_fp32(samples, tmp_path, device):
    def build():
        return archbench.create_model("yolo-elwnet", width=0.125)

    losses = [
        trainer(samples, device, build, epochs=1, precision=precision)
        .fit(scripted(0), tmp_path / "a")
        .history[0]["loss"]
        for precision in ("fp32", "bf16")
    ]
    assert losses[0] != losses[1] and losses[0] == pytest.approx(losses[1], rel=0.15)


@pytest.mark.slow
def test_the_quickstart_learns(cli):
    rows = cli("run", "quickstart", "--json").json["rows"]
    assert len(rows) >= 3 and all(row["map50"] >= 0.7 and not row["not_measured"] for row in rows)
