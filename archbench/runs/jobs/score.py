from dataclasses import asdict
from typing import Any

from safetensors.numpy import save

from archbench.accuracy import RESAMPLES
from archbench.models.fingerprint import fingerprint
from archbench.progress import Advance
from archbench.runs.context import Context
from archbench.runs.evaluation import evaluate
from archbench.runs.jobs.base import Job
from archbench.runs.jobs.train import TrainJob
from archbench.runs.rows import Subject
from archbench.runs.store import Record


class ScoreJob(Job):
    kind = "score"

    def __init__(
        self, context: Context, subject: Subject, title: str, training: TrainJob, fresh: bool
    ) -> None:
        super().__init__(context, title, fresh)
        self.training, self.subject, self.needs = training, subject, [training]

    def inputs(self) -> dict[str, Any]:
        context = self.context
        return {
            "model": self.subject.network,
            "weights": self.training.weights,
            "data": [context.digests["test"], context.dataset and context.dataset.classes],
            "rules": context.suite.accuracy.model_dump(),
            "conditions": [
                context.conditions["device"],
                context.conditions["runtime"],
                self.subject.row.precision,
            ],
            "code": fingerprint(["archbench.runs.evaluation"]),
        }

    def obstacle(self) -> str | None:
        return f"training failed: {self.training.error}" if self.training.error else None

    def estimate(self) -> float:
        return len(self.context.split("test")) * self.context.pass_seconds(self.subject)

    def work(self, advance: Advance) -> Record:
        context = self.context
        assert context.dataset is not None
        model = context.load(self.subject, self.training.weights)
        with self.context.machine.settings():
            scores, found = evaluate(
                model,
                self.subject.size,
                context.dataset,
                "test",
                context.suite.accuracy,
                context.machine.at(self.subject.row.precision),
                resamples=RESAMPLES,
                advance=advance,
            )
        return {**asdict(scores), "detections": context.store.keep("detections", save(vars(found)))}

    def look_up(self) -> bool:
        if (
            super().look_up()
            and self.record
            and not (self.context.store.root / self.record["detections"]).is_file()
        ):
            self.record = None
        return self.record is not None
