"""The device, and every setting of the process that changes a model's speed."""

import ctypes
import os
import platform
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import torch

from archbench.errors import InputError
from archbench.suite.schema import Conditions


@dataclass(frozen=True)
class Machine:
    device: torch.device
    threads: int
    memory_format: torch.memory_format

    @classmethod
    def choose(cls, conditions: Conditions) -> "Machine":
        layout = {"contiguous": torch.contiguous_format, "channels_last": torch.channels_last}
        threads = conditions.threads or torch.get_num_threads()
        return cls(_device(conditions.device), threads, layout[conditions.memory_format])

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def now(self) -> float:
        """Seconds, read once the device has finished all that it was given."""
        if self.on_gpu:
            torch.cuda.synchronize(self.device)
        return time.perf_counter()

    def training_precision(self, asked: str) -> str:
        """`auto` is bf16 where the device has instructions for it. Emulated, it is far slower than fp32."""
        if asked != "auto":
            return asked
        if self.on_gpu:
            native = torch.cuda.get_device_capability(self.device)[0] >= 8
        else:
            native = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        return "bf16" if native else "fp32"

    def describe(self) -> dict[str, Any]:
        return {
            "device": self.device.type,
            "device_name": torch.cuda.get_device_name(self.device) if self.on_gpu else _processor(),
            "processor": _processor(),
            "cores": os.cpu_count(),
            "system": f"{platform.system()} {platform.machine()}",
            "threads": self.threads,
            "tf32": False,
            "cudnn_autotune": self.on_gpu,
            "batchnorm_folded": False,
            "allocator": _hold_freed_memory(),
        }

    @contextmanager
    def settings(self) -> Iterator[None]:
        """Apply the conditions, and afterwards put back what the caller had. The allocator stays as set."""
        _hold_freed_memory()
        cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
        flags = cudnn.benchmark, cudnn.allow_tf32, matmul.allow_tf32
        threads, opencv_threads = torch.get_num_threads(), cv2.getNumThreads()
        flushing = torch.tensor(1e-38).div(10).item() == 0
        # Before the threads start, since they inherit it. Many processors are slow on denormal numbers.
        torch.set_flush_denormal(True)
        torch.set_num_threads(self.threads)
        cv2.setNumThreads(1)  # its own pool would fight torch's for the cores
        cudnn.benchmark, cudnn.allow_tf32, matmul.allow_tf32 = True, False, False
        try:
            with torch.cuda.device(self.device if self.on_gpu else -1), torch.random.fork_rng(devices=[]):
                yield
        finally:
            cudnn.benchmark, cudnn.allow_tf32, matmul.allow_tf32 = flags
            cv2.setNumThreads(opencv_threads)
            torch.set_num_threads(threads)
            torch.set_flush_denormal(flushing)


def _device(asked: str) -> torch.device:
    name = asked.strip().lower()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", name)):
        raise InputError(f"There is no device {asked!r}. Use auto, cpu, cuda or cuda:N.")
    if not torch.cuda.is_available():
        cause = "no GPU or driver was found" if torch.version.cuda else "this build of torch has no CUDA"
        raise InputError(f"The device {asked!r} is not available: {cause}. Use --device cpu.")
    index, present = int(match[1] or 0), torch.cuda.device_count()
    if index >= present:
        raise InputError(f"There is no device {asked!r}. Use cuda:0 to cuda:{present - 1}, or cpu.")
    return torch.device("cuda", index)


@cache
def _processor() -> str:
    info = Path("/proc/cpuinfo")
    match = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return match[1] if match else platform.processor() or platform.machine()


@cache
def _hold_freed_memory() -> str:
    """Stop glibc from returning large blocks to the kernel, and say which allocator is in use.

    Otherwise each pass on the CPU pays page faults, by an amount that depends on what ran before it.
    """
    if platform.libc_ver()[0] != "glibc":
        return "system default"
    if preloaded := re.search(r"(je|tc|mi)malloc", os.environ.get("LD_PRELOAD", "")):
        return preloaded[0]
    trim_threshold, mmap_max = -1, -4  # from malloc.h
    libc = ctypes.CDLL(None)
    libc.mallopt(mmap_max, 0)
    libc.mallopt(trim_threshold, -1)
    return "glibc, freed memory kept"
