"""From the jobs' records to `Results`."""

from datetime import UTC, datetime
from typing import Any

import numpy as np
from pydantic_core import to_jsonable_python

from archbench.data import kitti
from archbench.data.dataset import Dataset
from archbench.results import DataSummary, Results, RowResult
from archbench.runs.jobs.cost import CostJob
from archbench.runs.jobs.latency import UNTRAINED_CANDIDATES, LatencyJob
from archbench.runs.jobs.score import ScoreJob
from archbench.runs.plan import Plan
from archbench.runs.request import STEPS
from archbench.runs.rows import Subject


def collect(plan: Plan) -> Results:
    context, suite, dataset = plan.context, plan.context.suite, plan.context.dataset
    lacks_data = dataset is None and any(subject.detector for subject in plan.subjects)
    conditions = {
        **context.conditions,
        "latency": {**suite.latency.model_dump(), "untrained_candidates": UNTRAINED_CANDIDATES},
        "accuracy": suite.accuracy.model_dump(),
        "train": context.recipe if dataset else None,
        "data": context.digests if dataset else None,
    }
    return Results(
        title=suite.title or (plan.origin.name if plan.origin.file else "Results"),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        command=plan.request.command(),
        accuracy_command=plan.request.command_with_data(suite.data.dataset == "kitti")
        if lacks_data
        else None,
        conditions=conditions,
        data=_summary(dataset) if dataset else None,
        paper=suite.paper,
        notes=departures(plan),
        rows=[_row(plan, subject) for subject in plan.subjects],
    )


def departures(plan: Plan) -> list[str]:
    """Where this run is not the one that the suite describes."""
    notes, suite, dataset = [], plan.context.suite, plan.context.dataset
    if dataset and not plan.intended_data:
        withheld = ", and no published mAP is shown" if any(row.published for row in suite.models) else ""
        notes.append(f"{dataset.name} is not KITTI, so it keeps its own classes and splits{withheld}.")
    elif dataset and suite.data.dataset == "kitti":
        count = sum(map(len, dataset.splits.values()))
        if count != kitti.PICTURES:
            notes.append(
                f"This run has {count:,} pictures where KITTI has {kitti.PICTURES:,}, "
                "so its mAP cannot be compared with one on KITTI."
            )
    if suite.paper and plan.request.overrides:
        notes.append(f"Changed from the paper's suite: {'; '.join(plan.request.overrides)}.")
    return notes


def _row(plan: Plan, subject: Subject) -> RowResult:
    values: dict[str, Any] = {}
    outcomes: dict[str, dict[str, Any]] = {}
    for job in plan.jobs:
        failure = {"error": job.error}
        if isinstance(job, LatencyJob) and subject.error is None:
            outcomes["latency"] = job.record[subject.name] if job.record else failure
        elif isinstance(job, CostJob) and job.subject is subject:
            outcomes["cost"] = job.record or failure
        elif isinstance(job, ScoreJob) and job.subject is subject:
            outcomes["accuracy"] = job.record or failure
            if trained := job.training.record:
                values["training"] = {**trained, "weights": str(plan.context.store.root / trained["weights"])}

    not_measured, errors = {}, {}
    for step in STEPS:
        outcome = outcomes.get(step, {})
        if step not in plan.request.only:
            not_measured[step] = "left out by --only"
        elif error := subject.error or outcome.get("error"):
            not_measured[step] = errors[step] = error
        elif outcome:
            values |= outcome
        else:
            not_measured[step] = subject.not_detector or "no dataset was given"

    published = subject.row.published
    if published and not plan.intended_data:
        published = published.model_copy(update={"map50": None})
    return RowResult(
        name=subject.name,
        model=subject.source.label,
        arguments=to_jsonable_python(subject.source.arguments, fallback=repr),
        size=subject.size,
        published=published,
        not_measured=not_measured,
        errors=errors,
        **values,
    )


def _summary(dataset: Dataset) -> DataSummary:
    boxes = {}
    for name, samples in dataset.splits.items():
        counts = np.bincount(
            np.concatenate([s.truth.labels for s in samples]), minlength=len(dataset.classes)
        )
        boxes[name] = dict(zip(dataset.classes, counts.tolist(), strict=True))
    return DataSummary(
        name=dataset.name,
        format=dataset.format,
        classes=list(dataset.classes),
        split_method=dataset.split_method,
        pictures={name: len(samples) for name, samples in dataset.splits.items()},
        boxes=boxes,
        problems=list(dataset.problems),
    )
