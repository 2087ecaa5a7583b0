"""A run folder is where its config lies, also after it has been copied, moved or renamed."""

from pathlib import Path
from typing import Any


def run_folder_of(config_file: str) -> Path | None:
    """The run folder whose resolved config this is, if it is one."""
    path = Path(config_file).absolute()
    is_run = (path.parent / "origin.json").is_file() or (path.parent / "checkpoints" / "last.pt").is_file()
    return path.parent if path.name == "config.yaml" and is_run else None


def relocated(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The keys of the config in `folder`, with `train.save_path` and the files that have moved along with the run."""
    if folder.parent.name != "runs" or not values.get("train.save_path"):
        return values
    old, new = Path(values["train.save_path"]), folder.parents[1]

    def followed(value: Any) -> Any:
        if isinstance(value, list):
            return [followed(each) for each in value]
        if not isinstance(value, str) or not Path(value).is_relative_to(old):
            return value
        moved = str(new / Path(value).relative_to(old))
        return moved if _exists(moved) and not _exists(value) else value

    return {key: followed(value) for key, value in values.items()} | {"train.save_path": str(new)}


def _exists(value: str) -> bool:
    """Also of `file.py:Class`, and of a group in an HDF5 file."""
    return Path(value).exists() or Path(value).parent.is_file() or Path(value.rpartition(":")[0]).is_file()
