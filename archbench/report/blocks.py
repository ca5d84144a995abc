"""What a report is made of. Every string is plain text, and each format keeps it so."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import ClassVar

from archbench.accuracy.intervals import SMALLEST_P

NOT_MEASURED = "not measured"
TIED = "\N{DAGGER}"  # before the figure, so that decimals stay aligned


@dataclass(frozen=True)
class Cell:
    text: str
    best: bool = False
    tied: bool = False  # it cannot be told apart from the best
    absent: bool = False
    value: float | None = None  # in the column's unit and unrounded, for sorting and for data
    parts: Mapping[str, float] = field(default_factory=dict)  # the text's other numbers, such as `low`

    @property
    def shown(self) -> str:
        return TIED * self.tied + self.text


MISSING = Cell(NOT_MEASURED, absent=True)


@dataclass(frozen=True)
class Column:
    title: str
    cells: Sequence[Cell]
    numeric: bool = True
    unit: str = ""
    group: str = ""  # a heading that it shares with its neighbours

    @property
    def heading(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else self.title

    @property
    def header(self) -> str:
        """For formats whose header is one line."""
        return f"{self.group}: {self.heading}" if self.group else self.heading


def text_column(title: str, texts: Iterable[str]) -> Column:
    return Column(title, [Cell(text) for text in texts], numeric=False)


def count_column(title: str, counts: Iterable[int | None]) -> Column:
    return Column(title, [MISSING if n is None else Cell(f"{n:,}", value=n) for n in counts])


def interval_cell(low: float, high: float, style: str) -> Cell:
    return Cell(signed(f"[{low:{style}}, {high:{style}}]"), parts={"low": low, "high": high})


def p_cell(p: float) -> Cell:
    return Cell(f"≤ {SMALLEST_P}" if p <= SMALLEST_P else f"{p:.3f}", value=p)


def signed(text: str) -> str:
    return text.replace("-", "\N{MINUS SIGN}")


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]
    notes: Sequence[str] = ()
    name: str = ""  # of its files, less the suffix
    unabridged: "Callable[[], Table] | None" = None  # where documents show only some of its lines

    @property
    def whole(self) -> "Table":
        return self.unabridged() if self.unabridged else self

    @property
    def rows(self) -> list[tuple[Cell, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))

    @property
    def groups(self) -> list[tuple[str, int]]:
        """Each shared heading and its number of columns; nothing if there is none."""
        spans = [(group, len(list(run))) for group, run in groupby(column.group for column in self.columns)]
        return spans if any(group for group, _ in spans) else []


@dataclass(frozen=True)
class Findings:
    sentences: Sequence[str]


@dataclass(frozen=True)
class Figure:
    SUFFIXES: ClassVar = (".png", ".svg", ".pdf")
    name: str  # of its files, less the suffix
    caption: str


@dataclass(frozen=True)
class Command:
    purpose: str
    text: str


Block = Table | Findings | Figure | Command
