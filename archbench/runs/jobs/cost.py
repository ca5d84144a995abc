from typing import Any

from archbench.models.fingerprint import fingerprint
from archbench.progress import Advance
from archbench.runs.context import Context, versions
from archbench.runs.jobs.base import Job
from archbench.runs.rows import Subject
from archbench.runs.store import Record


class CostJob(Job):
    kind = "cost"

    def __init__(self, context: Context, subject: Subject, fresh: bool, remark: str = "") -> None:
        super().__init__(context, [subject], subject.name + remark, fresh)
        self.subject = subject

    def inputs(self) -> dict[str, Any]:
        return {
            "model": self.subject.network,
            "versions": versions(),
            "code": fingerprint(["archbench.cost", "archbench.runs.rows"]),
        }

    def estimate(self) -> float:
        return 1.0 if self.subject.source.in_zoo else 0.5 + 6 * self.context.pass_seconds(self.subject)

    def work(self, advance: Advance) -> Record:
        return self.subject.cost().model_dump()
