"""What a report is made of. Every string is plain text, and each renderer keeps it so."""

from collections.abc import Sequence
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
