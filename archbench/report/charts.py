"""The paper's bar chart: a panel for each metric, and one colour for each model."""

import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

from archbench.files import replacing
from archbench.report.metrics import FLOPS, FPS, MAP50, PARAMS, Metric
from archbench.results import RowResult

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#555555")
FONTS = ("DejaVu Sans", "Noto Sans CJK SC", "Noto Sans CJK JP", "PingFang SC", "Microsoft YaHei")
LABEL_WIDTH = 24


def write_bars(rows: Sequence[RowResult], stem: Path) -> None:
    """Write `stem` as PNG, SVG and PDF."""
    style = {
        "font.family": [font for font in FONTS if font in fontManager.get_font_names()],
        "font.size": 8,
        "text.parse_math": False,
        "text.usetex": False,
        "pdf.fonttype": 42,
    }
    labels = [textwrap.fill(row.name, LABEL_WIDTH, max_lines=3, placeholder="...") for row in rows]
    pitch = 0.14 + 0.13 * max(label.count("\n") + 1 for label in labels)
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(7.2, 0.6 + pitch * len(rows)), layout="constrained")
        metrics = [*([MAP50] if any(row.detects for row in rows) else []), FPS, PARAMS, FLOPS]
        panels = figure.subplots(1, len(metrics), sharey=True)
        for axes, metric in zip(panels, metrics, strict=True):
            _panel(axes, metric, rows)
        panels[0].set_yticks(range(len(rows)), labels)
        panels[0].set_ylim(len(rows) - 0.4, -0.6)
        for suffix in (".png", ".svg", ".pdf"):
            with replacing(stem.with_suffix(suffix)) as temporary:
                figure.savefig(temporary, dpi=200)


def _panel(axes: Axes, metric: Metric, rows: Sequence[RowResult]) -> None:
    column = metric.column(rows)
    longest = 100.0 if metric.unit == "%" else 0.0  # so that the best of several poor scores looks poor
    for place, (row, value, cell) in enumerate(zip(rows, metric.values(rows), column.cells, strict=True)):
        end = value or 0.0
        if value is not None:
            axes.barh(place, value, 0.68, color=COLOURS[place % len(COLOURS)])
            if interval := metric.bounds(row):
                low, end = interval
                axes.errorbar(
                    value, place, xerr=[[value - low], [end - value]], color="black", lw=0.7, capsize=2
                )
        axes.annotate(
            cell.text,
            (end, place),
            (3, 0),
            textcoords="offset points",
            va="center",
            color="grey" if cell.absent else "black",
            weight="bold" if cell.best else "normal",
        )
        longest = max(longest, end)
    axes.set_title(column.header, loc="left", fontsize=8.5, weight="bold")
    axes.set_xlim(0, 1.5 * longest or 1)
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
