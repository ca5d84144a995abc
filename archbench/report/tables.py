"""The tables of measured and published figures."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from archbench.report.blocks import NOT_MEASURED, Cell, Column, Table
from archbench.report.metrics import FLOPS, FPS, MAP50, MAP50_95, PARAMS, Metric
from archbench.results import Results, RowResult, Timing

PROTOCOLS = {"coco": "COCO (101 points)", "voc": "Pascal VOC (all points)", "voc07": "VOC07 (11 points)"}
STEPS = {"cost": "Cost", "latency": "Latency", "accuracy": "mAP"}


def text_column(title: str, texts: Iterable[str]) -> Column:
    return Column(title, [Cell(text) for text in texts], numeric=False)


def count_column(title: str, counts: Iterable[int | None]) -> Column:
    return Column(title, [Cell(NOT_MEASURED, absent=True) if n is None else Cell(f"{n:,}") for n in counts])


def _names(rows: Sequence[RowResult]) -> list[Column]:
    """A condition that rows vary is a column."""
    sizes = [count_column("Size", (row.size for row in rows))] if len({row.size for row in rows}) > 1 else []
    return [text_column("Model", (row.name for row in rows)), *sizes]


def input_size(results: Results) -> str:
    return ", ".join(f"{size}×{size}" for size in sorted({row.size for row in results.rows}))


def main_table(results: Results, *, accuracy: bool = True) -> Table:
    rows, conditions = results.rows, results.conditions
    threads = f", threads: {conditions['threads']}" if conditions["device"] == "cpu" else ""
    notes = [
        f"Input {input_size(results)}, {conditions['precision']}, batch {conditions['batch']}, "
        f"on {conditions['device_name']}{threads}."
    ]
    if results.data and any(row.map50 is not None for row in rows):
        notes.append(
            f"mAP is by the {PROTOCOLS[conditions['accuracy']['protocol']]} protocol, on "
            f"{results.data.pictures['test']:,} test pictures of {results.data.name}, after "
            f"one training a row (epochs: {conditions['train']['epochs']}). "
            "Another seed would give other figures."
        )
    if any(row.pipeline_ms for row in rows):
        notes.append("FPS is 1000 over the median milliseconds from picture to boxes.")
    if plain := [row.name for row in rows if row.latency_ms and not row.pipeline_ms]:
        notes.append(f"FPS is of the forward pass alone for what detects nothing: {', '.join(plain)}.")
    columns = [
        metric.column(rows) for metric in (*((MAP50, MAP50_95) if accuracy else ()), FPS, PARAMS, FLOPS)
    ]
    if any(cell.best for column in columns for cell in column.cells):
        notes.append("Bold marks the best value, and any FPS whose 95% interval overlaps the best one's.")
    return Table(
        results.title,
        [*_names(rows), *columns],
        [*notes, *results.notes, *_gaps(rows, accuracy), *_uncounted(rows)],
    )


def _gaps(rows: Sequence[RowResult], accuracy: bool) -> Iterator[str]:
    gaps = defaultdict(list)
    for row in rows:
        for step, reason in row.not_measured.items():
            if accuracy or step != "accuracy":
                gaps[STEPS[step], "failed" if step in row.errors else "was not measured", reason].append(
                    row.name
                )
    for (step, verb, reason), names in gaps.items():
        which = "" if len(names) == len(rows) else f" for {', '.join(names)}"
        yield f"{step} {verb}{which}: {reason.rstrip('.')}."


def _uncounted(rows: Sequence[RowResult]) -> Iterator[str]:
    for row in rows:
        if row.uncounted:
            operators = ", ".join(row.uncounted)
            yield f"The MACs of {row.name} leave out operators that have no formula: {operators}."


def cost_table(results: Results) -> Table | None:
    if not (rows := [row for row in results.rows if row.macs is not None]):
        return None
    columns = [
        count_column("Parameters", (row.params for row in rows)),
        count_column("MACs", (row.macs for row in rows)),
        *(count_column(name, (row.counters[name] for row in rows)) for name in rows[0].counters),
    ]
    notes = [
        "MACs are the multiply-accumulates of convolutions and matrix products for one picture. thop and "
        "ptflops are as each reports: they add some normalisation, pooling or activations, "
        "and miss some layers.",
        *(
            f"{name} failed on {row.name}: {error}"
            for row in rows
            for name, error in row.counter_errors.items()
        ),
        *_uncounted(rows),
    ]
    return Table("Cost", [*_names(rows), *columns], notes)


def latency_table(results: Results) -> Table | None:
    if not (rows := [row for row in results.rows if row.latency_ms]):
        return None
    fastest = min(row.latency_ms.median for row in rows if row.latency_ms)
    places = 1 if fastest >= 50 else 2 if fastest >= 1 else 3
    columns = _timing_columns("Forward", [row.latency_ms for row in rows], places)
    notes = [
        f"Medians with their 95% intervals, from {len(rows[0].samples_ms['forward'])} samples a row"
        + (", taken in turn." if rows[1:] else ".")
    ]
    if detectors := [row for row in rows if row.pipeline_ms]:
        columns += _timing_columns("Picture to boxes", [row.pipeline_ms for row in rows], places)
        settings = results.conditions["latency"]
        if detectors[0].timed_weights == "trained":
            notes.append(
                f"Timed with the trained weights at a score threshold of {settings['score_threshold']:g}; "
                f"mAP uses {results.conditions['accuracy']['score_threshold']:g}."
            )
        else:
            notes.append(
                f"Timed with untrained weights. Each row passes its {settings['untrained_candidates']} "
                "best-scoring boxes to NMS, so that all do the same work there."
            )
    return Table("Latency", [*_names(rows), *columns], notes)


def _timing_columns(title: str, timings: Sequence[Timing | None], places: int) -> list[Column]:
    def cells(text: Callable[[Timing], str]) -> list[Cell]:
        return [Cell(text(timing)) if timing else Cell("no boxes", absent=True) for timing in timings]

    return [
        Column(
            title,
            cells(lambda t: f"{t.median:.{places}f} [{t.low:.{places}f}, {t.high:.{places}f}]"),
            unit="ms",
        ),
        Column("p95", cells(lambda t: f"{t.p95:.{places}f}"), unit="ms"),
    ]


def class_table(results: Results) -> Table | None:
    """A row for each model and class, so that any number of classes fits the page."""
    pairs = [(row, name, ap) for row in results.rows for name, ap in row.classes.items()]
    if not pairs:
        return None

    def percentages(key: str) -> list[Cell]:
        values = [ap[key] for _, _, ap in pairs]
        return [Cell("no objects", absent=True) if v is None else Cell(f"{100 * v:.2f}") for v in values]

    columns = [
        text_column("Model", (row.name for row, _, _ in pairs)),
        count_column(
            "Best epoch", (row.training.best_epoch if row.training else None for row, _, _ in pairs)
        ),
        text_column("Class", (name for _, name, _ in pairs)),
        Column("AP@0.5", percentages("ap50"), unit="%"),
        Column("AP@0.5:0.95", percentages("ap50_95"), unit="%"),
    ]
    notes = ["On the test pictures, with the weights of the epoch that was best on the validation pictures."]
    if empty := dict.fromkeys(name for _, name, ap in pairs if ap["ap50"] is None):
        notes.append(f"Left out of the mean, having no objects in the test split: {', '.join(empty)}.")
    return Table("Accuracy by class", columns, notes)


def published_table(results: Results) -> Table | None:
    if not (rows := [row for row in results.rows if row.published]):
        return None
    paper, flops = results.paper, FLOPS
    if paper and paper.flops == "2 x thop":
        flops = Metric("FLOPs", "G, 2×thop", lambda row: row.counters["thop"], 2e-9)
    columns = _names(rows)
    for key, metric in (("map50", MAP50), ("fps", FPS), ("params", PARAMS), ("flops", flops)):
        measured = replace(metric, title=f"Measured {metric.title}", best=None)
        published = Metric(
            f"Published {metric.title}",
            metric.unit,
            lambda row, key=key: getattr(row.published, key),  # type: ignore[misc]
            FLOPS.scale if key == "flops" else metric.scale,
            absent="not given",
        )
        if any(value is not None for value in published.values(rows)):
            columns += [measured.column(rows), published.column(rows)]
    notes = [f"{row.name}: {row.published.note}" for row in rows if row.published and row.published.note]
    if paper:
        conditions = f" Its conditions: {paper.conditions}." if paper.conditions else ""
        notes.insert(0, f"Published in {paper.source}.{conditions}")
    return Table("Measured beside published", columns, notes)
