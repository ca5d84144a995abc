"""A run's folder."""

from pathlib import Path

from archbench import files
from archbench.report import markdown, pdf, published, tables
from archbench.report.blocks import Block, Command, Figure
from archbench.report.charts import write_bars
from archbench.report.conditions import conditions_table, data_table
from archbench.results import Results

BARS = Figure(
    "bars", "The main table as bars. Whiskers are 95% intervals on FPS, and the spread over seeds on mAP."
)


def compose(results: Results) -> list[Block]:
    blocks = [
        tables.main_table(results),
        Command("To measure mAP:", results.accuracy_command) if results.accuracy_command else None,
        BARS,
        tables.ablation_table(results),
        *published.tables(results),
        tables.latency_table(results),
        tables.cost_table(results),
        tables.class_table(results),
        data_table(results),
        conditions_table(results),
        Command("To repeat this run:", results.command) if results.command else None,
    ]
    return [block for block in blocks if block is not None]


def write_report(results: Results, folder: Path) -> None:
    """results.json comes first, so that nothing is lost if a renderer fails."""
    files.write(folder / "results.json", results.model_dump_json(indent=1))
    blocks = compose(results)
    files.write(folder / "report.md", markdown.render(blocks))
    write_bars(results.rows, folder / BARS.name)
    files.write(folder / "report.pdf", pdf.render(blocks, folder))
