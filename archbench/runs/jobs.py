"""The four kinds of job. Each says what its result depends on, how long it should take, and does the work."""

import hashlib
import platform
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from typing import Any

from archbench import cost, latency
from archbench.errors import MODEL_FAILURES, describe
from archbench.models.fingerprint import fingerprint
from archbench.progress import Advance
from archbench.results import Speed, Training
from archbench.runs.context import Context, versions
from archbench.runs.rows import Subject
from archbench.runs.store import Record
from archbench.runtimes.eager import Prepared
from archbench.runtimes.suppression import Suppression
from archbench.train import Trainer

# Raise it when a change to the loop or the augmentation changes what a recipe trains. The other jobs hash
# their own code, but a mere rearrangement of ours must not throw away days of training.
TRAINING_METHOD = 1
UNTRAINED_CANDIDATES = 100


class Job(ABC):
    kind: str
    needs: Sequence["TrainJob"] = ()
    record: Record | None = None
    error: str | None = None
    seconds = 0.0  # estimated

    def __init__(self, context: Context, label: str, fresh: bool) -> None:
        self.context, self.label, self.fresh = context, f"{self.kind} {label}", fresh

    @abstractmethod
    def inputs(self) -> dict[str, Any]:
        """All that the result depends on. Asked only once the jobs that this one needs have ended."""

    @abstractmethod
    def estimate(self) -> float: ...

    @abstractmethod
    def work(self, advance: Advance) -> Record: ...

    def look_up(self) -> bool:
        """Take the record from the store, if it is there and may be used."""
        if self.record is None and not self.fresh and all(job.record or job.error for job in self.needs):
            self.record = self.context.store.read(self.kind, self.inputs())
        return self.record is not None

    def run(self, advance: Advance) -> None:
        record = self.work(advance)
        self.context.store.write(self.kind, self.inputs(), record)
        self.record = record


class CostJob(Job):
    kind = "cost"

    def __init__(self, context: Context, subject: Subject, fresh: bool) -> None:
        super().__init__(context, subject.name, fresh)
        self.subject = subject

    def inputs(self) -> dict[str, Any]:
        return {
            "model": self.subject.identity,
            "versions": versions(),
            "code": fingerprint(["archbench.cost"]),
        }

    def estimate(self) -> float:
        return 0.5 + 6 * self.context.pass_seconds(self.subject)

    def work(self, advance: Advance) -> Record:
        return cost.count(self.subject.build, self.subject.size).model_dump()


class TrainJob(Job):
    kind = "train"

    def __init__(self, context: Context, subject: Subject, fresh: bool) -> None:
        super().__init__(context, subject.name, fresh)
        self.subject = subject

    @property
    def weights(self) -> str | None:
        return self.record["weights"] if self.record else None

    def inputs(self) -> dict[str, Any]:
        context = self.context
        return {
            "model": self.subject.identity,
            "data": [context.digests["train"], context.digests["val"]],
            "recipe": context.recipe,
            "method": TRAINING_METHOD,
        }

    def look_up(self) -> bool:
        if super().look_up() and not (self.context.store.root / str(self.weights)).is_file():
            self.record = None
        return self.record is not None

    def _trainer(self) -> Trainer:
        context, subject = self.context, self.subject
        return Trainer(
            subject.build(), context.split("train"), subject.size, context.suite.train, context.machine
        )

    def estimate(self) -> float:
        recipe = self.context.suite.train
        validation = len(self.context.split("val")) * self.context.pass_seconds(self.subject)
        return (
            recipe.epochs * self._trainer().probe() + -(-recipe.epochs // recipe.validate_every) * validation
        )

    def work(self, advance: Advance) -> Record:
        checkpoint = self.context.store.path("checkpoints", self.inputs(), ".safetensors")
        if self.fresh:
            checkpoint.unlink(missing_ok=True)
        trainer = self._trainer()
        with self.context.machine.settings():
            state = trainer.fit(partial(self.context.validate, size=self.subject.size), checkpoint, advance)
        weights = self.context.store.save_weights(state.best_weights)
        checkpoint.unlink(missing_ok=True)
        return Training(
            weights=weights,
            best_epoch=state.best_epoch,
            seconds=sum(epoch["seconds"] for epoch in state.history),
            history=state.history,
            device=self.context.conditions["device_name"],
            versions=versions(),
        ).model_dump()


class ScoreJob(Job):
    kind = "score"

    def __init__(self, context: Context, training: TrainJob, fresh: bool) -> None:
        super().__init__(context, training.subject.name, fresh)
        self.training, self.subject, self.needs = training, training.subject, [training]

    def inputs(self) -> dict[str, Any]:
        context = self.context
        return {
            "model": self.subject.identity,
            "weights": self.training.weights,
            "data": [context.digests["test"], context.dataset and context.dataset.classes],
            "rules": context.suite.accuracy.model_dump(),
            "conditions": [context.conditions[name] for name in ("device", "runtime", "precision")],
            "code": fingerprint(["archbench.accuracy", "archbench.runtimes.eager"]),
        }

    def estimate(self) -> float:
        return len(self.context.split("test")) * self.context.pass_seconds(self.subject)

    def work(self, advance: Advance) -> Record:
        model = self.context.load(self.subject, self.training.weights)
        with self.context.machine.settings():
            return asdict(self.context.test(model, self.subject.size, advance))


class LatencyJob(Job):
    """All rows together. Its record has, under each row's name, a `Speed` or an error."""

    kind = "latency"

    def __init__(
        self, context: Context, subjects: Sequence[Subject], trainings: Mapping[str, TrainJob], fresh: bool
    ) -> None:
        super().__init__(
            context, f"of {len(subjects)} rows, in turn" if subjects[1:] else subjects[0].name, fresh
        )
        self.subjects, self.trainings, self.needs = subjects, trainings, list(trainings.values())

    def _weights(self) -> list[str | None]:
        """Trained weights only if every detector has them, since the work of NMS depends on the weights."""
        weights = [job.weights if (job := self.trainings.get(s.name)) else None for s in self.subjects]
        whole = all(name for name, subject in zip(weights, self.subjects, strict=True) if subject.detector)
        return weights if whole else [None] * len(weights)

    def inputs(self) -> dict[str, Any]:
        context = self.context
        return {
            "rows": [
                [s.name, s.identity, weights]
                for s, weights in zip(self.subjects, self._weights(), strict=True)
            ],
            "conditions": context.conditions,
            "machine": [hashlib.sha256(platform.node().encode()).hexdigest(), str(context.machine.device)],
            "settings": [context.suite.latency.model_dump(), context.suite.accuracy.model_dump()],
            "picture": hashlib.sha256(context.picture.tobytes()).hexdigest(),
            "code": fingerprint(["archbench.latency", "archbench.runtimes.eager"]),
        }

    @property
    def _budget(self) -> float:
        return self.context.suite.latency.seconds * len(self.subjects)

    def estimate(self) -> float:
        a_round = 0.0
        for subject in self.subjects:
            with suppress(*MODEL_FAILURES):  # the job itself reports a model that fails
                a_round += 2 * self.context.pass_seconds(subject)
        return a_round * (4 + latency.expected_rounds(a_round, self._budget))

    def _trial(self, subject: Subject, weights: str | None) -> latency.Trial:
        context, rules = self.context, self.context.suite.accuracy
        candidates = None if weights else UNTRAINED_CANDIDATES
        suppression = Suppression(
            context.suite.latency.score_threshold, rules.nms_iou, rules.max_detections, candidates
        )
        model = context.load(subject, weights)
        prepared = Prepared(model, subject.size, context.machine, suppression if subject.detector else None)
        if not weights:
            prepared.settle(context.picture)
        return lambda: prepared.time(context.picture)

    def work(self, advance: Advance) -> Record:
        trials, record = {}, {}
        weights = dict(zip((subject.name for subject in self.subjects), self._weights(), strict=True))
        for subject in self.subjects:
            try:
                trials[subject.name] = self._trial(subject, weights[subject.name])
            except MODEL_FAILURES as error:
                record[subject.name] = {"error": describe(error)}
        with self.context.machine.settings():  # again, in case a builder has changed one
            samples = latency.sample(trials, self._budget, advance)
        for name, sampled in samples.items():
            if sampled.error:
                record[name] = {"error": sampled.error}
                continue
            timings = {stage: latency.summarise(values) for stage, values in sampled.milliseconds.items()}
            record[name] = Speed(
                latency_ms=timings["forward"],
                pipeline_ms=timings.get("pipeline"),
                fps=1000 / timings.get("pipeline", timings["forward"]).median,
                timed_weights="trained" if weights[name] else "untrained",
                timed_at=datetime.now(UTC).isoformat(timespec="seconds"),
                samples_ms=sampled.milliseconds,
            ).model_dump()
        return record

    def look_up(self) -> bool:
        if super().look_up() and any("error" in row for row in (self.record or {}).values()):
            self.record = None  # a failure may pass, so it is tried again
        return self.record is not None
