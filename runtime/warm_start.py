"""Starting a run from the weights of another."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn

from ..errors import InputError, listing
from .checkpoints import find_checkpoint, load_plain

_ENTRIES = ("net", "model", "model_state_dict", "state_dict")  # ours, then those that other trainers use


def warm_start(net: nn.Module, source: Path) -> list[str]:
    """Copy in the weights that have the same name and shape, and report the others."""
    path = find_checkpoint(source, "best.pt")
    contents = load_plain(path)
    if isinstance(contents, Mapping):
        contents = next((contents[key] for key in _ENTRIES if isinstance(contents.get(key), Mapping)), contents)
    items = contents.items() if isinstance(contents, Mapping) else ()
    theirs = {str(name).removeprefix("module."): value for name, value in items if isinstance(value, Tensor)}
    ours = net.state_dict()
    shared = [name for name in ours if name in theirs]
    taken = {name: theirs[name] for name in shared if theirs[name].shape == ours[name].shape}
    if not any(value.dim() for value in taken.values()):
        raise InputError(
            f"train.init_from: no weight in {path} fits this model. It has {listing(list(theirs), 3) or 'none'}, and "
            f"the model has {listing(list(ours), 3)}. Give a checkpoint of this model, with the same model keys."
        )
    net.load_state_dict(taken, strict=False)
    differing = {
        "Of another shape, and so not taken": [
            f"{name} {list(theirs[name].shape)} for {list(ours[name].shape)}" for name in shared if name not in taken
        ],
        "Missing there": [name for name in ours if name not in theirs],
        "Only there": [name for name in theirs if name not in ours],
    }
    report = [f"{heading}: {listing(names, 20)}." for heading, names in differing.items() if names]
    return [f"Starting from {path}, which gives {len(taken)} of the model's {len(ours)} tensors.", *report]
