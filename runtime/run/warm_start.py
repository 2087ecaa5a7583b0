"""Starting a run from the weights of another."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from unraster.errors import InputError, format_list
from unraster.runtime.run.checkpoints import find_checkpoint, load_torch_file

_STATE_DICT_KEYS = ("net", "model", "model_state_dict", "state_dict")  # ours, then those that other trainers use


class WarmStart:
    """The weights in `source`, which `train.init_from` names."""

    def __init__(self, source: Path) -> None:
        self._path = find_checkpoint(source, "best.pt")
        contents = load_torch_file(self._path)
        self._task_state: Mapping[str, Any] = {}
        if isinstance(contents, Mapping):
            if "format_version" in contents:  # one of ours
                self._task_state = contents.get("task", {})
            contents = next(
                (contents[key] for key in _STATE_DICT_KEYS if isinstance(contents.get(key), Mapping)), contents
            )
        items = contents.items() if isinstance(contents, Mapping) else ()
        self._weights = {str(name).removeprefix("module."): value for name, value in items if isinstance(value, Tensor)}

    def adapt(self, convert: Callable[[dict[str, Tensor], Mapping[str, Any]], dict[str, Tensor]]) -> None:
        """Replace the weights by what `convert` makes of them and of the state of the task that trained them."""
        self._weights = convert(self._weights, self._task_state)

    def covers_pretrained_parts(self, net: nn.Module) -> bool:
        """Whether these weights replace all that `net` would download: its timm networks, or else all of it."""
        pretrained = [name for name, module in net.named_modules() if hasattr(module, "pretrained_cfg")]
        missing = net.state_dict().keys() - self._matching_weights(net).keys()
        if not pretrained or "" in pretrained:  # "" is `net` itself
            return not missing
        return not any(name.startswith(f"{part}.") for name in missing for part in pretrained)

    def copy_into(self, net: nn.Module) -> list[str]:
        """Load the weights whose name and shape match into `net`, and return notes for the log on the others."""
        source, target, matching = self._weights, net.state_dict(), self._matching_weights(net)
        if not any(tensor.dim() for tensor in matching.values()):  # a batch norm's counter matches in any model
            raise InputError(
                f"train.init_from: no weight in {self._path} fits this model. It has "
                f"{format_list(list(source), 3) or 'none'}, and the model has {format_list(list(target), 3)}. "
                "Give a checkpoint of this model, with the same model keys."
            )
        net.load_state_dict(matching, strict=False)
        reshaped = [name for name in target if name in source and name not in matching]
        differing = {
            "Of another shape, and so not taken": [
                f"{name} {list(source[name].shape)} for {list(target[name].shape)}" for name in reshaped
            ],
            "Missing there": [name for name in target if name not in source],
            "Only there": [name for name in source if name not in target],
        }
        notes = [f"{heading}: {format_list(names, 20)}." for heading, names in differing.items() if names]
        return [
            f"Starting from {self._path}, which gives {len(matching)} of the model's {len(target)} tensors.",
            *notes,
        ]

    def _matching_weights(self, net: nn.Module) -> dict[str, Tensor]:
        return {
            name: self._weights[name]
            for name, tensor in net.state_dict().items()
            if name in self._weights and self._weights[name].shape == tensor.shape
        }
