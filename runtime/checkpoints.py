"""The checkpoint file. docs/formats.md lists what it holds."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from ..errors import InputError
from .files import replacing

FORMAT_VERSION = 1
Checkpoint = dict[str, Any]


def save_checkpoint(contents: Checkpoint, path: Path) -> None:
    with replacing(path) as partial, partial.open("wb") as stream:
        torch.save({"format_version": FORMAT_VERSION, **contents}, stream)


def load_checkpoint(path: Path) -> Checkpoint:
    """Read a checkpoint onto the CPU. No code in it can run."""
    if not path.is_file():
        raise InputError(f"{path}: no such checkpoint. Give a .pt file from a run's checkpoints folder.")
    try:
        with zipfile.ZipFile(path) as archive:  # torch.load would take a changed byte in silence
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
        contents = torch.load(path, map_location="cpu", weights_only=True)
    except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError, OSError):
        raise InputError(f"{path} is cut, damaged or not a checkpoint. Copy it again, or use another.") from None
    if not isinstance(contents, dict) or not {"format_version", "config", "net"} <= contents.keys():
        raise InputError(f"{path} was not written by unraster. Give a .pt file from a run's checkpoints folder.")
    if contents["format_version"] > FORMAT_VERSION:
        raise InputError(f"{path} has format {contents['format_version']}, from a later release. Upgrade unraster.")
    return contents


def find_checkpoint(model: Path, name: str) -> Path:
    """`model` itself, or in a run folder the checkpoint `name` (the last one before the first validation)."""
    if not model.is_dir():
        return model
    wanted = model / "checkpoints" / name
    return wanted if wanted.exists() else wanted.with_name("last.pt")
