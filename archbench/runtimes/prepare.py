"""From a model as it was built to one that is ready for its row's runtime and precision."""

from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch import nn

from archbench.boxes import Picture
from archbench.runtimes import batchnorm
from archbench.runtimes.engine import Compiled, Engine, Graphed
from archbench.runtimes.machine import Machine
from archbench.runtimes.prepared import Prepared
from archbench.runtimes.support import EXPORTED
from archbench.runtimes.suppression import Suppression
from archbench_zoo.heads.anchored import AnchoredHead

if TYPE_CHECKING:
    from archbench.runtimes.export import Exporter

CPU = torch.device("cpu")


def prepare(
    model: nn.Module,
    size: int,
    machine: Machine,
    suppression: Suppression | None,
    picture: Picture,
    *,
    channels: int = 3,
    batch: int = 1,
    trained: bool = True,
    exporter: "Exporter | None" = None,
) -> Prepared:
    """It changes `model`. Exports are made on the CPU, where torch's outputs are the reference."""
    exported = machine.runtime in EXPORTED
    plain = replace(machine, precision="fp32", runtime="torch", device=CPU if exported else machine.device)
    example = Prepared(model, size, plain, None, channels).inputs([picture])
    if not trained:
        batchnorm.settle(model, example)
    if machine.folds or exported:
        batchnorm.fold(model, example)

    if exported:
        assert exporter is not None
        engine: Engine = exporter.engine(
            model, example.repeat(batch, 1, 1, 1), machine, suppression is not None
        )
    else:
        _narrow(model, machine.dtype)
        engine = Compiled(model, batch) if machine.runtime == "torch.compile" else Engine(model)
        engine = Graphed(engine, batch) if machine.cuda_graphs else engine
    return Prepared(model, size, machine, suppression, channels, engine)


def _narrow(model: nn.Module, dtype: torch.dtype) -> None:
    """Anchors stay whole: bf16 would move a side of 373 pixels."""
    if dtype != torch.float32:
        anchors = {head: head.anchors for head in model.modules() if isinstance(head, AnchoredHead)}
        model.to(dtype)
        for head, sides in anchors.items():
            head.anchors = sides
