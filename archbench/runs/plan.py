"""From a request to jobs. All bad input is found here, before any long work."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from archbench.errors import InputError
from archbench.models.source import DEFAULT_CLASSES, resolve
from archbench.progress import Progress
from archbench.runs import datasets
from archbench.runs.context import Context
from archbench.runs.jobs.base import Job
from archbench.runs.jobs.cost import CostJob
from archbench.runs.jobs.latency import LatencyJob
from archbench.runs.jobs.score import ScoreJob
from archbench.runs.jobs.train import TrainJob
from archbench.runs.request import Request, check_writable
from archbench.runs.rows import Subject
from archbench.runs.store import Store
from archbench.runtimes.machine import Machine
from archbench.suite.load import Origin, load


@dataclass
class Plan:
    request: Request
    origin: Origin
    context: Context
    intended_data: bool  # false with another dataset than the suite's classes and published mAP are for
    subjects: list[Subject]
    jobs: list[Job]
    out: Path

    @property
    def pending(self) -> list[Job]:
        return [job for job in self.jobs if job.record is None]


def plan(request: Request, progress: Progress, *, dry: bool = False) -> Plan:
    suite, origin = load(request.suite, request.overrides)
    if request.device is not None:
        suite = suite.model_copy(
            update={"conditions": suite.conditions.model_copy(update={"device": request.device})}
        )
    machine = Machine.choose(suite.conditions)
    out = request.out or Path("reports") / origin.name
    check_writable("--out", out)
    check_writable("--store", request.store)

    @contextmanager
    def at_row(index: int) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            place = f"{origin.place('models', index, 'model')}: " if origin.file else ""
            raise InputError(f"{place}{error}") from error.__cause__

    def examined(classes: int) -> list[Subject]:
        subjects = []
        for index, (row, source) in enumerate(zip(suite.models, sources, strict=True)):
            size = row.size or suite.conditions.size
            subjects.append(Subject(row, source.with_classes(classes), size, suite.train.seed))
            with at_row(index):
                subjects[-1].examine()
        return subjects

    with machine.settings():
        sources = []
        for index, row in enumerate(suite.models):
            with at_row(index):
                sources.append(resolve(row.model, row.arguments, origin.folder("models", index, "model")))
        classes = request.classes or len(suite.data.classes or ()) or DEFAULT_CLASSES
        subjects = examined(classes)  # before the dataset, which may take long to fetch and check
        dataset, intended = datasets.obtain(request, suite.data, origin, progress, dry=dry)
        if dataset and len(dataset.classes) != classes:
            classes = len(dataset.classes)
            subjects = examined(classes)
    for index, subject in enumerate(subjects):
        if dataset and subject.detector and subject.row.arguments.get("num_classes", classes) != classes:
            with at_row(index):
                raise InputError(f"the dataset has {classes} classes; remove `num_classes` from the row.")

    context = Context(suite, machine, Store(request.store), dataset)
    jobs = _jobs(request, context, [subject for subject in subjects if subject.error is None])
    return Plan(request, origin, context, intended, subjects, jobs, out)


def _jobs(request: Request, context: Context, subjects: list[Subject]) -> list[Job]:
    """In the order of running, with those that the store holds already done. Latency is last, and alone."""
    fresh = {*request.fresh, *(("train", "score") if "accuracy" in request.fresh else ())}
    jobs: list[Job] = []
    if "cost" in request.only:
        jobs += [CostJob(context, subject, "cost" in fresh) for subject in subjects]
    trainings = {}
    for subject in subjects:
        if context.dataset and subject.detector:
            training = TrainJob(context, subject, "train" in fresh)
            if "accuracy" in request.only:
                jobs += [training, ScoreJob(context, training, "score" in fresh)]
            if "accuracy" in request.only or training.look_up():
                trainings[subject.name] = training
    if "latency" in request.only and subjects:
        jobs.append(LatencyJob(context, subjects, trainings, "latency" in fresh))
    for job in jobs:
        job.look_up()
    return jobs
