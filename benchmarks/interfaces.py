"""Times what users wait for besides training and sampling, at a usual size and at ten times that.

Run it on a quiet machine: python benchmarks/interfaces.py
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path


def report(label, work):
    start = time.perf_counter()
    work()
    print(f"{label:<58}{time.perf_counter() - start:7.2f} s", flush=True)


def commands(folder):
    def command(*words):
        subprocess.run(
            [sys.executable, "-m", "archbench", *words], cwd=folder, check=True, capture_output=True
        )

    for words in (["--help"], ["models"], ["profile", "yolo-elwnet", "--only", "cost"]):
        report(f"archbench {' '.join(words)}", partial(command, *words))
    for rows in (5, 50):
        models = ", ".join(f"{{name: R{n}, model: yolov3, width: {0.1 + n / 500}}}" for n in range(rows))
        (folder / "s.yaml").write_text(
            f"models: [{models}]\nconditions: {{size: 64}}\nlatency: {{seconds: 0}}"
        )
        command("run", "s.yaml")
        report(f"archbench run, {rows} rows, nothing left to do", partial(command, "run", "s.yaml"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        commands(Path(temporary))
