from collections.abc import Sequence

from archbench.report.blocks import Cell, Column, Table, count_column, text_column
from archbench.suite.schema import Paper
from archbench.verify.compare import Comparison, Figure, Verification
from archbench.verify.findings import STANDINGS


def tables(verification: Verification) -> list[Table]:
    made = []
    for suite, paper in verification.papers.items():
        rows = [row for row in verification.rows if row.suite == suite]
        columns = _models(rows, paper) if "params" in rows[0].figures else _blocks(rows)
        notes = [f"{paper.source}.", *paper.notes, *(f"{r.row}: {r.reason}" for r in rows if r.reason)]
        made.append(Table(f"Suite {suite}", columns, notes))
    legend = [text_column("Standing", STANDINGS), text_column("Meaning", STANDINGS.values())]
    return [*made, Table("How far a model is the paper's", legend)]


def _beside(title: str, unit: str, figures: Sequence[Figure], places: int) -> list[Column]:
    ours = [
        Cell("withheld", absent=True) if f.measured is None else Cell(f"{f.measured:.{places + 1}f}")
        for f in figures
    ]
    theirs = [Cell(f"{figure.published:.{places}f}") for figure in figures]
    return [Column(title, ours, unit=unit), Column("Published", theirs, unit=unit)]


def _models(rows: Sequence[Comparison], paper: Paper) -> list[Column]:
    convention = paper.flops.replace(" x ", "×")
    return [
        text_column("Row", (row.row for row in rows)),
        text_column("Model", (row.name for row in rows)),
        count_column("Size", (row.size for row in rows)),
        count_column("Classes", (row.classes for row in rows)),
        *_beside("Params", "M", [row.figures["params"] for row in rows], paper.decimals),
        *_beside(convention, "G", [row.figures["flops"] for row in rows], paper.decimals),
        text_column("Verdict", (row.verdict for row in rows)),
        text_column("Standing", (row.standing for row in rows)),
    ]


def _blocks(rows: Sequence[Comparison]) -> list[Column]:
    lines = [(row, key.split(), figure) for row in rows for key, figure in row.figures.items()]
    titles = {"macs_mb": "FLOPs (MB)", "weights_kb": "weights (KB)"}
    return [
        text_column("Block", (row.row for row, _, _ in lines)),
        text_column("Kernel", (kernel for _, (kernel, _), _ in lines)),
        text_column("Figure", (titles[key] for _, (_, key), _ in lines)),
        *_beside("Measured", "", [figure for _, _, figure in lines], 4),
        text_column("Verdict", (figure.verdict for _, _, figure in lines)),
    ]
