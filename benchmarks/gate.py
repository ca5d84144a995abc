"""How often `archbench gate --limit 2%` and pytest-benchmark are right, on the same commits and in turn."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from subject import LAYERS, MODEL, SIZE, neighbour

# The layers that the working tree adds, by case. With the stem, one layer is about 4% of the time.
ADDED = {"unchanged": 0, "slower": 1}
TEST = f"def test_net(benchmark_model):\n    benchmark_model('net.py:build', size={SIZE})\n"


def run(folder, *words):
    return subprocess.run(words, cwd=folder, capture_output=True, text=True)


def peer(folder, added):
    """pytest-benchmark's verdict against its run just before, which this one then replaces."""
    (folder / "net.py").write_text(MODEL.format(layers=LAYERS + added))
    options = (
        ["--benchmark-compare", "--benchmark-compare-fail=median:2%"]
        if any(folder.glob(".benchmarks/*/*"))
        else []
    )
    done = run(folder, sys.executable, "-B", "-m", "pytest", "-q", "--benchmark-autosave", *options)
    assert done.returncode == 0 or "regressed" in done.stdout + done.stderr, done
    return "fail" if done.returncode else "pass"


def ours(folder, added):
    (folder / "net.py").write_text(MODEL.format(layers=LAYERS + added))
    start = time.perf_counter()
    done = run(
        folder, sys.executable, "-m", "archbench", "gate", "s.yaml", "--base=HEAD", "--limit=2%", "--json"
    )
    (row,) = json.loads(done.stdout)["rows"]
    assert not row["crashed"], row
    return {**row, "seconds": time.perf_counter() - start}


def trials(folder, count, machine, cases):
    outcomes = {case: [] for case in cases}
    for _ in range(count):
        peer(folder, 0)
        verdicts = [peer(folder, ADDED[case]) for case in cases]  # each follows a run of the unchanged model
        for case, verdict in zip(cases, verdicts, strict=True):
            outcomes[case].append(row := {**ours(folder, ADDED[case]), "peer": verdict})
            shown = ("verdict", "low", "ratio", "high", "processes", "seconds", "peer")
            print(machine, case, *(row[key] for key in shown), file=sys.stderr)
    for case, rows in outcomes.items():
        gate, theirs = (dict(Counter(row[key] for row in rows)) for key in ("verdict", "peer"))
        seconds = [row["seconds"] for row in rows]
        print(
            f"{machine}, {case}: gate {gate}, pytest-benchmark {theirs}; "
            f"mean ratio {statistics.fmean(row['ratio'] for row in rows):.4f}, "
            f"base {statistics.median(row['latency_ms']['base'] for row in rows):.1f} ms, "
            f"median {statistics.median(seconds):.0f} s, longest {max(seconds):.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--machine", choices=["quiet", "bursty"], default="quiet")
    parser.add_argument("--case", choices=ADDED, help="only this one")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary, neighbour(options.machine == "bursty"):
        root = Path(temporary)
        (root / "net.py").write_text(MODEL.format(layers=LAYERS))
        (root / "s.yaml").write_text(f"models: [net.py:build]\nconditions: {{size: {SIZE}}}")
        (root / "test_net.py").write_text(TEST)
        for words in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=x", "-c", "user.email=x@x", "commit", "-m", "x"],
        ):
            run(root, "git", *words).check_returncode()
        trials(root, options.trials, options.machine, [options.case] if options.case else list(ADDED))
