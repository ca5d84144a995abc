import html
import io
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from pypdf import PdfReader
from rich.console import Console

import archbench
from archbench.report import markdown, published, tables, terminal
from archbench.report.blocks import Table
from archbench.report.metrics import FLOPS, FPS, PARAMS
from archbench.report.write import write_report
from archbench.results import Results, RowResult, Timing

NAME = "a_b & 50% #1 $x$ <b> =SUM(1) [red]|*c*"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    row = {"name": NAME, "model": "yolov3", "width": 0.125, "published": {"map50": 0.8112, "params": 5}}
    suite = {"title": NAME, "models": [row], "conditions": {"size": 32}, "latency": {"seconds": 0}}
    archbench.run(suite, out=folder, store=folder / "store")
    return Results.model_validate_json((folder / "results.json").read_bytes())


def row(**figures):
    return RowResult(name="a", model="a", arguments={}, size=32, **figures)


def test_names_stay_text(results, tmp_path):
    write_report(results, tmp_path)
    page = PdfReader(tmp_path / "report.pdf").pages[0].extract_text()
    assert "".join(page.split()).count(NAME.replace(" ", "")) >= 3
    assert "$x$" in (tmp_path / "bars.svg").read_text("utf-8")
    shown = io.StringIO()
    terminal.show(tables.main_table(results), Console(file=shown, width=200))
    assert shown.getvalue().count(NAME) == 2


@given(
    st.text("ab1 _*[]()<>&#$|\\`!~-+.:=模", min_size=1).map(lambda text: " ".join(text.split())).filter(bool)
)
def test_markdown_gives_back_any_text(text):
    table = Table(text, [tables.text_column("Model", [text])], [text])
    page = MarkdownIt().enable(["table", "strikethrough"]).render(markdown.render([table]))
    for end in ("</h1>", "</td>", "</p>"):
        assert f">{html.escape(text, quote=False)}{end}" in page


def test_published_figures_stand_only_under_that_heading(results):
    main, (beside,) = tables.main_table(results), published.tables(results)
    assert [cell.text for cell in main.rows[0][1:3]] == ["not measured"] * 2
    assert [c.title for c in beside.columns if c.cells[0].text == "81.12"] == ["Published mAP@0.5"]


def test_a_narrow_terminal_cuts_no_number(results):
    shown = io.StringIO()
    terminal.show(tables.cost_table(results), Console(file=shown, width=40, force_terminal=True))
    assert f"{results.rows[0].macs:,}" in shown.getvalue()


def test_a_small_figure_is_never_shown_as_zero():
    assert [cell.text for cell in PARAMS.column([row(params=132), row(params=2_000_000)]).cells] == [
        "0.00013",
        "2.00000",
    ]


def test_speeds_within_noise_are_both_marked():
    timings = [Timing(median=ms, low=ms - 1, high=ms + 1, p95=ms + 2) for ms in (10, 11, 20)]
    column = FPS.column([row(latency_ms=timing, fps=1000 / timing.median) for timing in timings])
    assert [cell.best for cell in column.cells] == [True, True, False]


def test_sizes_that_differ_are_a_column(results):
    mixed = results.model_copy(update={"rows": [row(), results.rows[0].model_copy(update={"size": 64})]})
    assert [cell.text for cell in tables.main_table(mixed).columns[1].cells] == ["32", "64"]


def test_reports_and_help_need_no_torch():
    code = (
        "import sys, archbench.cli, archbench.report.write, archbench.accuracy; print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_an_incomplete_count_is_a_lower_bound_and_never_best():
    cells = FLOPS.column(
        [row(flops=10**9, uncounted=["x.y"]), row(flops=2 * 10**9), row(flops=3 * 10**9)]
    ).cells
    assert [(cell.text, cell.best) for cell in cells] == [("≥ 1.00", False), ("2.00", True), ("3.00", False)]
