"""How often `archbench gate --limit 2%` and pytest-benchmark are right, on the same commits and in turn.

python benchmarks/gate.py [TRIALS [CASE...]]
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from subject import LAYERS, MODEL, SIZE, neighbour

# Whether there is a neighbour, and the layers that the working tree adds. With the stem, one is about 4%.
CASES = {
    "quiet-unchanged": (False, 0),
    "quiet-slower": (False, 1),
    "bursty-unchanged": (True, 0),
    "bursty-slower": (True, 1),
}
TEST = f"def test_net(benchmark_model):\n    benchmark_model('net.py:build', size={SIZE})\n"


def run(folder, *words):
    return subprocess.run(words, cwd=folder, capture_output=True, text=True)


def trial(folder, added):
    def pytest(*options):
        return run(folder, sys.executable, "-B", "-m", "pytest", "-q", *options)

    (folder / "net.py").write_text(MODEL.format(layers=LAYERS))
    pytest("--benchmark-save=base").check_returncode()
    (folder / "net.py").write_text(MODEL.format(layers=LAYERS + added))
    compared = pytest("--benchmark-compare", "--benchmark-compare-fail=median:2%")
    assert compared.returncode == 0 or "regressed" in compared.stdout + compared.stderr, compared

    start = time.perf_counter()
    done = run(
        folder, sys.executable, "-m", "archbench", "gate", "s.yaml", "--base=HEAD", "--limit=2%", "--json"
    )
    (row,) = json.loads(done.stdout)["rows"]
    assert not row["crashed"], row
    return row, time.perf_counter() - start, "fail" if compared.returncode else "pass"


def main(count, cases):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "net.py").write_text(MODEL.format(layers=LAYERS))
        (folder / "s.yaml").write_text(f"models: [net.py:build]\nconditions: {{size: {SIZE}}}")
        (folder / "test_net.py").write_text(TEST)
        for words in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=x", "-c", "user.email=x@x", "commit", "-m", "x"],
        ):
            run(folder, "git", *words).check_returncode()
        for case in cases:
            noisy, added = CASES[case]
            outcomes = []
            with neighbour(noisy):
                for _ in range(count):
                    outcomes.append(trial(folder, added))
                    row, seconds, peer = outcomes[-1]
                    figures = " ".join(f"{row[key]:.4f}" for key in ("low", "ratio", "high"))
                    print(
                        case,
                        row["verdict"],
                        figures,
                        row["processes"],
                        f"{seconds:.0f} s",
                        peer,
                        file=sys.stderr,
                    )
            rows, seconds, peers = zip(*outcomes, strict=True)
            print(
                f"{case}: gate {dict(Counter(row['verdict'] for row in rows))}, pytest-benchmark "
                f"{dict(Counter(peers))}; mean ratio {statistics.fmean(row['ratio'] for row in rows):.4f}, "
                f"base {statistics.median(row['latency_ms']['base'] for row in rows):.1f} ms, "
                f"median {statistics.median(seconds):.0f} s, longest {max(seconds):.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 20, sys.argv[2:] or CASES)
