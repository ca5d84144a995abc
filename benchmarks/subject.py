"""The model that the latency benchmarks time, and a bursty neighbour to time it beside."""

import subprocess
import sys
from contextlib import contextmanager

# Like layers on maps of one size, so that one more is a known share of the whole.
MODEL = """
from torch import nn


def build():
    def layer():
        return nn.Sequential(nn.Conv2d(32, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32), nn.SiLU())

    return nn.Sequential(nn.Conv2d(3, 32, 4, stride=4), *(layer() for _ in range({layers})))
"""
LAYERS, SIZE = 24, 384

NEIGHBOUR = """
import random, time, numpy
data = numpy.ones(4_000_000)
while True:
    end = time.monotonic() + random.expovariate(1 / 0.5)
    while time.monotonic() < end:
        data.sum()
    time.sleep(random.expovariate(1 / 1.5))
"""


@contextmanager
def neighbour(present):
    """One core's worth of reading memory, in bursts of half a second on average, for a quarter of
    the time."""
    process = subprocess.Popen([sys.executable, "-c", NEIGHBOUR]) if present else None
    try:
        yield
    finally:
        if process:
            process.kill()
            process.wait()
