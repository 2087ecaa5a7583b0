"""Models with tensors alone at both ends, and no shape that depends on the data: fit for ONNX."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn


class OnnxSpec(NamedTuple):
    module: nn.Module
    example: Tensor
    outputs: list[str]
    facts: dict[str, Any]  # what a user of the file must know
    free_axes: dict[int, int]  # of the input: each may be any multiple of its number


class ExportWrapper(nn.Module):
    def __init__(self, net: nn.Module, call: Callable[[Tensor], Sequence[Tensor]]) -> None:
        super().__init__()
        self.net, self._call = net, call

    def forward(self, values: Tensor) -> tuple[Tensor, ...]:
        return tuple(self._call(values))
