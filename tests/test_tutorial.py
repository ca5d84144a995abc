import json
import re
import shlex
from pathlib import Path

import pytest
from pypdf import PdfReader

TUTORIAL = Path(__file__).parents[1] / "docs/tutorial.md"


@pytest.mark.slow
def test_the_tutorial_as_it_is_written(cli, project):
    (project / "nets.py").unlink()
    for kind, block in re.findall(r"```(sh|yaml)\n(.*?)```", TUTORIAL.read_text("utf-8"), re.DOTALL):
        if kind == "yaml":
            (project / "suite.yaml").write_text(block, "utf-8")
        else:
            cli(*shlex.split(block)[1:])
    rows = json.loads((project / "reports/suite/results.json").read_bytes())["rows"]
    assert len(rows) == 6 and all(row["map50"] > 0.5 and row["fps"] for row in rows)
    for eager, exported in zip(rows[::2], rows[1::2], strict=True):
        assert exported["map50_95"] == pytest.approx(eager["map50_95"], abs=1e-3)
    page = PdfReader(project / "reports/suite/report.pdf").pages[0].extract_text()
    assert all(
        words in page for words in ("Mine", "YOLO-ELWNet", "ra_in1k", "onnxruntime", "Within the budget")
    )


def test_the_first_suite_is_valid_and_overwrites_nothing(cli, project):
    cli("init", "my folder")
    rows = cli("run", "my folder/suite.yaml", "--set", "data.path=null", "--only", "cost", "--json").json[
        "rows"
    ]
    assert [row["name"] for row in rows] == ["Mine", "YOLO-ELWNet"] and all(row["macs"] for row in rows)
    assert "would be overwritten" in cli("init", "my folder", code=2).stderr
