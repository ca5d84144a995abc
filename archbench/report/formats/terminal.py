from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from archbench.report.blocks import Table

NARROWEST_NAME = 16


def show(table: Table, console: Console) -> None:
    """Narrow terminals wrap names, and never cut a number short."""
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for before, column in zip([None, *table.columns], table.columns, strict=False):
        group = "" if before and before.group == column.group else column.group
        grid.add_column(
            Text(
                "\n".join(
                    filter(
                        None, (group.replace(" (", "\n("), column.title, column.unit and f"({column.unit})")
                    )
                )
            ),
            justify="right" if column.numeric else "left",
            overflow="fold",
            no_wrap=column.numeric,
        )
    for row in table.rows:
        grid.add_row(
            *(Text(cell.shown, "bold" if cell.best else "dim" if cell.absent else "") for cell in row)
        )
    natural = console.measure(grid, options=console.options.update_width(10_000)).maximum
    spare = max(0, max((cell_len(cell.text) for cell in table.columns[0].cells), default=0) - NARROWEST_NAME)
    grid.width = max(min(natural, console.width), natural - spare) if console.is_terminal else natural
    console.print(Text(f"\n{table.title}", "bold"))
    console.print(grid, crop=False)
    for note in table.notes:
        console.print(Text(note, "dim"), soft_wrap=not console.is_terminal)
