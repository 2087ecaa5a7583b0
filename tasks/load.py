"""A checkpoint, opened to predict."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from unraster.configs.loader import load_stored_config
from unraster.configs.relocation import relocated
from unraster.errors import InputError
from unraster.runtime.device import compute_dtype, find_device
from unraster.runtime.run.checkpoints import find_checkpoint, load_checkpoint
from unraster.tasks.application import Application
from unraster.tasks.base import Task
from unraster.tasks.registries import make_application, make_task


@dataclass(frozen=True)
class TrainedModel:
    path: Path
    task: Task[Any, Any]
    net: nn.Module
    dtype: torch.dtype
    validated_on: dict[str, Any] | None  # the fingerprint of the run's validation data, unless an override names other

    @property
    def application(self) -> Application:
        return make_application(self.task)


def load_model(model: Path, device: str = "auto", overrides: Sequence[str] = ()) -> TrainedModel:
    """`model` is a checkpoint, or a run folder for its best one. No other file of the run is needed."""
    path = find_checkpoint(model, "best.pt")
    checkpoint = load_checkpoint(path)
    # The precision that suited the machine it was trained on may be emulated, or missing, on this one.
    stored = checkpoint["config"]
    if path.parent.name == "checkpoints":
        stored = relocated(stored, path.absolute().parents[1])
    if stored["train"]["precision"] != "fp32":
        stored["train"]["precision"] = "auto"
    stored["train"] |= {"compile": False, "cuda_graphs": False}  # it would add half a minute, and needs a compiler
    stored["train"] |= {"metrics": None, "save_val": False}  # all metrics, also those too slow for each validation
    config = load_stored_config(stored, path, overrides)
    as_stored = load_stored_config(stored, path, [word for pair in config.user_classes.items() for word in pair])
    if config.model != as_stored.model:
        raise InputError(f"{path}: its weights fix the model keys, so leave them out of --override.")
    task = make_task(config, find_device(device))
    for key in task.fixed_keys:
        if getattr(config.data, key) != getattr(as_stored.data, key):
            raise InputError(f"{path}: its weights fix data.{key}, so leave that out of --override.")
    task.load_state_dict(checkpoint["task"])
    task.restored = True
    net = task.build_model()
    try:
        net.load_state_dict(checkpoint["net"])
    except RuntimeError as error:
        raise InputError(
            f"{path} does not fit the model of {config.task}: {' '.join(str(error).split())[:400]} "
            "Use the code that it was trained with, which is in its run's code.zip."
        ) from None
    net = task.for_prediction(net.eval().requires_grad_(False)).to(task.device)
    validated_on = checkpoint["data"].get("validation") if config.data.val_path == as_stored.data.val_path else None
    return TrainedModel(path, task, net, compute_dtype(config.train.precision, task.device), validated_on)
