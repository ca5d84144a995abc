"""The tables of measured and published figures."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from archbench.report.blocks import NOT_MEASURED, Cell, Column, Table, count_column, text_column
from archbench.report.metrics import FLOPS, FPS, MAP50, MAP50_95, PARAMS, Metric
from archbench.report.words import PROTOCOLS
from archbench.results import Results, RowResult, Timing
from archbench.suite.rows import show

STEPS = {"cost": "Cost", "latency": "Latency", "accuracy": "mAP"}


def names(rows: Sequence[RowResult]) -> list[Column]:
    """Each row's name, and a column for each condition in which the rows differ."""
    columns = [text_column("Model", (row.label or row.name for row in rows))]
    if len({row.size for row in rows}) > 1:
        columns.append(count_column("Size", (row.size for row in rows)))
    for key in dict.fromkeys(key for row in rows for key in row.varied if key != "size"):
        title = key.rpartition(".")[2].replace("_", " ").capitalize()
        columns.append(text_column(title, (show(row.varied.get(key)) for row in rows)))
    return columns


def input_size(results: Results) -> str:
    return ", ".join(f"{size}×{size}" for size in sorted({row.size for row in results.rows}))


def main_table(results: Results, *, accuracy: bool = True) -> Table:
    rows, conditions = results.rows, results.conditions
    accuracy = accuracy and any(row.detects for row in rows)
    threads = f", threads: {conditions['threads']}" if conditions["device"] == "cpu" else ""
    notes = [
        f"Input {input_size(results)}, {conditions['precision']}, batch {conditions['batch']}, "
        f"on {conditions['device_name']}{threads}."
    ]
    if results.data and any(row.map50 is not None for row in rows):
        seeds = conditions["seeds"]
        notes.append(
            f"mAP is by the {PROTOCOLS[conditions['accuracy']['protocol']]} protocol, on "
            f"{results.data.pictures['test']:,} test pictures of {results.data.name}"
            + ("" if "train.epochs" in rows[0].varied else f" (epochs: {conditions['train']['epochs']})")
            + (
                f". It is the mean ± the standard deviation of {seeds} trainings a row."
                if seeds > 1
                else ". Each row was trained once, and another seed would give other figures."
            )
        )
    if any(row.pipeline_ms for row in rows):
        notes.append("FPS is 1000 over the median milliseconds from picture to boxes.")
    if plain := [row.name for row in rows if row.latency_ms and not row.pipeline_ms]:
        notes.append(f"FPS is of the forward pass alone for what detects nothing: {', '.join(plain)}.")
    columns = [
        metric.column(rows) for metric in (*((MAP50, MAP50_95) if accuracy else ()), FPS, PARAMS, FLOPS)
    ]
    if any(cell.best for column in columns for cell in column.cells):
        notes.append(
            "Bold marks the best value, and any whose spread or 95% interval overlaps the best one's."
        )
    return Table(
        results.title,
        [*names(rows), *columns],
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
    for (step, verb, reason), which_rows in gaps.items():
        which = "" if len(which_rows) == len(rows) else f" for {', '.join(which_rows)}"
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
    return Table("Cost", [*names(rows), *columns], notes)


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
    notes += [
        f"{row.name} is the network of {row.forward_shared_with}, and shares its forward time."
        for row in rows
        if row.forward_shared_with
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
    return Table("Latency", [*names(rows), *columns], notes)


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
        text_column(
            "Best epoch", (", ".join(str(s.training.best_epoch) for s in row.seeds) for row, _, _ in pairs)
        ),
        text_column("Class", (name for _, name, _ in pairs)),
        Column("AP@0.5", percentages("ap50"), unit="%"),
        Column("AP@0.5:0.95", percentages("ap50_95"), unit="%"),
    ]
    notes = ["On the test pictures, with the weights of the epoch that was best on the validation pictures."]
    if empty := dict.fromkeys(name for _, name, ap in pairs if ap["ap50"] is None):
        notes.append(f"Left out of the mean, having no objects in the test split: {', '.join(empty)}.")
    return Table("Accuracy by class", columns, notes)


def ablation_table(results: Results) -> Table | None:
    """Each step's difference from the row before it."""
    by_name = {row.name: row for row in results.rows}
    bases = {row.previous for row in results.rows}
    if not (rows := [row for row in results.rows if row.previous or row.name in bases]):
        return None

    def difference(metric: Metric, row: RowResult) -> Cell:
        if row.previous is None:
            return Cell("base", absent=True)
        before, after = metric.values([by_name[row.previous], row])
        if before is None or after is None:
            return Cell(NOT_MEASURED, absent=True)
        noise = after != before and metric.overlap(row, by_name[row.previous])
        text = f"{after - before:+z,.{metric.decimals(rows)}f}".replace("-", "\N{MINUS SIGN}")
        return Cell("0" if after == before else f"({text})" if noise else text)

    columns = [
        Column(
            f"Δ {metric.title}",
            [difference(metric, row) for row in rows],
            unit=metric.unit.replace("%", "points"),
        )
        for metric in (
            *((MAP50, MAP50_95) if any(row.map50 is not None for row in rows) else ()),
            FPS,
            PARAMS,
            FLOPS,
        )
    ]
    notes = [
        "Each row less the one before. Brackets mark a difference where the spreads or intervals overlap."
    ]
    if results.conditions["seeds"] == 1:
        notes.append("With one seed, a difference in mAP may be noise; `seeds: 3` shows how much.")
    return Table("What each step changes", [*names(rows), *columns], notes)


def layer_table(row: RowResult) -> Table:
    def shapes(tensors: Sequence[Sequence[int]]) -> str:
        """Channels last, as papers write them."""
        return ", ".join("×".join(map(str, [*t[1:], t[0]] if len(t) == 3 else t)) for t in tensors)

    layers = row.layers
    columns = [
        text_column("Stage", [*(layer.name for layer in layers), "total"]),
        text_column("Operator", [*(layer.operator for layer in layers), ""]),
        text_column("Input", [*(shapes(layer.inputs) for layer in layers), ""]),
        text_column("Output", [*(shapes(layer.outputs) for layer in layers), ""]),
        count_column("Parameters", [*(layer.params for layer in layers), row.params]),
        count_column("MACs", [*(layer.macs for layer in layers), row.macs]),
    ]
    return Table(f"Stages of {row.name}", columns, ["Shapes are height×width×channels.", *_uncounted([row])])
