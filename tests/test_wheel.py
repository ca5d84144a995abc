import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from folders import git

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_the_installed_package_is_whole_and_runs_a_shipped_suite(tmp_path):
    source, installed, work = tmp_path / "source", tmp_path / "installed", tmp_path / "wörk here"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "reports", "build", "*.egg-info"))
    for words in ("init", "add .", "commit -m a"):
        git(*words.split(), cwd=source)
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", installed]
    subprocess.run([*install, f"git+{source.as_uri()}"], check=True)
    for folder, package in (("archbench", "archbench"), ("zoo/archbench_zoo", "archbench_zoo")):
        modules = [
            {p.relative_to(top) for p in top.rglob("*.py")} for top in (source / folder, installed / package)
        ]
        assert modules[0] == modules[1]
    assert (installed / "archbench_suites/suite.schema.json").is_file()
    for name in ("zoo", "suites"):
        (work / name).mkdir(parents=True)
        (work / name / "__init__.py").write_text("raise ImportError('the user has one of this name')")
    command = [sys.executable, "-m", "archbench", "run", "backbones", "--set", "conditions.size=64", "--json"]
    command += ["--set", "latency.seconds=0"]
    output = subprocess.check_output(command, cwd=work, env={**os.environ, "PYTHONPATH": str(installed)})
    rows = json.loads(output)["rows"]
    assert len(rows) == 5 and all(row["fps"] and row["map50"] is None for row in rows)
    assert (work / "reports/backbones/report.pdf").read_bytes().startswith(b"%PDF")
