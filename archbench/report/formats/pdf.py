"""The PDF, set by Typst. Text reaches the template as JSON, so none of it is read as markup."""

import json
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from archbench.report.blocks import Block, Figure, Table
from archbench.report.fonts import east_asian_file


def render(blocks: Sequence[Block], folder: Path) -> bytes:
    """`folder` holds the figures' SVG files."""
    import typst

    content = json.dumps([{"kind": type(block).__name__, **_fields(block, folder)} for block in blocks])
    template = files(__package__).joinpath("report.typ").read_bytes()
    fonts: Any = [east_asian_file().parent]
    return typst.compile(template, sys_inputs={"blocks": content}, font_paths=fonts)


def _fields(block: Block, folder: Path) -> dict[str, Any]:
    if isinstance(block, Figure):
        return {**vars(block), "svg": (folder / f"{block.name}.svg").read_text("utf-8")}
    if isinstance(block, Table):
        columns = [{"title": c.title, "unit": c.unit, "numeric": c.numeric} for c in block.columns]
        rows = [[(cell.text, cell.best, cell.tied, cell.absent) for cell in row] for row in block.rows]
        return {
            "title": block.title,
            "columns": columns,
            "groups": block.groups,
            "rows": rows,
            "notes": block.notes,
        }
    return vars(block)
