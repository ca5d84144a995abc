"""A whole suite through the gate."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from archbench.errors import InputError, suggest
from archbench.gate import decision
from archbench.gate.checkout import Trees, export
from archbench.gate.outcome import GateResult, GateRow
from archbench.gate.trial import Trial
from archbench.gate.worker import Order
from archbench.latency.watch import HostWatch
from archbench.progress import Progress
from archbench.suite.load import load
from archbench.suite.origin import Origin
from archbench.suite.rows import Entry, expand, is_pattern
from archbench.suite.schema import NO_MODEL, Budget, Limits, Suite


def gate(source: str, base: str, overrides: Sequence[str], progress: Progress) -> GateResult:
    suite, origin = load(source, overrides)
    entries = _rows(suite, origin)
    known = {name for entry in entries for name in (entry.name, entry.label)}
    for name in suite.gate.models.keys() - known:
        raise InputError(
            f"{origin.place('gate', 'models', name)}: there is no row {name!r}. {suggest(name, known)}"
        )

    rows: list[GateRow] = []
    conditions: dict[str, Any] = {}
    with tempfile.TemporaryDirectory(prefix="archbench-base-") as scratch:
        trees = export(Path(source).parent if Path(source).is_file() else Path(), base, Path(scratch))
        watch = HostWatch(0)
        for entry in entries:
            keys = {**entry.keys, "imports": ("imports",)}
            folders = {name: origin.folder(*key).resolve() for name, key in keys.items()}
            order = Order(trees, suite, entry, folders, Path(scratch, ".exports"), Path.cwd())
            with progress.task(entry.name) as advance:
                trial = Trial(order, *_limits(suite, entry), advance)
                try:
                    rows.append(trial.run())
                except InputError as error:
                    raise InputError(f"{origin.place(*entry.key, 'model')}: {error}") from None
            conditions = conditions or trial.facts.get("head", {}).get("conditions", {})
            progress.say(f"{entry.name}: {rows[-1].verdict}")
        watch.threads = conditions.get("threads", 0)
        rows += _gone(trees, origin, overrides, {entry.name for entry in entries})

    verdicts = [row.verdict for row in rows if row.verdict in ("pass", "fail", "inconclusive")]
    warnings = watch.warnings()
    if all(row.verdict == "skipped" for row in rows):
        raise InputError(
            f"No model of {origin.name} has its code in {trees.head}, so both sides would run the same "
            "installed files. Name your own as path/to/file.py:callable."
        )
    if not verdicts:
        warnings.append("No model is in both revisions, so nothing was compared.")
    return GateResult(
        verdict=decision.worst(verdicts or ["inconclusive"]),
        base=base,
        commit=trees.commit,
        metric=suite.gate.metric,
        conditions=conditions,
        warnings=warnings,
        rows=rows,
    )


def _rows(suite: Suite, origin: Origin) -> list[Entry]:
    """Models are timed with the weights that their builders give them."""

    def matching(pattern: str, settings: Mapping[str, Any]) -> list[str] | None:
        if not is_pattern(pattern):
            return None
        from archbench.models import registry  # which imports torch

        return registry.matching(pattern, settings)

    entries = [row for row in expand(suite, origin, matching) if row.model != NO_MODEL]
    return [replace(row, weights=None, detections=None) for row in entries]


def _limits(suite: Suite, entry: Entry) -> tuple[Limits, Budget]:
    """A row's own win over those of its model in a grid, and those over the suite's."""
    layers = [suite.gate, *filter(None, map(suite.gate.models.get, (entry.label, entry.name)))]
    limits: dict[str, Any] = {}
    budget = suite.budget.limits.model_dump()
    for layer in layers:
        limits |= {
            key: value for key in ("limit", "params", "macs") if (value := getattr(layer, key)) is not None
        }
        budget |= layer.budget.model_dump(exclude_none=True)
    return Limits.model_construct(**limits), Budget(**budget)


def _gone(trees: Trees, origin: Origin, overrides: Sequence[str], present: set[str]) -> list[GateRow]:
    """The rows that the base revision's own copy of the suite had. One that cannot be read has none."""
    try:
        earlier = _rows(*load(trees.in_base(origin.file), overrides)) if origin.file else []
    except InputError:
        return []
    reasons = ["The suite no longer has it."]
    return [
        GateRow(name=row.name, verdict="gone", reasons=reasons) for row in earlier if row.name not in present
    ]
