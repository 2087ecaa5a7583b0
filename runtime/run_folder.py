"""A run's folder: claiming a new one, or finding where an old one left off."""

import json
import platform
import subprocess
import sys
import zipfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import yaml

from ..configs.loader import flatten, stored_config
from ..configs.schema import LENGTH_KEYS, Config
from ..errors import InputError
from .checkpoints import Checkpoint, find_checkpoint, load_checkpoint
from .files import replacing

SOURCE = Path(__file__).parents[1]
_PACKAGES = ("unraster", "torch", "pytorch-ignite", "numpy", "scipy", "h5py")
# These may change on a resume: they say where and for how long a run goes, or how its work is divided.
_FREE_KEYS = {
    *(f"train.{key}" for key in (*LENGTH_KEYS, "save_path", "checkpoint_every", "val_interval")),
    *("train.accumulate", "train.precision", "train.compile", "log.exp_name"),
    *("data.data_path", "data.val_path", "data.num_workers", "data.val_batch_size", "data.cache_mb"),
}


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def last(self) -> Path:
        return self.path / "checkpoints" / "last.pt"

    @property
    def best(self) -> Path:
        return self.path / "checkpoints" / "best.pt"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    def starting_point(self, config: Config, resume: str | None) -> Path | None:
        """The checkpoint to continue from, or None for a fresh start. Refuses what would overwrite a run."""
        taken = self.path.is_dir() and any(self.path.iterdir())
        elsewhere = "choose another log.exp_name, data.seed or train.save_path"
        if resume is None:
            if taken:
                raise InputError(f"{self.path} already holds a run. Continue it with --resume auto, or {elsewhere}.")
            return None
        if taken and not self.last.parent.is_dir():
            raise InputError(f"{self.path} holds files, but no run that can be resumed. To keep them, {elsewhere}.")
        newest = next((path for path in (self.last, self.best) if path.exists()), None)
        path = newest if resume == "auto" else find_checkpoint(Path(resume), "last.pt")
        if path is None:
            return None
        checkpoint = load_checkpoint(path)
        _require_same_run(config, checkpoint, path)
        if newest and not newest.samefile(path) and not _same_point(load_checkpoint(newest), checkpoint):
            raise InputError(
                f"{self.path} holds a run that does not end at {path}, and would be overwritten. "
                f"Continue that run with --resume auto, or, to branch off, {elsewhere}."
            )
        return path

    def create(self, config: Config, *, must_be_new: bool) -> None:
        """Write the resolved config, and on the first start what the run is made from."""
        try:
            # Of two jobs that start together, only one can make this folder.
            self.last.parent.mkdir(parents=True, exist_ok=not must_be_new)
        except OSError as error:
            raise InputError(f"{self.path} cannot be made ({error.strerror}). Set another train.save_path.") from None
        with replacing(self.path / "config.yaml") as partial:
            partial.write_text(yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False))
        if not (self.path / "origin.json").exists():
            with replacing(self.path / "code.zip") as partial, zipfile.ZipFile(partial, "w") as archive:
                for file in _source_files():
                    archive.write(file, "unraster" / file.relative_to(SOURCE), zipfile.ZIP_DEFLATED)
            with replacing(self.path / "origin.json") as partial:
                partial.write_text(json.dumps(_origin(), indent=2) + "\n")


def _same_point(one: Checkpoint, other: Checkpoint) -> bool:
    return all(one[key] == other[key] for key in ("step", "config"))


def _require_same_run(config: Config, checkpoint: Checkpoint, path: Path) -> None:
    old = flatten(stored_config(checkpoint["config"], path).model_dump(mode="json"))
    new = flatten(config.model_dump(mode="json"))
    changed = sorted(key for key in (old.keys() | new.keys()) - _FREE_KEYS if old.get(key) != new.get(key))
    if changed:
        changes = "; ".join(f"{key} was {old.get(key)}, now {new.get(key)}" for key in changed)
        raise InputError(f"{path} is from a run with other settings: {changes}. Resume with that run's config.yaml.")


def _source_files() -> list[Path]:
    packages = [SOURCE, *(marker.parent for marker in SOURCE.glob("*/__init__.py"))]
    return sorted(file for package in packages for kind in ("*.py", "*.yaml") for file in package.glob(kind))


def _origin() -> dict[str, object]:
    commit = None
    if (SOURCE / ".git").exists():
        describe = ["git", "-C", str(SOURCE), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        try:
            commit = subprocess.run(describe, capture_output=True, text=True).stdout.strip() or None
        except FileNotFoundError:  # compute nodes often have no git
            commit = None
    return {
        "command": sys.argv,
        "git_commit": commit,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "versions": {name: metadata.version(name) for name in _PACKAGES},
    }
