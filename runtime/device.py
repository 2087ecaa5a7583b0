"""The device and the number format that a model runs on."""

import ctypes
import functools
import gc
import os
import platform
import re
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from unraster.configs.schema import Precision
from unraster.errors import InputError
from unraster.runtime.nested import map_tensors, tensors_in
from unraster.runtime.torch_internals import cpu_has_native_bf16

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def require_device(choice: str) -> None:
    if not (named := re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", choice)):
        raise InputError(f"The device is {choice!r}, which unraster does not run on. Give auto, cpu, cuda or cuda:N.")
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if choice.startswith("cuda") and int(named[1] or 0) >= gpus:
        raise InputError(
            f"The device is {choice}, but PyTorch sees {gpus or 'no'} GPU(s). Check the driver, or use cpu."
        )


def find_device(choice: str = "auto") -> torch.device:
    """The CPU, the GPU that `choice` names, or else this rank's GPU (Ignite selects it by local rank)."""
    require_device(choice)
    if choice == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device(choice) if ":" in choice else torch.device("cuda", torch.cuda.current_device())


def compute_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """`auto` takes bf16 only where the hardware has it: emulated, it is far slower than fp32."""
    if precision != "auto":
        return _DTYPES[precision]
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if cpu_has_native_bf16() else torch.float32


@contextmanager
def autocast(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """Compute a forward pass in `dtype`."""
    mixed = dtype != torch.float32
    with without_tf32(device, dtype), torch.autocast(device.type, dtype if mixed else None, enabled=mixed):
        yield


@contextmanager
def without_tf32(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """Make fp32 mean fp32. By default cuDNN convolves it as TF32, which has the 10 bits of fp16."""
    if device.type != "cuda" or dtype != torch.float32:
        yield
        return
    allowed, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = allowed


@functools.lru_cache(maxsize=256)
def constant_tensor(values: tuple[float, ...], device: torch.device) -> torch.Tensor:
    """A float32 tensor that must not be written to. Made anew in each step, its copy would stall a GPU."""
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=torch.float32, device=device)


def to_device[Nested](batch: Nested, device: torch.device) -> Nested:
    """Move the tensors in any nest of tuples, lists, mappings and dataclasses."""

    def move(tensor: torch.Tensor) -> torch.Tensor:
        # Only from pinned memory does a copy leave the host free.
        return (tensor.pin_memory() if device.type == "cuda" and tensor.is_cpu else tensor).to(
            device, non_blocking=device.type != "cpu"
        )

    return map_tensors(move, batch)


def prefetch_to_device[Nested](batches: Iterable[Nested], device: torch.device) -> Generator[Nested]:
    """On a GPU, each batch is copied on a stream of its own while the one before it is being used."""
    if device.type != "cuda":
        yield from batches
        return
    copying, waiting = torch.cuda.Stream(device), []
    for batch in batches:
        with torch.cuda.stream(copying):
            waiting.append((to_device(batch, device), copying.record_event()))
        if len(waiting) > 1:
            yield _arrived(*waiting.pop(0))
    for last in waiting:
        yield _arrived(*last)


def _arrived[Nested](batch: Nested, copied: Any) -> Nested:
    stream = torch.cuda.current_stream()
    stream.wait_event(copied)
    for tensor in tensors_in(batch):
        tensor.record_stream(stream)  # or its memory is reused too soon
    return batch


def choose_kernels(*, deterministic: bool, autotune: bool) -> None:
    """A deterministic GPU adds in a fixed order, as a CPU does anyway. An operation that cannot then raises."""
    torch.backends.cudnn.benchmark = autotune and not deterministic
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    if deterministic != torch.are_deterministic_algorithms_enabled():  # the call takes a second of imports
        torch.use_deterministic_algorithms(deterministic)


def tune_process(*, own_task: bool) -> None:
    """Settings of the whole process, for a command that does nothing but run a network."""
    # Tiny Gaussian tails and Adam moments become denormal, which some CPUs compute with a hundred times slower. But a
    # user's code may rely on them: SciPy's KDTree crashes when they are flushed to zero.
    torch.set_flush_denormal(not own_task)
    _tune_memory()


@functools.cache
def _tune_memory() -> None:
    # What has been imported stays to the end. Searched for cycles, it costs each exit half a second.
    gc.freeze()
    if platform.libc_ver()[0] == "glibc":
        # By default glibc hands every freed activation back to the kernel, and pages it in again a step later.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)
