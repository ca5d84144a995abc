"""Finding models, telling when their code has changed, and the commands `models` and `profile`."""

import pytest
import torch

import archbench
from archbench.models.resolve import resolve

NET = "from torch import nn\n{}\ndef build():\n    {}\n    return nn.Conv2d(3, WIDTH, 1, bias=False)\n"


def identity(model, **arguments):
    source = resolve(model, arguments)
    torch.manual_seed(0)
    return source.identify(source.build())


def write(folder, **files):
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / f"{name}.py").write_text(text)


@pytest.mark.parametrize(
    ("top", "inside", "package"),
    [
        ("from blocks import WIDTH", "", False),
        ("", "from blocks import WIDTH", False),
        ("from .blocks import WIDTH", "", True),
    ],
)
def test_a_change_to_an_imported_module_is_seen(project, top, inside, package):
    write(
        project / "mine",
        net=NET.format(top, inside),
        blocks="WIDTH = 4",
        **({"__init__": ""} if package else {}),
    )
    before = identity("mine/net.py:build")
    write(project / "mine", blocks='"""Docs."""\nWIDTH  =  4  # four')
    assert identity("mine/net.py:build") == before
    write(project / "mine", blocks="WIDTH = 5")
    assert identity("mine/net.py:build")["code"] != before["code"]
    assert archbench.create_model("mine/net.py:build").out_channels == 5


def test_two_models_may_each_have_a_module_of_one_name(project):
    for width in (4, 5):
        write(
            project / f"v{width}", net=NET.format("", "from blocks import WIDTH"), blocks=f"WIDTH = {width}"
        )
    results = archbench.run({"models": ["v4/net.py:build", "v5/net.py:build"]}, only="cost")
    assert [row.params for row in results.rows] == [12, 15]


def test_a_file_that_the_builder_reads_is_seen(project):
    write(project, net=NET.format("", "WIDTH = len(open('width.txt').read())"))
    identities = []
    for text in ("xx", "xxx"):
        (project / "width.txt").write_text(text)
        identities.append(identity("net.py:build"))
    assert identities[0] != identities[1]


def test_a_builder_that_shares_its_layers_is_copied(project):
    write(
        project, net="from torch import nn\nlayer = nn.Conv2d(3, 3, 1)\nbuild = lambda: nn.Sequential(layer)"
    )
    source = resolve("net.py:build", {})
    source.build()[0].weight.data.zero_()
    assert source.build()[0].weight.any()


def test_a_zoo_model_is_its_parts_and_not_its_name():
    assert identity("elwnet-b", width=0.125) == identity("yolov3", backbone="elwnet", width=0.125)
    assert identity("elwnet-b", width=0.125)["code"] != identity("yolov3", width=0.125)["code"]


def test_a_file_that_cannot_be_imported(cli, project):
    write(project, net="import torch\nimport absent_package")
    assert (
        "No module named 'absent_package' (net.py, line 2)" in cli("profile", "net.py:build", code=2).stderr
    )


def test_models(cli):
    assert [entry["name"] for entry in cli("models", "*-mobile*", "--json").json["models"]] == [
        "yolov3-mobilenetv3",
        "yolov3-mobilenext",
    ]
    assert "yolo-elwnet" in cli("models").stdout
    assert "No model matches" in cli("models", "resnet", code=2).stderr


def test_profile(cli, project):
    figures = cli("profile", "nets.py:classifier", "--size", 16, "--classes", 7, "--json").json
    assert (figures["params"], figures["macs"], figures["flops"]) == (28, 21, 42)
    assert set(figures["counters"]) == {"thop", "ptflops"}
    assert set(figures["latency_ms"]) == {"median", "low", "high", "p95"}
    assert cli("profile", "nets.py:lazy", "--only", "cost", "--json").json["params"] == 16
    assert "18,690,048" in cli("profile", "nets.py:build", "--only", "cost").stdout
    assert "no weights here" in cli("profile", "nets.py:raises", code=1).stderr
    assert [path.name for path in project.iterdir()] == ["nets.py"]


def test_a_model_that_exits_is_a_failure(cli):
    assert "SystemExit" in cli("profile", "nets.py:Exits", code=1).stderr


def test_another_kind_of_decode_is_timed_and_not_trained(cli, suite, scenes):
    (row,) = cli("run", suite("[nets.py:Autoencoder]"), "--data", scenes, "--json").json["rows"]
    assert row["latency_ms"] and "`decode` gives shapes" in row["not_measured"]["accuracy"]
