"""The PDF, set by Typst. Text reaches the template as JSON, so none of it is read as markup."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from importlib.resources import files
from pathlib import Path

from archbench.report.blocks import Block, Figure


def render(blocks: Sequence[Block], folder: Path) -> bytes:
    """`folder` holds the figures' SVG files."""
    import typst

    content = [{"kind": type(block).__name__, **asdict(block)} for block in blocks]
    for entry, block in zip(content, blocks, strict=True):
        if isinstance(block, Figure):
            entry["svg"] = (folder / f"{block.name}.svg").read_text("utf-8")
    template = files("archbench.report").joinpath("report.typ").read_bytes()
    return typst.compile(template, sys_inputs={"blocks": json.dumps(content)})
