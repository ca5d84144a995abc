import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from archbench.models.weights import Origin, serialised
from archbench.progress import Advance
from archbench.results import Training
from archbench.runs.context import Context, versions
from archbench.runs.evaluation import evaluate
from archbench.runs.jobs.base import Job
from archbench.runs.rows import Subject
from archbench.runs.store import Record
from archbench.suite.schema import Accuracy
from archbench.train import TRAINING_FORMAT, Trainer, anchors_of, finished_epochs

# Raise it when a change to the loop or the augmentation changes what a recipe trains. The other jobs hash
# their own code, but a mere rearrangement of ours must not throw away days of training.
TRAINING_METHOD = 2
VALIDATION = Accuracy(protocol="coco", score_threshold=0.001, nms_iou=0.5, max_detections=100)


class TrainJob(Job):
    kind = "train"

    def __init__(self, context: Context, subject: Subject, repeat: int, fresh: bool) -> None:
        self.subject = subject
        self.recipe = subject.row.train.model_copy(update={"seed": subject.row.train.seed + repeat})
        self.title = subject.name + (f", seed {self.recipe.seed}" if context.suite.seeds > 1 else "")
        super().__init__(context, self.title, fresh)

    @property
    def weights(self) -> str | None:
        return self.record["weights"] if self.record else None

    @property
    def _classes(self) -> list[str]:
        return list(self.context.dataset.classes) if self.context.dataset else []

    def inputs(self) -> dict[str, Any]:
        context = self.context
        return {
            "model": self.subject.identity,
            "data": [context.digests["train"], context.digests["val"], self._classes],
            "recipe": context.recipe(self.recipe),
            "method": TRAINING_METHOD,
        }

    def look_up(self) -> bool:
        if super().look_up() and not (self.context.store.root / str(self.weights)).is_file():
            self.record = None
        return self.record is not None

    def run(self, advance: Advance) -> None:
        if self.fresh:
            self._checkpoint.unlink(missing_ok=True)
        super().run(advance)
        self._checkpoint.unlink(missing_ok=True)

    @property
    def _checkpoint(self) -> Path:
        return self.context.store.path("checkpoints", self.inputs(), ".safetensors")

    def _trainer(self) -> Trainer:
        context, subject = self.context, self.subject
        return Trainer(
            subject.build(self.recipe.seed),
            context.split("train"),
            subject.size,
            self.recipe,
            context.machine,
        )

    def estimate(self) -> float:
        recipe, known = self.recipe, self.context.epoch_seconds
        if (kind := (self.subject.network, recipe.batch)) not in known:
            known[kind] = self._trainer().probe()
        validation = len(self.context.split("val")) * self.context.pass_seconds(self.subject)
        epochs = recipe.epochs - (0 if self.fresh else finished_epochs(self._checkpoint))
        return epochs * known[kind] + math.ceil(epochs / recipe.validate_every) * validation

    def _validate(self, model: nn.Module) -> dict[str, float]:
        """By fixed rules, so that the suite's can change without retraining."""
        assert self.context.dataset is not None
        machine = replace(self.context.machine, memory_format=TRAINING_FORMAT)
        scores, _ = evaluate(model, self.subject.size, self.context.dataset, "val", VALIDATION, machine)
        return {"map50": scores.map50, "map50_95": scores.map50_95}

    def work(self, advance: Advance) -> Record:
        trainer = self._trainer()
        with self.context.machine.settings():
            state = trainer.fit(self._validate, self._checkpoint, advance)
        source = self.subject.source
        origin = Origin(source.label, dict(source.arguments), self.subject.size, self._classes)
        weights = self.context.store.keep("weights", serialised(state.best_weights, origin))
        return Training(
            weights=weights,
            best_epoch=state.best_epoch,
            seconds=sum(epoch["seconds"] for epoch in state.history),
            history=state.history,
            anchors=anchors_of(trainer.model),
            device=self.context.conditions["device_name"],
            versions=versions(),
        ).model_dump()
