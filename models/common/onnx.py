"""What a task gives `unraster export` to write its model as ONNX."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn


class OnnxSpec(NamedTuple):
    """A module that takes one tensor and returns tensors, none of whose shapes depends on the data's values."""

    module: nn.Module
    example: Tensor  # an input to trace it with
    outputs: list[str]  # the names of the tensors that it returns
    metadata: dict[str, Any]  # what a user of the file must know; stored as JSON in its metadata
    free_axes: dict[int, int]  # the input's dynamic axes, each with the number that its size must be a multiple of


class ExportWrapper(nn.Module):
    """Turns `call`, a function that uses `net`, into a module whose parameters the exporter can find."""

    def __init__(self, net: nn.Module, call: Callable[[Tensor], Sequence[Tensor]]) -> None:
        super().__init__()
        self.net, self._call = net, call

    def forward(self, values: Tensor) -> tuple[Tensor, ...]:
        """Return the tensors that `call` gives for the input `values`."""
        return tuple(self._call(values))
