"""Following a run folder that has been copied, moved or renamed: a run is wherever its config file lies."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


def find_run_folder(config_file: str, values: Mapping[str, Any]) -> Path | None:
    """Return the run folder in which this resolved config, or a renamed copy of it, lies. None if it lies in none."""
    folder = Path(config_file).absolute().parent
    is_run = (folder / "origin.json").is_file() or (folder / "checkpoints" / "last.pt").is_file()
    return folder if is_run and stored_save_path(values) else None


def stored_save_path(values: Mapping[str, Any]) -> Path | None:
    """Return `train.save_path` of a config's nested, unchecked values, if they have it."""
    train = values.get("train")
    return Path(train["save_path"]) if isinstance(train, Mapping) and isinstance(train.get("save_path"), str) else None


def relocate_config(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Update the config of the run that now lies in `folder`: `train.save_path`, and the files that moved with it."""
    if folder.parent.name != "runs" or (old_root := stored_save_path(values)) is None:
        return dict(values)
    new_root = folder.parents[1]

    def update_paths(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: update_paths(item) for key, item in value.items()}
        if isinstance(value, list):
            return [update_paths(item) for item in value]
        if not isinstance(value, str) or not Path(value).is_absolute() or not Path(value).is_relative_to(old_root):
            return value
        new_path = str(new_root / Path(value).relative_to(old_root))
        return new_path if _exists(new_path) and not _exists(value) else value

    updated: dict[str, Any] = update_paths(values)
    updated["train"]["save_path"] = str(new_root)
    return updated


def _exists(value: str) -> bool:
    """`value` may also be `file.py:Class`, or a group inside an HDF5 file."""
    return Path(value).exists() or Path(value).parent.is_file() or Path(value.rpartition(":")[0]).is_file()
