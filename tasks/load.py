"""Loading a trained model from a checkpoint, for inference."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from unraster.configs.loader import flatten, flatten_overrides, load_stored_config
from unraster.configs.relocation import relocate_config
from unraster.configs.user_code import is_user_class
from unraster.errors import InputError
from unraster.runtime.device import compute_dtype, find_device
from unraster.runtime.run.checkpoints import find_checkpoint, load_checkpoint
from unraster.tasks.application import Application
from unraster.tasks.base import Task
from unraster.tasks.registries import make_application, make_task

_MAX_ERROR_CHARACTERS = 400  # PyTorch lists every key that does not fit


@dataclass(frozen=True)
class TrainedModel:
    """A network with its trained weights, and the task that it belongs to."""

    path: Path  # of the checkpoint
    task: Task[Any, Any]
    net: nn.Module  # in eval mode and without gradients, on the task's device
    dtype: torch.dtype  # to autocast to
    val_fingerprint: dict[str, Any] | None  # of the run's validation data; None if an override names other data

    @property
    def application(self) -> Application:
        """A new instance of the task's application."""
        return make_application(self.task)


def load_model(model: Path, device: str = "auto", overrides: Sequence[str] = ()) -> TrainedModel:
    """Load a checkpoint, or the best one of a run folder. No other file of the run is needed.

    `overrides` are config keys and values in turn. They may not change a key that the weights depend on.
    """
    path = find_checkpoint(model, "best.pt")
    checkpoint = load_checkpoint(path)
    stored = _adapt_to_inference(checkpoint["config"], path)
    config = load_stored_config(stored, path, overrides)
    # A user's class is the one that they name now. Its file may have moved, or it may have been registered since.
    names = {"task": config.task, "model.name": config.model.name}
    stored_names = flatten(stored)
    renamed = {key: name for key, name in names.items() if is_user_class(str(stored_names[key]))}
    as_trained = load_stored_config(stored, path, flatten_overrides(config.user_classes | renamed))
    if config.model != as_trained.model:
        raise InputError(f"{path}: its weights fix the model keys, so leave them out of --override.")
    task = make_task(config, find_device(device))
    for key in task.fixed_data_keys:
        if getattr(config.data, key) != getattr(as_trained.data, key):
            raise InputError(f"{path}: its weights fix data.{key}, so leave that out of --override.")

    task.load_state_dict(checkpoint["task"])
    task.restored = True
    net = task.build_model()
    try:
        net.load_state_dict(checkpoint["net"])
    except RuntimeError as error:
        mismatches = " ".join(str(error).split())[:_MAX_ERROR_CHARACTERS]
        raise InputError(
            f"{path} does not fit the model of {config.task}: {mismatches} "
            "Use the code that it was trained with, which is in its run's code.zip."
        ) from None
    net = task.prepare_for_inference(net.eval().requires_grad_(False)).to(task.device)
    val_fingerprint = checkpoint["data"].get("validation") if config.data.val_path == as_trained.data.val_path else None
    return TrainedModel(path, task, net, compute_dtype(config.train.precision, task.device), val_fingerprint)


def find_run_folder(checkpoint_path: Path) -> Path | None:
    """Return the run folder that a checkpoint lies in, or None for one that was exported or copied out of it."""
    return checkpoint_path.absolute().parents[1] if checkpoint_path.parent.name == "checkpoints" else None


def _adapt_to_inference(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return a stored config without the settings that suited only training, or only the machine that it ran on."""
    if run_folder := find_run_folder(path):
        stored = relocate_config(stored, run_folder)
    train = stored["train"]
    if train["precision"] != "fp32":
        train["precision"] = "auto"  # the stored one may be emulated or missing on this machine
    train |= {"compile": False, "cuda_graphs": False}  # compiling would add half a minute, and needs a compiler
    train |= {"metrics": None, "save_val": False}  # all metrics, also those too slow for each validation
    return stored
