"""A run's provenance: the command, the versions and a copy of the code."""

import json
import platform
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path
from typing import Any

from unraster.configs.schema import Config
from unraster.configs.user_code import file_of, is_user_class
from unraster.runtime.files import atomic_write, write_bytes

_SOURCE = Path(__file__).parents[2]
_PACKAGES = ("unraster", "torch", "pytorch-ignite", "numpy", "scipy", "h5py")


def write_origin(path: Path, config: Config, job_names: list[str]) -> None:
    """Write origin.json: the command, the cluster job, any drawn seed, and the versions of the code."""
    origin = {
        "command": sys.argv,
        "jobs": job_names,
        "drawn_seed": config.drawn_seed,
        "git_commit": _git_commit(_SOURCE) if (_SOURCE / ".git").exists() else None,
        "task_git_commit": _git_commit(file_of(config.task).parent) if is_user_class(config.task) else None,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "versions": {name: metadata.version(name) for name in _PACKAGES},
    }
    write_bytes(path, (json.dumps(origin, indent=2) + "\n").encode())


def read_origin(path: Path) -> dict[str, Any]:
    """Return the contents of origin.json, or nothing if it is missing or damaged."""
    try:
        return dict(json.loads(path.read_bytes()))
    except OSError, TypeError, ValueError:
        return {}


def copy_code(path: Path, config: Config) -> None:
    """Write a zip archive of unraster's source, and of what a user's task or model has imported from its folder."""
    packages = [_SOURCE]
    for package in packages:  # the list grows, so this reaches subpackages at any depth
        packages += [marker.parent for marker in package.glob("*/__init__.py")]
    files = sorted(file for package in packages for pattern in ("*.py", "*.yaml") for file in package.glob(pattern))
    names = {file: "unraster" / file.relative_to(_SOURCE) for file in files}
    for key, reference in config.user_classes.items():
        folder = file_of(reference).parent
        for module_name in list(sys.modules):
            # Found by its name and not by its path, so that a virtual environment inside the folder is left out.
            stem = folder.joinpath(*module_name.split("."))
            for file in (stem.with_name(f"{stem.name}.py"), stem / "__init__.py"):
                if file not in names and file.is_file():
                    names[file] = key.removesuffix(".name") / file.relative_to(folder)
    with atomic_write(path) as partial, zipfile.ZipFile(partial, "w", strict_timestamps=False) as archive:
        for file, name_inside in names.items():
            archive.write(file, name_inside, zipfile.ZIP_DEFLATED)


def _git_commit(folder: Path) -> str | None:
    describe = ["git", "-C", str(folder), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(describe, capture_output=True, text=True).stdout.strip() or None
    except FileNotFoundError:  # compute nodes often have no git
        return None
