"""A table as unrounded numbers: CSV, and a pandas DataFrame."""

import csv
import io
from typing import TYPE_CHECKING

from archbench.report.blocks import Cell, Table

if TYPE_CHECKING:
    import pandas

Field = str | float | None  # None where there is no figure


def _series(table: Table) -> list[tuple[str, list[Field], list[Cell]]]:
    """A spread or an interval becomes columns of its own."""
    series: list[tuple[str, list[Field], list[Cell]]] = []
    for column in table.columns:
        cells, parts = list(column.cells), dict.fromkeys(part for cell in column.cells for part in cell.parts)
        if not parts or any(cell.value is not None for cell in cells):
            series.append(
                (
                    column.header,
                    [None if c.absent else c.text if c.value is None else c.value for c in cells],
                    cells,
                )
            )
        series += [
            (f"{column.header} {part}", [cell.parts.get(part) for cell in cells], cells) for part in parts
        ]
    return series


def to_csv(table: Table) -> str:
    """With a byte-order mark, by which spreadsheets know UTF-8."""

    def field(value: Field, cell: Cell) -> str:
        return (
            _inert(value)
            if isinstance(value, str)
            else f"{value:.12g}"
            if value is not None
            else cell.text
            if cell.absent
            else "none"
        )

    series, text = _series(table), io.StringIO()
    columns = [[_inert(header), *map(field, values, cells)] for header, values, cells in series]
    csv.writer(text).writerows(zip(*columns, strict=True))
    return "\N{ZERO WIDTH NO-BREAK SPACE}" + text.getvalue()


def _inert(text: str) -> str:
    """A spreadsheet takes what follows an apostrophe as text."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def to_frame(table: Table) -> "pandas.DataFrame":
    import pandas

    columns = [
        pandas.Series(values, name=header, dtype=None if any(v is not None for v in values) else float)
        for header, values, _ in _series(table)
    ]
    return pandas.concat(columns, axis=1)
