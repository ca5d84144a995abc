"""How much memory a prepared model needs, and how much there is."""

import gc
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from archbench.boxes import Picture
from archbench.runtimes.eager import Prepared
from archbench.runtimes.machine import Machine

CGROUP = Path("/sys/fs/cgroup")


class Footprint(NamedTuple):
    """Bytes."""

    weights: int
    working: int  # the most that the input and activations of a forward pass hold at once

    @property
    def peak(self) -> int:
        return self.weights + self.working


def footprint(prepared: Prepared, pictures: Sequence[Picture]) -> Footprint:
    """Raises MemoryError on the CPU where the kernel would kill the process."""
    machine, held = prepared.machine, (*prepared.model.parameters(), *prepared.model.buffers())
    weights = sum(tensor.numel() * tensor.element_size() for tensor in held)
    if not machine.on_gpu and pictures[1:]:
        _check(footprint(prepared, pictures[:1]).working * len(pictures), free_bytes(machine))
    with torch.no_grad(), machine.arithmetic():
        inputs = prepared.inputs(pictures)
        if machine.is_cuda:
            prepared.model(
                inputs
            )  # cuDNN's autotuning tries workspaces far larger than the one that it keeps
            torch.cuda.reset_peak_memory_stats(machine.device)
            before = torch.cuda.memory_allocated(machine.device)
            prepared.model(inputs)
            return Footprint(
                weights, inputs.nbytes + torch.cuda.max_memory_allocated(machine.device) - before
            )
        with _Tally(free_bytes(machine)) as tally:
            prepared.model(inputs)
    return Footprint(weights, inputs.nbytes + tally.most)


def free_bytes(machine: Machine) -> int:
    if machine.is_cuda:
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(machine.device)[0]
    if machine.on_gpu:
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # a container's own limit, where it has one
        free = min(free, int((CGROUP / "memory.max").read_text()) - psutil.Process().memory_info().rss)
    return free


def release(machine: Machine) -> None:
    gc.collect(1)  # a full collection takes longer than loading a small model
    if machine.is_cuda:
        torch.cuda.empty_cache()
    elif machine.on_gpu:
        torch.mps.empty_cache()


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and any(x in str(error) for x in ("out of memory", "allocate memory"))
    )


def _check(needed: int, free: int) -> None:
    if needed > free:
        raise MemoryError(f"it needs {needed / 1e9:.1f} GB or more, and {free / 1e9:.1f} GB is free")


class _Tally(TorchDispatchMode):
    """Counts the bytes of the tensors that are alive. It does not see an operator's own scratch space."""

    def __init__(self, free: int) -> None:
        super().__init__()
        self.free, self.alive, self.most = free, 0, 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        outputs = func(*args, **(kwargs or {}))
        given = _storages((args, kwargs))
        for address, storage in _storages(outputs).items():
            if address not in given:  # not a view, nor changed in place
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        _check(self.alive, self.free)
        return outputs

    def _add(self, count: int) -> None:
        self.alive += count
        self.most = max(self.most, self.alive)


def _storages(values: Any) -> dict[int, torch.UntypedStorage]:
    tensors = (
        value for value in tree_leaves(values) if isinstance(value, Tensor) and value.layout == torch.strided
    )
    return {storage.data_ptr(): storage for storage in (tensor.untyped_storage() for tensor in tensors)}
