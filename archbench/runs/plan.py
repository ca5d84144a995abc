"""From a request to jobs. All bad input is found here, before any long work."""

from dataclasses import dataclass, field
from pathlib import Path

from archbench.errors import InputError
from archbench.files import check_writable
from archbench.models.source import DEFAULT_CLASSES
from archbench.progress import Progress
from archbench.runs import datasets
from archbench.runs.context import Context
from archbench.runs.jobs.base import Job
from archbench.runs.jobs.cost import CostJob
from archbench.runs.jobs.latency import LatencyJob
from archbench.runs.jobs.score import ScoreJob
from archbench.runs.jobs.train import TrainJob
from archbench.runs.request import Request
from archbench.runs.rows import Roster, Subject
from archbench.runs.store import Store
from archbench.runtimes.machine import Machine
from archbench.suite.load import load
from archbench.suite.origin import Origin
from archbench.suite.rows import expand


@dataclass
class PlannedRow:
    subject: Subject
    counted: Subject | None  # its model as its paper counted it
    cost: CostJob | None = None
    paper_cost: CostJob | None = None
    scores: list[ScoreJob] = field(default_factory=list)  # one for each seed


@dataclass
class Plan:
    request: Request
    origin: Origin
    context: Context
    intended_data: bool  # false with another dataset than the suite's classes and published mAP are for
    rows: list[PlannedRow]
    jobs: list[Job]
    out: Path

    @property
    def subjects(self) -> list[Subject]:
        return [row.subject for row in self.rows]

    @property
    def pending(self) -> list[Job]:
        return [job for job in self.jobs if job.record is None]


def plan(request: Request, progress: Progress, *, dry: bool = False) -> Plan:
    suite, origin = load(request.suite, request.overrides)
    entries = expand(suite, origin)
    if request.device is not None:
        suite = suite.model_copy(
            update={"conditions": suite.conditions.model_copy(update={"device": request.device})}
        )
    machine = Machine.choose(suite.conditions)
    for entry in entries:
        machine.at(entry.precision)
    out = request.out or Path("reports") / origin.name
    check_writable("--out", out)
    check_writable("--store", request.store)

    roster = Roster(origin)
    with machine.settings():
        classes = request.classes or len(suite.data.classes or ()) or DEFAULT_CLASSES
        roster.subjects(entries, classes)  # before the dataset, which may take long to fetch and check
        dataset, intended = datasets.obtain(request, suite.data, origin, progress, dry=dry)
        classes = len(dataset.classes) if dataset else classes
        rows = [
            PlannedRow(subject, roster.as_published(subject.row, suite.paper, classes))
            for subject in roster.subjects(entries, classes)
        ]
    for subject in (row.subject for row in rows):
        if dataset and subject.detector and subject.row.arguments.get("num_classes", classes) != classes:
            with roster.at(subject.row):
                raise InputError(f"the dataset has {classes} classes; remove `num_classes` from the row.")

    context = Context(suite, machine, Store(request.store), dataset)
    jobs = _jobs(request, context, [row for row in rows if row.subject.error is None])
    return Plan(request, origin, context, intended, rows, jobs, out)


def _jobs(request: Request, context: Context, rows: list[PlannedRow]) -> list[Job]:
    """In the order of running, with those that the store holds already done. Latency is last, and alone."""
    fresh = {*request.fresh, *(("train", "score") if "accuracy" in request.fresh else ())}
    jobs: list[Job] = [*(_cost_jobs(context, rows, "cost" in fresh) if "cost" in request.only else ())]
    trainings: dict[str, TrainJob] = {}
    distinct: dict[str, TrainJob] = {}
    detectors = [row for row in rows if context.dataset and row.subject.detector]
    # Every row's first seed comes before any row's second.
    for repeat in range(context.suite.seeds if "accuracy" in request.only else 1):
        for row in detectors:
            own = TrainJob(context, row.subject, repeat, "train" in fresh)
            training = distinct.setdefault(
                repr(own.inputs()), own
            )  # rows may differ only in how they are run
            if "accuracy" in request.only:
                row.scores.append(ScoreJob(context, row.subject, own.title, training, "score" in fresh))
                jobs += [*([own] if own is training else []), row.scores[-1]]
            if repeat == 0 and ("accuracy" in request.only or training.look_up()):
                trainings[row.subject.name] = training
    if "latency" in request.only and rows:
        jobs.append(LatencyJob(context, [row.subject for row in rows], trainings, "latency" in fresh))
    for job in jobs:
        job.look_up()
    return jobs


def _cost_jobs(context: Context, rows: list[PlannedRow], fresh: bool) -> list[CostJob]:
    """One for each network, however many rows it serves."""
    jobs: dict[str, CostJob] = {}
    for row in rows:
        row.cost = jobs.setdefault(row.subject.network, CostJob(context, row.subject, fresh))
    for row in rows:
        if row.counted and row.counted.error is None:
            job = CostJob(context, row.counted, fresh, ", as its paper counted")
            row.paper_cost = jobs.setdefault(row.counted.network, job)
    return list(jobs.values())
