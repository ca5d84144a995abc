"""Times what users wait for besides training and sampling, at a usual size and at ten times that.

Run it on a quiet machine: python benchmarks/interfaces.py
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

from archbench.accuracy import score
from archbench.boxes import Detections, Truth
from archbench.data.demo import write_demo
from archbench.data.folder import open_dataset
from archbench.suite.schema import Data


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


def datasets(folder):
    for pictures in (750, 7500):
        root = folder / str(pictures)
        write_demo(root, {"train": pictures - 200, "val": 100, "test": 100})
        for attempt in ("first", "second"):
            report(
                f"checking {pictures:,} pictures, {attempt} time", partial(open_dataset, root, Data(), folder)
            )


def scoring():
    random = np.random.default_rng(0)
    for pictures in (500, 5000):
        truths, detections = [], []
        for _ in range(pictures):
            corners, labels = random.uniform(0, 500, (10, 2)), random.integers(0, 20, 10)
            boxes = np.hstack([corners, corners + random.uniform(30, 120, (10, 2))])
            truths.append(Truth(boxes, labels, np.zeros(10, bool), np.zeros((0, 4))))
            guesses = boxes.repeat(10, 0) + random.uniform(-12, 12, (100, 4))
            detections.append(Detections(guesses, labels.repeat(10), random.random(100)))
        for protocol in ("voc", "coco"):
            work = partial(score, truths, detections, [str(n) for n in range(20)], protocol)
            report(f"scoring {100 * pictures:,} detections, {protocol}", work)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        commands(Path(temporary))
        datasets(Path(temporary))
    scoring()
