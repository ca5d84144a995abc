"""What a report is made of. Every string is plain text, and each renderer keeps it so."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

NOT_MEASURED = "not measured"


@dataclass(frozen=True)
class Cell:
    text: str
    best: bool = False
    absent: bool = False


@dataclass(frozen=True)
class Column:
    title: str
    cells: Sequence[Cell]
    numeric: bool = True
    unit: str = ""

    @property
    def header(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else self.title


def text_column(title: str, texts: Iterable[str]) -> Column:
    return Column(title, [Cell(text) for text in texts], numeric=False)


def count_column(title: str, counts: Iterable[int | None]) -> Column:
    return Column(title, [Cell(NOT_MEASURED, absent=True) if n is None else Cell(f"{n:,}") for n in counts])


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]
    notes: Sequence[str] = ()

    @property
    def rows(self) -> list[tuple[Cell, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))


@dataclass(frozen=True)
class Figure:
    name: str  # of its files, less the suffix
    caption: str


@dataclass(frozen=True)
class Command:
    purpose: str
    text: str


Block = Table | Figure | Command
