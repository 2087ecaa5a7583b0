"""Starting a run from the weights of another."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn

from unraster.errors import InputError, format_list
from unraster.runtime.run.checkpoints import find_checkpoint, load_plain

_ENTRIES = ("net", "model", "model_state_dict", "state_dict")  # ours, then those that other trainers use


class WarmStart:
    """The weights in `source`, which `train.init_from` names."""

    def __init__(self, source: Path) -> None:
        self._path = find_checkpoint(source, "best.pt")
        contents = load_plain(self._path)
        if isinstance(contents, Mapping):
            contents = next((contents[key] for key in _ENTRIES if isinstance(contents.get(key), Mapping)), contents)
        items = contents.items() if isinstance(contents, Mapping) else ()
        self._weights = {str(name).removeprefix("module."): value for name, value in items if isinstance(value, Tensor)}

    def covers_pretrained_parts(self, net: nn.Module) -> bool:
        """Whether nothing that `net` could download would be kept. timm's networks can be told; of others, any may."""
        parts = [
            f"{name}." if name else "" for name, module in net.named_modules() if hasattr(module, "pretrained_cfg")
        ]
        missing = net.state_dict().keys() - self._fitting(net).keys()
        return not any(name.startswith(tuple(parts) or "") for name in missing)

    def copy_into(self, net: nn.Module) -> list[str]:
        """Copy in the weights that have the same name and shape, and report the others."""
        path, theirs, ours, taken = self._path, self._weights, net.state_dict(), self._fitting(net)
        if not any(value.dim() for value in taken.values()):
            raise InputError(
                f"train.init_from: no weight in {path} fits this model. It has {format_list(list(theirs), 3) or 'none'}, "
                f"and the model has {format_list(list(ours), 3)}. "
                "Give a checkpoint of this model, with the same model keys."
            )
        net.load_state_dict(taken, strict=False)
        reshaped = [name for name in ours if name in theirs and name not in taken]
        differing = {
            "Of another shape, and so not taken": [
                f"{name} {list(theirs[name].shape)} for {list(ours[name].shape)}" for name in reshaped
            ],
            "Missing there": [name for name in ours if name not in theirs],
            "Only there": [name for name in theirs if name not in ours],
        }
        report = [f"{heading}: {format_list(names, 20)}." for heading, names in differing.items() if names]
        return [f"Starting from {path}, which gives {len(taken)} of the model's {len(ours)} tensors.", *report]

    def _fitting(self, net: nn.Module) -> dict[str, Tensor]:
        theirs = self._weights
        return {
            name: theirs[name]
            for name, own in net.state_dict().items()
            if name in theirs and theirs[name].shape == own.shape
        }
