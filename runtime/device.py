"""The device and the precision that a model runs in, and moving batches to that device."""

import atexit
import ctypes
import functools
import gc
import os
import platform
import re
import sys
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


def count_gpus() -> int:
    """Count the GPUs that this process can use."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def require_device(choice: str) -> None:
    """Raise InputError unless `choice` is auto, cpu, or cuda or cuda:N for a GPU that is there."""
    if not (match := re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", choice)):
        raise InputError(f"The device is {choice!r}, which unraster does not run on. Give auto, cpu, cuda or cuda:N.")
    gpus = count_gpus()
    if choice.startswith("cuda") and int(match[1] or 0) >= gpus:
        raise InputError(
            f"The device is {choice}, but PyTorch sees {gpus or 'no'} GPU(s). Check the driver, or use cpu."
        )


def find_device(choice: str = "auto") -> torch.device:
    """Return the CPU, the GPU that `choice` names, or else this rank's GPU (Ignite selects it by local rank)."""
    require_device(choice)
    if choice == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device(choice) if ":" in choice else torch.device("cuda", torch.cuda.current_device())


def compute_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """Return the dtype for `train.precision`. `auto` takes bf16 only where it is native, as emulating it is slow."""
    if precision != "auto":
        return _DTYPES[precision]
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if cpu_has_native_bf16() else torch.float32


@contextmanager
def autocast(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """Compute the block in mixed precision with `dtype`, or in true fp32 if that is `dtype`."""
    mixed = dtype != torch.float32
    with without_tf32(device, dtype), torch.autocast(device.type, dtype if mixed else None, enabled=mixed):
        yield


@contextmanager
def without_tf32(device: torch.device, dtype: torch.dtype) -> Iterator[None]:
    """If `dtype` is fp32, keep cuDNN from convolving in TF32 inside the block: that has only the 10 bits of fp16."""
    if device.type != "cuda" or dtype != torch.float32:
        yield
        return
    allowed = torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = allowed


@functools.lru_cache(maxsize=256)
def constant_tensor(values: tuple[float, ...], device: torch.device) -> torch.Tensor:
    """Return `values` as a cached float32 tensor, which must not be changed. A copy in each step would stall a GPU."""
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=torch.float32, device=device)


def to_device[Nested](batch: Nested, device: torch.device) -> Nested:
    """Return `batch` with its tensors on `device`. It may be any nest of tuples, lists, mappings and dataclasses."""

    def move(tensor: torch.Tensor) -> torch.Tensor:
        if device.type == "cuda" and tensor.is_cpu:
            tensor = tensor.pin_memory()  # only then is the copy asynchronous
        return tensor.to(device, non_blocking=device.type != "cpu")

    return map_tensors(move, batch)


def prefetch_to_device[Nested](batches: Iterable[Nested], device: torch.device) -> Generator[Nested]:
    """Yield `batches`. On a GPU, copy each one there on a side stream while the one before it is being used."""
    if device.type != "cuda":
        yield from batches
        return
    copy_stream = torch.cuda.Stream(device)
    in_flight = []
    for batch in batches:
        with torch.cuda.stream(copy_stream):
            in_flight.append((to_device(batch, device), copy_stream.record_event()))
        if len(in_flight) > 1:
            yield _wait_for_copy(*in_flight.pop(0))
    if in_flight:
        yield _wait_for_copy(*in_flight.pop())


def _wait_for_copy[Nested](batch: Nested, copy_done: Any) -> Nested:
    stream = torch.cuda.current_stream()
    stream.wait_event(copy_done)
    for tensor in tensors_in(batch):
        tensor.record_stream(stream)  # or its memory is reused too soon
    return batch


def choose_kernels(*, deterministic: bool, autotune: bool) -> None:
    """Apply `train.deterministic` and `train.autotune`. With the first, an operation that has no such kernel raises."""
    torch.backends.cudnn.benchmark = autotune and not deterministic
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    if deterministic != torch.are_deterministic_algorithms_enabled():  # the call takes a second of imports
        torch.use_deterministic_algorithms(deterministic)


def tune_process(*, own_task: bool) -> None:
    """Tune the whole process for running a network. `own_task` says that a user's code will run in it."""
    # Tiny Gaussian tails and Adam moments become denormal, which some CPUs compute with a hundred times slower. But a
    # user's code may rely on them: SciPy's KDTree crashes when they are flushed to zero.
    torch.set_flush_denormal(not own_task)
    _tune_memory()


@functools.cache
def _tune_memory() -> None:
    # What has been imported stays to the end, and searching it for cycles would cost each exit half a second.
    gc.freeze()
    if "triton" in sys.modules:  # its bindings would report their frozen objects as leaks
        atexit.register(gc.unfreeze)
    if platform.libc_ver()[0] == "glibc":
        # By default glibc hands every freed activation back to the kernel, and pages it in again a step later.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)
