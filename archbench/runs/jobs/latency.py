import hashlib
import platform
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from archbench import latency
from archbench.errors import MODEL_FAILURES, describe
from archbench.models.fingerprint import fingerprint
from archbench.progress import Advance
from archbench.results import Speed
from archbench.runs.context import Context
from archbench.runs.jobs.base import Job
from archbench.runs.jobs.train import TrainJob
from archbench.runs.rows import Subject
from archbench.runs.store import Record
from archbench.runtimes.eager import Prepared
from archbench.runtimes.suppression import Suppression

UNTRAINED_CANDIDATES = 100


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

    def _weights(self) -> dict[str, str]:
        """By row. Empty unless every detector is trained, since the work of NMS depends on the weights."""
        trained = {name: job.weights for name, job in self.trainings.items() if job.weights}
        return trained if all(s.name in trained for s in self.subjects if s.detector) else {}

    def inputs(self) -> dict[str, Any]:
        context, weights = self.context, self._weights()
        return {
            "rows": [[s.name, s.network, weights.get(s.name)] for s in self.subjects],
            "conditions": context.conditions,
            "machine": [hashlib.sha256(platform.node().encode()).hexdigest(), str(context.machine.device)],
            "settings": [context.suite.latency.model_dump(), context.suite.accuracy.model_dump()],
            "picture": hashlib.sha256(context.picture.tobytes()).hexdigest(),
            "code": fingerprint(["archbench.latency", "archbench.runtimes.eager"]),
        }

    def _timed(self) -> dict[str, Subject]:
        """For each row, the first that is the same network with the same weights. Only those are timed."""
        first: dict[tuple[str, str | None], Subject] = {}
        weights = self._weights()
        return {s.name: first.setdefault((s.network, weights.get(s.name)), s) for s in self.subjects}

    @property
    def _distinct(self) -> list[Subject]:
        return [subject for name, subject in self._timed().items() if subject.name == name]

    @property
    def _budget(self) -> float:
        return self.context.suite.latency.seconds * len(self._distinct)

    def estimate(self) -> float:
        a_round = 0.0
        for subject in self._distinct:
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
        prepared = Prepared(
            model,
            subject.size,
            context.machine,
            suppression if subject.detector else None,
            subject.source.channels,
        )
        if not weights:
            prepared.settle(context.picture)
        return lambda: prepared.time(context.picture)

    def work(self, advance: Advance) -> Record:
        trials, samples = {}, {}
        weights = self._weights()
        for subject in self._distinct:
            try:
                trials[subject.name] = self._trial(subject, weights.get(subject.name))
            except MODEL_FAILURES as error:
                samples[subject.name] = latency.Sampled(error=describe(error))
        with self.context.machine.settings():  # again, in case a builder has changed one
            samples |= latency.sample(trials, self._budget, advance)

        record: Record = {}
        leaders: dict[str, str] = {}
        for name, subject in self._timed().items():
            if (sampled := samples[subject.name]).error:
                record[name] = {"error": sampled.error}
                continue
            leader = leaders.setdefault(subject.network, name)
            milliseconds = _with_forward(sampled.milliseconds, samples[leader].milliseconds["forward"])
            timings = {stage: latency.summarise(values) for stage, values in milliseconds.items()}
            record[name] = Speed(
                latency_ms=timings["forward"],
                pipeline_ms=timings.get("pipeline"),
                fps=1000 / timings.get("pipeline", timings["forward"]).median,
                timed_weights="trained" if name in weights else "untrained",
                timed_at=datetime.now(UTC).isoformat(timespec="seconds"),
                samples_ms=milliseconds,
                forward_shared_with=None if leader == name else leader,
            ).model_dump()
        return record

    def look_up(self) -> bool:
        if super().look_up() and any("error" in row for row in (self.record or {}).values()):
            self.record = None  # a failure may pass, so it is tried again
        return self.record is not None


def _with_forward(own: dict[str, list[float]], forward: list[float]) -> dict[str, list[float]]:
    """A row's samples with its network's forward pass. What comes after depends on its own weights."""
    return {
        stage: [
            total - mine + shared for total, mine, shared in zip(values, own["forward"], forward, strict=True)
        ]
        if own["forward"] is not forward
        else values
        for stage, values in own.items()
    }
