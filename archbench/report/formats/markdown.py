import re
from collections.abc import Sequence

from archbench.report.blocks import Block, Cell, Command, Figure, Findings, Table


def render(blocks: Sequence[Block]) -> str:
    """The first block's title is the document's."""
    parts: list[str] = []
    for block in blocks:
        match block:
            case Table():
                parts += [f"{'##' if parts else '#'} {_escape(block.title)}", _table(block)]
                parts += [_escape(note) for note in block.notes]
            case Findings():
                parts += ["\n".join(f"- {_escape(sentence)}" for sentence in block.sentences)]
            case Figure():
                parts += [f"![{block.name}]({block.name}.png)", _escape(block.caption)]
            case Command():
                parts += [
                    _escape(block.purpose),
                    "\n".join(f"    {line}" for line in block.text.splitlines()),
                ]
    return "\n\n".join(parts) + "\n"


def _table(table: Table) -> str:
    lines = [
        [_escape(column.header) for column in table.columns],
        ["--:" if column.numeric else ":--" for column in table.columns],
        *(
            [_cell(cell) if cell.value is None else _marked(cell, cell.shown) for cell in row]
            for row in table.rows
        ),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _cell(cell: Cell) -> str:
    return _marked(cell, _escape(cell.shown))


def _marked(cell: Cell, text: str) -> str:
    return f"**{text}**" if cell.best else text


def _escape(text: str) -> str:
    """An underscore within a word, and a bracket that opens no link, need no backslash."""
    special = r"[\\`*<>|#$&~]|(?<![^\W_])_|_(?![^\W_])|\](?=[(\[:])|^[-+]"
    return re.sub(r"^(\d+)([.)])(?= |$)", r"\1\\\2", re.sub(special, r"\\\g<0>", " ".join(text.splitlines())))
