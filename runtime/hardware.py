"""The device and the number format that a model runs on."""

import ctypes
import os
import platform
from typing import TypeVar

import torch
from torch.utils._pytree import tree_map_only

from ..configs.schema import Precision
from ..errors import InputError

Nested = TypeVar("Nested")

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h


def require_device(choice: str) -> None:
    if choice == "cuda" and not torch.cuda.is_available():
        raise InputError("--device is cuda, but PyTorch sees no GPU. Check the driver, or pass --device cpu.")


def find_device(choice: str = "auto") -> torch.device:
    """The CPU, or this rank's GPU (Ignite selects it by local rank)."""
    require_device(choice)
    if choice == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device())


def compute_dtype(precision: Precision, device: torch.device) -> torch.dtype:
    """`auto` takes bf16 only where the hardware has it: emulated, it is far slower than fp32."""
    if precision != "auto":
        return _DTYPES[precision]
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    native = torch.cpu._is_avx512_bf16_supported() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return torch.bfloat16 if native and torch.ops.mkldnn._is_mkldnn_bf16_supported() else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    if dtype == torch.float32:
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, dtype)


def to_device(batch: Nested, device: torch.device) -> Nested:
    """Move the tensors in any nest of named tuples, tuples, lists and dicts."""
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device, non_blocking=True), batch)


def set_deterministic(wanted: bool) -> None:
    """Have a GPU add in a fixed order, as a CPU does anyway. An operation that cannot then raises an error."""
    if wanted:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.backends.cudnn.benchmark = False
    if wanted != torch.are_deterministic_algorithms_enabled():  # the call imports the compiler, which takes a second
        torch.use_deterministic_algorithms(wanted)


def tune_process() -> None:
    """Settings of the whole process, for a command that does nothing but run a network."""
    # Tiny Gaussian tails and Adam moments become denormal, which some CPUs compute with a hundred times slower.
    torch.set_flush_denormal(True)
    if platform.libc_ver()[0] == "glibc":
        # By default glibc hands every freed activation back to the kernel, and pages it in again a step later.
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 512 << 20)
