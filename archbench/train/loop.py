import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from archbench.data.dataset import Sample
from archbench.progress import Advance, unwatched
from archbench.runtimes.eager import place, to_input
from archbench.runtimes.machine import Machine
from archbench.suite.schema import Train
from archbench.train import checkpoint
from archbench.train.anchors import fit_anchors
from archbench.train.average import Average
from archbench.train.batches import Batches
from archbench.train.checkpoint import State
from archbench.train.schedule import batches_a_step, make_optimizer, tune
from archbench_zoo import Targets

TRAINING_FORMAT = torch.channels_last
CHECKPOINT_SECONDS = 60.0  # the least time between two checkpoints, each of which is four times the weights
STEPS_BETWEEN_LOOKS = 10  # reading the loss makes the processor wait for a GPU
PROBE_PIXELS = 8 * 160 * 160  # the most that a step which is only timed may hold on the CPU

Validate = Callable[[nn.Module], dict[str, float]]


class Trainer:
    def __init__(
        self, model: nn.Module, samples: Sequence[Sample], size: int, recipe: Train, machine: Machine
    ) -> None:
        self.model: Any = place(model, machine.device, TRAINING_FORMAT)
        self.recipe, self.machine = recipe, machine
        self.batches = Batches(samples, size, recipe, ahead=machine.on_gpu)
        self.bf16 = machine.training_precision(recipe.precision) == "bf16"
        self.optimizer = make_optimizer(model, recipe)
        if recipe.anchors == "kmeans":
            fit_anchors(model, samples, size)
        self.average = Average(model, recipe.ema)

    def fit(self, validate: Validate, saved: Path, advance: Advance = unwatched) -> State:
        """Train, going on from `saved` if it exists. The best epoch has the highest sum of `validate`."""
        state = (
            checkpoint.restore(saved, self.model, self.optimizer, self.average) if saved.exists() else State()
        )
        last_saved, standing, resumed = time.monotonic(), "", len(state.history)

        def tell(epochs: float, loss: float) -> None:
            detail = f"epoch {math.ceil(epochs)}/{self.recipe.epochs}, loss {loss:.2f}{standing}"
            advance((epochs - resumed) / (self.recipe.epochs - resumed), detail)

        for epoch in range(resumed + 1, self.recipe.epochs + 1):
            start = time.monotonic()
            entry: dict[str, Any] = {"epoch": epoch, "loss": self._epoch(epoch, tell)}
            if epoch % self.recipe.validate_every == 0 or epoch == self.recipe.epochs:
                best = sum(state.history[state.best_epoch - 1]["val"].values()) if state.best_epoch else -1
                with self.average.in_place():
                    entry["val"] = validate(self.model)
                    if sum(entry["val"].values()) >= best:
                        state.best_epoch, state.best_weights = epoch, checkpoint.snapshot(self.model)
                standing = f", val mAP@0.5 {entry['val']['map50']:.3f}"
            state.history.append({**entry, "seconds": time.monotonic() - start})
            if epoch < self.recipe.epochs and time.monotonic() - last_saved >= CHECKPOINT_SECONDS:
                checkpoint.save(saved, self.model, self.optimizer, self.average, state)
                last_saved = time.monotonic()
        return state

    def probe(self) -> float:
        """Estimate the seconds of one epoch from a few steps, which change the model."""
        whole = self.batches
        small = (
            whole.batch if self.machine.on_gpu else min(whole.batch, max(2, PROBE_PIXELS // whole.size**2))
        )
        trial = Batches(
            whole.samples, whole.size, self.recipe.model_copy(update={"batch": small}), ahead=whole.ahead
        )
        seconds = []
        for attempt in range(3):
            start = self.machine.now()
            self._backward(*next(trial.epoch(attempt)))
            middle = self.machine.now()
            self._step()
            seconds.append((middle - start) * whole.batch / small + self.machine.now() - middle)
        return min(seconds) * whole.per_epoch

    def _epoch(self, epoch: int, tell: Callable[[float, float], None]) -> float:
        per_epoch = self.batches.per_epoch
        self.model.train()
        torch.manual_seed(self.recipe.seed * 100_003 + epoch)  # for dropout
        total, mean, gathered = torch.zeros((), device=self.machine.device), 0.0, 0
        for done, (canvases, targets) in enumerate(self.batches.epoch(epoch), 1):
            step = (epoch - 1) * per_epoch + done - 1
            total += self._backward(canvases, targets)
            gathered += 1
            if gathered >= batches_a_step(self.recipe, step, per_epoch) or done == per_epoch:
                tune(self.optimizer, self.recipe, step, per_epoch)
                self._step()
                gathered = 0
            if (done - 1) % STEPS_BETWEEN_LOOKS == 0 or done == per_epoch:
                mean = total.item() / done
                if not math.isfinite(mean):
                    raise FloatingPointError(f"the loss became {mean} in epoch {epoch}; try a lower train.lr")
            tell((step + 1) / per_epoch, mean)
        return mean

    def _step(self) -> None:
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.average.update()

    def _backward(self, canvases: Tensor, targets: Targets) -> Tensor:
        device = self.machine.device
        with torch.autocast(device.type, torch.bfloat16, enabled=self.bf16):
            outputs = self.model(to_input(canvases, device, TRAINING_FORMAT))
        loss = self.model.loss(outputs, Targets(*(part.to(device) for part in targets)))
        loss.backward()
        return loss.detach()
