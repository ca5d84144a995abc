from typing import Any

from archbench import cost
from archbench.models.fingerprint import fingerprint
from archbench.progress import Advance
from archbench.runs.context import Context, versions
from archbench.runs.jobs.base import Job
from archbench.runs.rows import Subject
from archbench.runs.store import Record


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
