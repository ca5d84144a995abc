"""The `torch` runtime: one prepared model gives both a row's latency and its detections."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from archbench.boxes import Detections, Picture
from archbench.data.letterbox import Placement, letterbox
from archbench.models.stages import ELSEWHERE, stages
from archbench.runtimes.graphs import captured
from archbench.runtimes.machine import Machine
from archbench.runtimes.suppression import Suppression
from archbench_zoo.heads.anchored import AnchoredHead


def to_input(
    canvases: Tensor,
    device: torch.device,
    memory_format: torch.memory_format,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """From bytes by picture, row, column and channel, to what a model takes: RGB in 0 to 1."""
    channels_first = canvases.to(device).permute(0, 3, 1, 2)
    return channels_first.to(dtype, memory_format=memory_format).div_(255)


def place(model: nn.Module, device: torch.device, memory_format: torch.memory_format) -> nn.Module:
    """Move `model` to the device. The memory format applies to the weights of 2D convolutions."""
    for parameter in model.to(device).parameters():
        if parameter.dim() == 4:
            parameter.data = parameter.data.to(memory_format=memory_format)
    return model


def _narrowed(model: nn.Module, dtype: torch.dtype) -> nn.Module:
    """Anchors stay whole: bf16 would move a side of 373 pixels."""
    anchors = {head: head.anchors for head in model.modules() if isinstance(head, AnchoredHead)}
    model.to(dtype)
    for head, sides in anchors.items():
        head.anchors = sides
    return model


class Prepared:
    """A model in evaluation mode, on its device and in its precision.
    Without `suppression` it detects nothing.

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
        model = model if machine.dtype == torch.float32 else _narrowed(model, machine.dtype)
        self.model: Any = place(model, machine.device, machine.memory_format).eval()
        self.size, self.machine, self.suppression, self.channels = size, machine, suppression, channels
        self._features: dict[int, Tensor] = {}  # by batch
        self._graphs: dict[int, Callable[[Tensor], Any]] = {}

    @torch.no_grad()  # not inference mode: a head may keep a grid from here for its next training step
    def detect(self, pictures: Sequence[Picture]) -> list[Detections]:
        canvases, placements = self._letterboxed(pictures)
        with self.machine.arithmetic():
            outputs = self.model(self._transferred(canvases))
        return self._suppressed(self._decoded(outputs), placements)

    @torch.inference_mode()
    def time(self, pictures: Sequence[Picture]) -> dict[str, float]:
        """Seconds: of the forward pass and, for a detector, of each step from pictures to boxes and of
        them all."""
        now = self.machine.now
        with self.machine.arithmetic():
            if self.suppression is None:
                return {"forward": self.machine.timed(partial(self.forward, self.inputs(pictures)))[1]}
            start = now()
            canvases, placements = self._letterboxed(pictures)
            boxed = now()
            inputs = self._transferred(canvases)
            sent = now()
            outputs, forward = self.machine.timed(partial(self.forward, inputs))
            passed = now()
            candidates = self._decoded(outputs)
            decoded = now()
            self._suppressed(candidates, placements)
            end = now()
        steps = {"letterbox": boxed - start, "transfer": sent - boxed, "forward": forward}
        return {**steps, "decode": decoded - passed, "nms": end - decoded, "pipeline": end - start}

    @torch.inference_mode()
    def time_layers(self, pictures: Sequence[Picture]) -> dict[str, float]:
        """The seconds of each of the model's stages. A GPU is waited for around each, which adds to them."""
        seconds: dict[str, float] = defaultdict(float)
        running, last = [ELSEWHERE], 0.0

        def switch(entered: str | None, *_: Any) -> None:
            nonlocal last
            seconds[running[-1]] += (now := self.machine.now()) - last
            last = now
            running.append(entered) if entered else running.pop()

        hooks = []
        for name, stage in stages(self.model).items():
            hooks.append(stage.register_forward_pre_hook(partial(switch, name)))
            hooks.append(stage.register_forward_hook(partial(switch, None)))
        try:
            inputs = self.inputs(pictures)
            with self.machine.arithmetic():
                last = self.machine.now()
                self.model(inputs)
                switch(None)
        finally:
            for hook in hooks:
                hook.remove()
        return dict(seconds)

    def forward(self, inputs: Tensor) -> Any:
        if not self.machine.cuda_graphs:
            return self.model(inputs)
        if len(inputs) not in self._graphs:
            self._graphs[len(inputs)] = captured(self.model, inputs)
        return self._graphs[len(inputs)](inputs)

    def inputs(self, pictures: Sequence[Picture]) -> Tensor:
        if self.channels == 3:
            return self._transferred(self._letterboxed(pictures)[0])
        if (batch := len(pictures)) not in self._features:
            features = torch.randn(
                batch, self.channels, self.size, self.size, generator=torch.Generator().manual_seed(0)
            )
            self._features[batch] = features.to(
                self.machine.device, self.machine.dtype, memory_format=self.machine.memory_format
            )
        return self._features[batch]

    @torch.no_grad()
    def settle(self, picture: Picture) -> None:
        """Give BatchNorm layers that were never trained the statistics of `picture`.

        With their initial ones, activations shrink or grow layer by layer until they are zero or infinite,
        and the time of such a pass says little about a trained model's.
        """

        def adopt(norm: Any, inputs: tuple[Tensor, ...]) -> None:
            variance, mean = torch.var_mean(inputs[0].float().transpose(0, 1).flatten(1), 1, correction=0)
            norm.running_mean.copy_(mean)
            norm.running_var.copy_(variance)

        hooks = [
            layer.register_forward_pre_hook(adopt)
            for layer in self.model.modules()
            if isinstance(layer, nn.BatchNorm2d) and layer.num_batches_tracked == 0
        ]
        if hooks:
            self.model(self.inputs([picture]))
        for hook in hooks:
            hook.remove()

    def _letterboxed(self, pictures: Sequence[Picture]) -> tuple[Picture, list[Placement]]:
        placements = [letterbox(picture, self.size) for picture in pictures]
        return np.stack(
            [where.draw(picture) for where, picture in zip(placements, pictures, strict=True)]
        ), placements

    def _transferred(self, canvases: Picture) -> Tensor:
        machine = self.machine
        return to_input(torch.from_numpy(canvases), machine.device, machine.memory_format, machine.dtype)

    def _decoded(self, outputs: Any) -> tuple[Tensor, Tensor]:
        """In fp32, since half precision cannot tell one pixel from the next."""
        if self.machine.dtype != torch.float32:
            outputs = tree_map_only(Tensor, lambda t: t.float() if t.is_floating_point() else t, outputs)
        return self.model.decode(outputs)

    def _suppressed(
        self, candidates: tuple[Tensor, Tensor], placements: Sequence[Placement]
    ) -> list[Detections]:
        assert self.suppression is not None
        results = []
        for boxes, scores, placement in zip(*candidates, placements, strict=True):
            rows = self.suppression(boxes, scores).cpu().numpy().astype(np.float64)
            found = placement.to_picture(rows[:, :4])
            inside = (found[:, 2:] > found[:, :2]).all(1)  # not wholly in the grey bars
            results.append(Detections(found[inside], rows[inside, 5].astype(np.int64), rows[inside, 4]))
        return results
