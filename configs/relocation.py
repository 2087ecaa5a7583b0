"""A run folder is where its config lies, also after it has been copied, moved or renamed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


def run_folder_of(config_file: str, values: Mapping[str, Any]) -> Path | None:
    """The run folder in which this resolved config, or a copy of it under another name, lies."""
    folder = Path(config_file).absolute().parent
    is_run = (folder / "origin.json").is_file() or (folder / "checkpoints" / "last.pt").is_file()
    return folder if is_run and stored_save_path(values) else None


def stored_save_path(values: Mapping[str, Any]) -> Path | None:
    train = values.get("train")
    return Path(train["save_path"]) if isinstance(train, Mapping) and isinstance(train.get("save_path"), str) else None


def relocated(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The config of the run in `folder`, with `train.save_path` and the files that have moved along with the run."""
    if folder.parent.name != "runs" or (old := stored_save_path(values)) is None:
        return dict(values)
    new = folder.parents[1]

    def followed(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: followed(each) for key, each in value.items()}
        if isinstance(value, list):
            return [followed(each) for each in value]
        if not isinstance(value, str) or not Path(value).is_absolute() or not Path(value).is_relative_to(old):
            return value
        moved = str(new / Path(value).relative_to(old))
        return moved if _exists(moved) and not _exists(value) else value

    found: dict[str, Any] = followed(values)
    found["train"]["save_path"] = str(new)
    return found


def _exists(value: str) -> bool:
    """Also of `file.py:Class`, and of a group in an HDF5 file."""
    return Path(value).exists() or Path(value).parent.is_file() or Path(value.rpartition(":")[0]).is_file()
