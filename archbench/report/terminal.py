from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from archbench.report.blocks import Table


def show(table: Table, console: Console) -> None:
    """Narrow terminals wrap headers and names, and never cut a number short."""
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in table.columns:
        header = column.title.replace(" ", "\n", len(table.columns) > 7)
        grid.add_column(
            Text(f"{header}\n({column.unit})" if column.unit else header),
            justify="right" if column.numeric else "left",
            overflow="fold",
            no_wrap=column.numeric,
        )
    for row in table.rows:
        grid.add_row(
            *(Text(cell.text, "bold" if cell.best else "dim" if cell.absent else "") for cell in row)
        )
    needed = console.measure(grid, options=console.options.update_width(10_000)).maximum
    if not console.is_terminal or any(column.numeric for column in table.columns):
        grid.width = needed
    console.print(Text(f"\n{table.title}", "bold"))
    console.print(grid, crop=False)
    for note in table.notes:
        console.print(Text(note, "dim"), soft_wrap=not console.is_terminal)
