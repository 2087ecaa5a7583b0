"""Every use of a private name of PyTorch or Ignite, so that an upgrade has one file to check."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel

if TYPE_CHECKING:
    from ignite.metrics import Metric

BatchNormBase = _BatchNorm  # the class from which torch's and timm's batch norms derive


def cpu_has_native_bf16() -> bool:
    """Whether the CPU computes in bf16 without emulation. False if this release of torch cannot tell."""
    try:
        has_instructions = torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    except AttributeError:  # every prediction on a CPU asks, and fp32 is always right
        return False
    return bool(has_instructions) and torch.backends.cpu.get_cpu_capability() == "AVX512"


def exclude_from_ddp_sync(net: nn.Module, buffer_names: list[str]) -> None:
    """Keep DistributedDataParallel from broadcasting these buffers of `net` before each step."""
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(net, buffer_names)


def foreach_copy_(targets: list[Tensor], sources: list[Tensor]) -> None:
    """Copy each source into its target, in as few kernels as possible. The lists may be empty."""
    if targets:
        torch._foreach_copy_(targets, sources)


def foreach_lerp_(tensors: list[Tensor], ends: list[Tensor], weight: float) -> None:
    """Move each tensor in place by the fraction `weight` towards its end."""
    torch._foreach_lerp_(tensors, ends, weight)


def foreach_mul_(tensors: Sequence[Tensor], factor: float) -> None:
    """Multiply each tensor in place by `factor`."""
    torch._foreach_mul_(list(tensors), factor)


def apply_output_transform(metric: Metric, output: Any) -> Any:
    """Return what the `output_transform` that an Ignite metric was built with makes of `output`."""
    return metric._output_transform(output)
