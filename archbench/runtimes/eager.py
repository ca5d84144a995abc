"""The `torch` runtime: one prepared model gives both a row's latency and its detections."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from archbench.boxes import Detections, Picture
from archbench.data.letterbox import Placement, letterbox
from archbench.runtimes.machine import Machine
from archbench.runtimes.suppression import Suppression


def to_input(canvases: Tensor, device: torch.device, memory_format: torch.memory_format) -> Tensor:
    """From bytes by picture, row, column and channel, to what a model takes: RGB in 0 to 1."""
    channels_first = canvases.to(device).permute(0, 3, 1, 2)
    return channels_first.to(torch.float32, memory_format=memory_format).div_(255)


def place(model: nn.Module, device: torch.device, memory_format: torch.memory_format) -> nn.Module:
    """Move `model` to the device. The memory format applies to the weights of 2D convolutions."""
    for parameter in model.to(device).parameters():
        if parameter.dim() == 4:
            parameter.data = parameter.data.to(memory_format=memory_format)
    return model


class Prepared:
    """A model in evaluation mode on its device. Without `suppression` it detects nothing.

    A block that takes other than three `channels` is given random features in place of each picture.
    """

    def __init__(
        self,
        model: nn.Module,
        size: int,
        machine: Machine,
        suppression: Suppression | None,
        channels: int = 3,
    ) -> None:
        self.model: Any = place(model, machine.device, machine.memory_format).eval()
        self.size, self.machine, self.suppression = size, machine, suppression
        self._features = None
        if channels != 3:
            features = torch.randn(1, channels, size, size, generator=torch.Generator().manual_seed(0))
            self._features = features.to(machine.device, memory_format=machine.memory_format)

    @torch.no_grad()  # not inference mode: a head may keep a grid from here for its next training step
    def detect(self, pictures: Sequence[Picture]) -> list[Detections]:
        inputs, placements = self._inputs(pictures)
        return self._detections(self.model(inputs), placements)

    @torch.inference_mode()
    def time(self, picture: Picture) -> dict[str, float]:
        """The seconds of the forward pass and, for a detector, of the whole way from picture to boxes."""
        start = self.machine.now()
        inputs, placements = self._inputs([picture])
        before = self.machine.now()
        outputs = self.model(inputs)
        forward = self.machine.now() - before
        if self.suppression is None:
            return {"forward": forward}
        self._detections(outputs, placements)
        return {"forward": forward, "pipeline": self.machine.now() - start}

    @torch.no_grad()
    def settle(self, picture: Picture) -> None:
        """Give BatchNorm layers that were never trained the statistics of `picture`.

        With their initial ones, activations shrink or grow layer by layer until they are zero or infinite,
        and the time of such a pass says little about a trained model's.
        """

        def adopt(norm: Any, inputs: tuple[Tensor, ...]) -> None:
            variance, mean = torch.var_mean(inputs[0].transpose(0, 1).flatten(1), 1, correction=0)
            norm.running_mean.copy_(mean)
            norm.running_var.copy_(variance)

        hooks = [
            layer.register_forward_pre_hook(adopt)
            for layer in self.model.modules()
            if isinstance(layer, nn.BatchNorm2d) and layer.num_batches_tracked == 0
        ]
        self.model(self._inputs([picture])[0])
        for hook in hooks:
            hook.remove()

    def _inputs(self, pictures: Sequence[Picture]) -> tuple[Tensor, list[Placement]]:
        if self._features is not None:
            return self._features, []
        placements = [letterbox(picture, self.size) for picture in pictures]
        canvases = np.stack(
            [where.draw(picture) for where, picture in zip(placements, pictures, strict=True)]
        )
        return to_input(
            torch.from_numpy(canvases), self.machine.device, self.machine.memory_format
        ), placements

    def _detections(self, outputs: Any, placements: Sequence[Placement]) -> list[Detections]:
        assert self.suppression is not None
        results = []
        for boxes, scores, placement in zip(*self.model.decode(outputs), placements, strict=True):
            rows = self.suppression(boxes, scores).cpu().numpy().astype(np.float64)
            found = placement.to_picture(rows[:, :4])
            inside = (found[:, 2:] > found[:, :2]).all(1)  # not wholly in the grey bars
            results.append(Detections(found[inside], rows[inside, 5].astype(np.int64), rows[inside, 4]))
        return results
